//! The store's snapshots and history, against a copy of the objects at every revision.

use std::{collections::BTreeMap, sync::Arc};

use futures_util::FutureExt;
use http::Method;
use proptest::{collection::vec, prelude::*, sample::select};

use crate::{
    api::{Query, ReadOptions, RequestInfo},
    feed::{Filter, Object, Page, checks::pods, event::Change, store::Store},
    properties::for_all,
    rbac::Share,
    stream::{Budget, Stint},
};

/// Their keys sort `a-b/`, `a/`, `a0/`.
const NAMESPACES: [&str; 3] = ["a", "a-b", "a0"];
const NAMES: [&str; 2] = ["x", "y"];

/// A namespace, a name, and whether the object is then red, or `None` to delete it.
type Write = (&'static str, &'static str, Option<bool>);
/// The revision of each object and whether it is red, by key.
type State = BTreeMap<String, (u64, bool)>;

#[derive(Debug)]
struct Case {
    writes: Vec<Write>,
    history_weight: usize,
    share: Share,
    only_red: bool,
}

fn cases() -> impl Strategy<Value = Case> {
    let writes = vec((select(&NAMESPACES), select(&NAMES), any::<Option<bool>>()), 0..12);
    let parts = vec((select(&["a", "a-b", "a0", ""]), select(&["x", "", ""])), 1..3);
    (writes, select(&[600, usize::MAX]), parts, any::<bool>()).prop_map(|(writes, history_weight, parts, only_red)| {
        Case { writes, history_weight, share: Share::default().of_parts(&parts), only_red }
    })
}

impl Case {
    /// The store, and what the caller should see at each revision from 0.
    fn play(&self) -> (Store, Vec<State>) {
        let (kind, mut store, mut states) = (pods(), Store::default(), vec![State::new()]);
        for (&(namespace, name, red), revision) in self.writes.iter().zip(1..) {
            let metadata = format!(r#""name":"{name}","namespace":"{namespace}","resourceVersion":"{revision}""#);
            let json = format!(r#"{{"metadata":{{{metadata},"labels":{{"red":"{}"}}}}}}"#, red == Some(true));
            let object = Arc::new(Object::parse(&kind, &json, Box::default()).unwrap());
            let mut state = states.last().unwrap().clone();
            match red.filter(|red| self.share.contains(namespace, name) && (*red || !self.only_red)) {
                Some(red) => state.insert(object.key().to_owned(), (revision, red)),
                None => state.remove(object.key()),
            };
            states.push(state);
            store.apply(if red.is_some() { Change::Modified } else { Change::Deleted }, object);
            store.history.trim_to(self.history_weight);
        }
        (store, states)
    }

    fn filter(&self) -> Filter {
        let query = Query::parse(if self.only_red { "labelSelector=red=true" } else { "" });
        let request = RequestInfo::classify(&Method::GET, "/api/v1/pods", &query).unwrap();
        Filter::new(&pods(), &ReadOptions::parse(&request, &query).unwrap()).unwrap()
    }

    /// Only a write in a namespace of the share may expire a revision.
    fn may_have_lost(&self, revision: usize) -> bool {
        let concerns = |(namespace, ..): &Write| self.share.touches(namespace);
        self.history_weight < usize::MAX && self.writes[revision..].iter().any(concerns)
    }
}

fn entry(object: &Object) -> (String, (u64, bool)) {
    (object.key().to_owned(), (object.revision, object.label("red") == Some("true")))
}

#[test]
fn the_pages_of_a_snapshot_are_the_objects_at_its_revision() {
    for_all((cases(), 0..12usize, 1..4usize), |(case, revision, limit)| {
        let ((store, states), filter) = (case.play(), case.filter());
        assert_eq!(store.shelf.bytes, store.shelf.objects().map(|object| object.size()).sum::<usize>());
        let snapshot = || store.snapshot(revision as u64, &case.share);
        let Some(expected) = states.get(revision) else { return assert!(snapshot().is_none(), "it is in the future") };
        let mut listed: Vec<(String, _)> = Vec::new();
        loop {
            let Some(snapshot) = snapshot() else { return assert!(case.may_have_lost(revision)) };
            let page = Page { revision: None, after: listed.last().map(|(key, _)| &**key), limit: Some(limit) };
            let (objects, rest) =
                snapshot.select(&case.share, &filter, page, Stint::new(&Budget::default())).now_or_never().unwrap();
            assert!(objects.len() == limit || (objects.len() < limit && rest == 0));
            listed.extend(objects.iter().map(|object| entry(object)));
            let remaining = expected.len() - listed.len();
            assert_eq!(rest, if case.only_red { remaining.min(1) } else { remaining });
            if rest == 0 {
                break;
            }
        }
        assert_eq!(listed, Vec::from_iter(expected.clone()));
    });
}

#[test]
fn replayed_events_lead_from_any_held_revision_to_the_present() {
    for_all((cases(), 0..12usize), |(case, revision)| {
        let ((store, states), filter, revision) = (case.play(), case.filter(), revision.min(case.writes.len()));
        let Some(events) = store.history.after(revision as u64, &case.share) else {
            return assert!(case.may_have_lost(revision));
        };
        let mut state = states[revision].clone();
        for event in events.in_order() {
            let (key, value) = entry(&event.object);
            match event
                .seen_through(&filter)
                .filter(|_| case.share.contains(event.object.namespace(), event.object.name()))
            {
                Some(Change::Added) => assert!(state.insert(key, value).is_none()),
                Some(Change::Modified) => assert!(state.insert(key, value).is_some()),
                Some(Change::Deleted) => assert!(state.remove(&key).is_some()),
                None => {}
            }
        }
        assert_eq!(Some(&state), states.last());
    });
}
