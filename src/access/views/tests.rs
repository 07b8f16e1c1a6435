//! Kept views against views that are computed anew, and what keeping them costs.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::{Roster, Standing, View, Views, table::MAX_TENANT_BYTES};
use crate::{
    access::{
        question::{Elsewhere, Question},
        resume::{Change, MAX_LOG_BYTES},
        world::World,
    },
    api::{Identity, Status, TypeKey},
    config::Config,
    feed::ResourceType,
    metrics::Metrics,
    rbac::{Entry, Share, VIEW_VERB},
};

const EVERYBODY: &str = "system:authenticated";

struct Replica {
    world: Arc<World>,
    views: Views,
    roster: Roster,
    metrics: Arc<Metrics>,
    revision: u64,
}

impl Replica {
    fn new() -> Self {
        let config = b"tenants: [{name: t, match: {users: [narrowed]}, namespaces: ['a*'], unreadable: empty}]";
        let (world, metrics) = (World::new(Arc::new(Config::parse(config).unwrap())), Arc::new(Metrics::new()));
        Self {
            world: world.into(),
            views: Views::new(metrics.clone()),
            roster: Roster::default(),
            metrics,
            revision: 0,
        }
    }

    /// Returns the ids of the views that it altered.
    fn write(&mut self, is_role: bool, namespace: &str, name: &str, object: Option<Value>) -> Vec<u64> {
        let parse = |object: Value| Entry::parse(is_role, namespace, name, object.to_string().as_bytes()).unwrap();
        let world = Arc::make_mut(&mut self.world);
        let shifts = world.index.apply(namespace, name, object.map_or(Entry::absent(is_role), parse));
        self.revision += 1;
        let change = Arc::new(Change::new(self.revision, Duration::ZERO, None));
        world.log.record(&shifts, &change);
        assert!(world.log.bytes() <= MAX_LOG_BYTES.get());
        self.views.apply(&mut self.roster, world, &shifts, &change).altered
    }

    fn role(&mut self, namespace: &str, name: &str, resource: &str, names: &[String]) -> Vec<u64> {
        let rule =
            json!({"verbs": ["list", "watch"], "apiGroups": [""], "resources": [resource], "resourceNames": names});
        self.write(true, namespace, name, Some(json!({"rules": [rule]})))
    }

    fn bind(&mut self, namespace: &str, role_kind: &str, role: &str, group: &str) -> Vec<u64> {
        self.write(false, namespace, role, Some(binding(role_kind, role, &[group])))
    }

    fn try_keep(&mut self, question: &Question) -> Result<Arc<Standing>, Status> {
        let source =
            Views::source_of(question).map(|wider| self.views.find(&wider).unwrap_or_else(|| self.keep(&wider)));
        let draft = self.views.draft(self.world.clone(), question, source.as_deref());
        self.views.keep(&mut self.roster, &self.world, draft)
    }

    fn keep(&mut self, question: &Question) -> Arc<Standing> {
        self.try_keep(question).unwrap()
    }

    /// What a replica that has never met the question makes of the log.
    fn recalled_boundary(&self, question: &Question) -> u64 {
        let views = Views::new(self.metrics.clone());
        let draft = views.draft(self.world.clone(), question, None);
        views.keep(&mut Roster::default(), &self.world, draft).unwrap().now().history.boundary()
    }

    fn work(&self) -> Vec<String> {
        self.metrics.encode().lines().filter(|it| it.starts_with("tenantmux_views_computed")).map(From::from).collect()
    }

    /// The group `wide` may read Pods in so many namespaces.
    fn with_wide_group(namespaces: usize) -> Self {
        let mut replica = Self::new();
        replica.role("", "reader", "pods", &[]);
        (0..namespaces).for_each(|number| drop(replica.bind(&format!("n{number}"), "ClusterRole", "reader", "wide")));
        replica
    }
}

fn binding(role_kind: &str, role: &str, groups: &[&str]) -> Value {
    let subjects: Vec<_> = groups.iter().map(|group| json!({"kind": "Group", "name": group})).collect();
    json!({"roleRef": {"kind": role_kind, "name": role}, "subjects": subjects})
}

fn question(user: &str, group: &str, resource: &str, name: &str) -> Question {
    let identity = Identity::new(user.into(), None, vec![group.into()], [].into()).unwrap();
    let kind = ResourceType::built_in(TypeKey::new("", "v1", resource), "", resource == "pods");
    Question::new(Arc::new(identity), Arc::new(kind), name, None)
}

fn every_kind_of_question() -> Vec<Question> {
    let mut all = Vec::new();
    for (user, group) in [("plain", "red"), ("narrowed", "red"), ("other", "blue")] {
        for (resource, namespace) in
            [("pods", ""), ("pods", "a"), ("pods", "b"), ("namespaces", ""), ("persistentvolumes", "")]
        {
            for (name, list) in [("", false), ("", true), ("a", false), ("b", false)] {
                let (namespace, elsewhere) = (namespace.into(), Elsewhere { list, watch: false });
                all.push(Question { namespace, elsewhere, ..question(user, group, resource, name) });
            }
        }
    }
    all
}

fn write_at_random(replica: &mut Replica, random: &mut fastrand::Rng) -> Vec<u64> {
    let mut some = |all: &[&'static str]| all.iter().copied().filter(|_| random.u8(..5) < 2).collect::<Vec<_>>();
    let mut rule = |verbs: &[&'static str], names: &[&'static str]| {
        let resources = some(&["pods", "namespaces", "persistentvolumes", "persistentvolumeclaims", "*"]);
        json!({"verbs": some(verbs), "apiGroups": [""], "resources": resources, "resourceNames": some(names)})
    };
    let reading = [(); 2].map(|()| rule(&["get", "list", "watch"], &["a", "b"]));
    let viewing = rule(&[VIEW_VERB, VIEW_VERB], &["labels:x", "labels:y", "labels:!!", "claimed"]);
    let (role, groups) = (json!({"rules": [reading[0], reading[1], viewing]}), some(&["red", "blue"]));
    let mut pick = |all: &[&'static str]| all[random.usize(..all.len())];
    let (namespace, name) = (pick(&["", "a", "a", "a-b", "b", "b"]), pick(&["one", "two"]));
    let binding = binding(pick(&["Role", "ClusterRole"]), pick(&["one", "two"]), &groups);
    let is_role = random.bool();
    replica.write(is_role, namespace, name, (random.u8(..5) > 0).then_some(if is_role { role } else { binding }))
}

#[tokio::test]
async fn updated_views_equal_new_ones_and_the_log_misses_no_change() {
    for seed in 0..8 {
        MAX_LOG_BYTES.set([1 << 20, 2000][usize::from(seed % 2 == 0)]);
        let (mut replica, mut random) = (Replica::new(), fastrand::Rng::with_seed(seed));
        let kept: Vec<_> = every_kind_of_question().iter().map(|question| replica.keep(question)).collect();
        for _ in 0..60 {
            let before: Vec<_> = kept.iter().map(|standing| standing.now()).collect();
            let altered = write_at_random(&mut replica, &mut random);
            for (standing, before) in kept.iter().zip(before) {
                let view = View::of(&replica.world, &standing.question);
                assert_eq!(standing.now().view, view, "seed {seed}");
                assert_eq!(altered.contains(&standing.id), view != before.view, "seed {seed}");
                if view != before.view {
                    assert_eq!(replica.recalled_boundary(&standing.question), replica.revision, "seed {seed}");
                }
            }
        }
    }
}

#[tokio::test]
async fn a_view_that_was_drafted_before_a_change_does_not_miss_it() {
    let (mut replica, question) = (Replica::with_wide_group(1), question("robot", "wide", "pods", ""));
    let draft = replica.views.draft(replica.world.clone(), &question, None);
    replica.write(false, "n0", "reader", None);
    let kept = replica.views.keep(&mut replica.roster, &replica.world, draft).unwrap().now();
    assert!(kept.view.list.is_empty() && kept.history.boundary() == replica.revision);
}

#[tokio::test]
async fn many_identities_and_names_share_one_share_through_its_changes() {
    let mut replica = Replica::with_wide_group(200);
    let asker = |number: usize| format!("system:serviceaccount:home:robot-{}", number % 10);
    let kept: Vec<_> =
        (0..100).map(|it| replica.keep(&question(&asker(it), "wide", "pods", &it.to_string()))).collect();
    let are_one = || {
        let views: Vec<_> = kept.iter().map(|standing| standing.now().view.clone()).collect();
        views.iter().all(|view| Arc::ptr_eq(&view.list, &views[0].watch) && Arc::ptr_eq(&view.watch, &views[0].watch))
    };
    assert!(are_one());

    let work = replica.work();
    replica.write(true, "foreign", "empty", Some(json!({})));
    replica.bind("foreign", "Role", "empty", EVERYBODY);
    replica.role("foreign", "empty", "secrets", &[]);
    replica.bind("foreign", "ClusterRole", "reader", "strangers");
    assert_eq!(replica.work(), work, "no view was looked at");

    assert_eq!(replica.bind("new", "ClusterRole", "reader", "wide").len(), 110);
    assert!(are_one() && kept[0].now().view.list.namespaces().len() == 201);
}

#[tokio::test(start_paused = true)]
async fn a_tenant_with_too_many_different_shares_is_refused_alone() {
    let mut replica = Replica::with_wide_group(2000);
    let names: Vec<_> = (0..300).map(|number| number.to_string()).collect();
    replica.role("own", "named", "pods", &names);
    replica.bind("own", "Role", "named", "wide");
    let neighbour = question("neighbour", "wide", "pods", "");
    replica.keep(&neighbour);

    let ask = |replica: &mut Replica, name: &String| replica.try_keep(&question("greedy", "wide", "pods", name));
    let kept: Vec<_> = names.iter().map_while(|name| ask(&mut replica, name).ok()).collect();
    let bytes: usize = kept.iter().map(|standing| Share::bytes(&standing.now().view.list)).sum();
    assert!((MAX_TENANT_BYTES / 2..=MAX_TENANT_BYTES).contains(&bytes));
    assert_eq!(ask(&mut replica, &names[299]).err().unwrap().code, 429);
    drop(kept);
    tokio::time::advance(Duration::from_secs(1)).await;
    assert!(ask(&mut replica, &names[299]).is_ok(), "idle views give way");
    assert!(replica.views.find(&neighbour).is_some());
}

#[tokio::test]
async fn views_that_cost_a_change_too_much_are_abandoned_and_their_successors_know_of_it() {
    let names: Vec<_> = (0..10_000).map(|number| number.to_string()).collect();
    // The namespace of the role that changes, and how many of the greedy tenant's views it may update.
    for (namespace, affordable) in [("own", 1..10), ("", 10..60)] {
        let mut replica = Replica::with_wide_group(1);
        replica.role("own", "named", "pods", if namespace.is_empty() { &names } else { &[] });
        replica.bind("own", "Role", "named", EVERYBODY);
        replica.bind("", "ClusterRole", "reader", "platform");
        replica.bind("", "ClusterRole", "later", EVERYBODY);
        let robot = |number| question(&format!("system:serviceaccount:own:robot-{number}"), "crowd", "pods", "");
        let kept: Vec<_> = (0..100).map(|number| replica.keep(&robot(number))).collect();
        let neighbour = replica.keep(&question("neighbour", "wide", "pods", ""));
        // Of the greedy tenant, but beyond any namespace's reach.
        let whole = replica.keep(&question("system:serviceaccount:own:admin", "platform", "pods", ""));

        if namespace.is_empty() {
            replica.role("", "later", "pods", &["shared".into()]);
        } else {
            replica.role("own", "named", "pods", &names);
        }
        let updated = kept.iter().filter(|standing| !standing.now().is_abandoned).count();
        assert!(affordable.contains(&updated), "{updated}");
        assert_eq!(neighbour.now().view, View::of(&replica.world, &neighbour.question));
        assert!(namespace.is_empty() || !whole.now().is_abandoned);
        let last = &kept[99];
        assert!(last.now().view.watch.is_empty() && replica.views.find(&last.question).is_none());
        let successor = replica.keep(&last.question).now();
        assert_eq!(successor.view, View::of(&replica.world, &last.question));
        assert_eq!(successor.history.boundary(), replica.revision);
    }
}

#[tokio::test]
async fn churn_that_fills_the_log_leaves_other_tenants_histories_exact() {
    MAX_LOG_BYTES.set(256 << 10);
    let (mut replica, neighbour) = (Replica::with_wide_group(3), question("neighbour", "wide", "pods", ""));
    let boundary = replica.recalled_boundary(&neighbour);
    replica.bind("noisy", "Role", "big", EVERYBODY);
    for round in 0..1500 {
        replica.role("noisy", "big", "secrets", &[round.to_string()]);
        replica.role("noisy", "other", "configmaps", &[]);
        let groups: Vec<_> = (0..10).map(|number| format!("{round}-{number}")).collect();
        let groups: Vec<_> = groups.iter().map(String::as_str).collect();
        replica.write(false, "noisy", "other", Some(binding("Role", "other", &groups)));
    }
    assert_eq!(replica.recalled_boundary(&neighbour), boundary);
}
