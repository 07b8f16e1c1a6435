//! Watches: type, view, selector, starting point, path and `Accept`.

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use testbed::{Client, Next};

use super::fixture::{Fixture, KINDS, Kind, Pair, View};
use super::{PROTOBUF, as_proxied, compare_all, headers_that_matter, intended, same, stop_the_clock};
use crate::scene::{SOURCE, TABLE, revision};

const JSON: &str = "application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;v=v1;g=meta.k8s.io";

#[derive(Debug)]
struct Case {
    kind: Kind,
    view: View,
    legacy_path: bool,
    resumes: bool,
    query: String,
    accept: String,
}

#[derive(Default)]
struct Transcript {
    served: bool,
    headers: Value,
    columns: Value,
    events: Vec<Value>,
    /// The bookmark that closes the initial events.
    closing: Value,
}

impl Transcript {
    async fn record(client: &Client, case: &Case, namespace: &str, query: &str, accept: &str) -> Result<Self> {
        let Kind { api, .. } = case.kind;
        let path = case.kind.path(namespace);
        let target =
            if case.legacy_path { path.replace(api, &format!("{api}/watch")) + "?" } else { path + "?watch=1&" };
        let watch = client.get(&format!("{target}timeoutSeconds=3&{query}")).accept(accept).watch().await?;
        let (served, headers) = (watch.header(SOURCE).is_some(), headers_that_matter(&watch.headers));
        let mut transcript = Self { served, headers, ..Self::default() };
        let (events, ending) = watch.finish().await?;
        ensure!(ending == Next::Eof, "the timeout ended the watch with {ending:?}");

        for (index, mut event) in events.into_iter().enumerate() {
            if event.object["kind"] == "Table" {
                let columns = event.object["columnDefinitions"].take();
                ensure!(columns.is_array() == (index == 0), "only the first event has columns");
                transcript.columns = if index == 0 { columns } else { transcript.columns };
                stop_the_clock(&transcript.columns, &mut event.object["rows"]);
            }
            if event.kind != "BOOKMARK" {
                ensure!(transcript.closing.is_null(), "an initial event after the closing bookmark");
                transcript.events.push(json!({"type": event.kind, "object": event.object}));
                continue;
            }
            intended("Bookmarks");
            revision(&event.object)?;
            let object = event.object.pointer("/rows/0/object").unwrap_or(&event.object);
            if let Some(annotations) = object["metadata"].get("annotations") {
                transcript.closing = json!([object["apiVersion"], object["kind"], annotations]);
            }
        }
        Ok(transcript)
    }

    fn to_json(&self) -> Value {
        // A watch without a change has columns only if a bookmark happened to come.
        let columns = (!self.events.is_empty()).then_some(&self.columns);
        json!({"headers": self.headers, "columns": columns, "events": self.events, "closing": self.closing})
    }
}

async fn compare(pair: &Pair, case: &Case) -> Result<bool> {
    let ((server, proxy), accept) = (pair.viewing(case.view), as_proxied(case.kind, &case.accept));
    let query = case.view.for_server(&case.query);
    let parts =
        case.view.parts().into_iter().map(|namespace| Transcript::record(&server, case, namespace, &query, &accept));
    let proxied = Transcript::record(&proxy, case, case.view.namespace(), &case.query, &case.accept);
    let (mut parts, proxied) = tokio::try_join!(try_join_all(parts), proxied)?;

    let mut union = parts.remove(0);
    for part in parts {
        union.columns = if part.events.is_empty() { union.columns } else { part.columns };
        union.events.extend(part.events);
    }
    if case.resumes {
        union.events.sort_by_key(|event| revision(&event["object"]).ok());
    }
    same(&union.to_json(), &proxied.to_json())?;
    ensure!(proxied.served, "the watch was forwarded");
    Ok(!proxied.events.is_empty())
}

#[tokio::test]
async fn watches_are_the_servers() -> Result<()> {
    let fixture = Fixture::shared().await?;
    let Fixture { earlier, latest, .. } = fixture;
    let streaming = "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";
    let starts = [
        (true, format!("resourceVersion={earlier}")),
        (true, format!("resourceVersion={earlier}&allowWatchBookmarks=true")),
        (true, format!("resourceVersion={earlier}&sendInitialEvents=false&resourceVersionMatch=NotOlderThan")),
        (false, String::new()),
        (false, "resourceVersion=0&limit=1".to_owned()),
        (false, "resourceVersion=0&allowWatchBookmarks=true".to_owned()),
        (false, streaming.to_owned()),
        (false, format!("{streaming}&resourceVersion={latest}")),
        (false, "sendInitialEvents=false&resourceVersionMatch=NotOlderThan".to_owned()),
    ];
    let selectors = ["", "labelSelector=tier%3Dweb", "labelSelector=tier!%3Dweb", "fieldSelector=metadata.name%3Done"];
    let forms = [
        (JSON.to_owned(), ""),
        (format!("{PROTOBUF},{JSON}"), ""),
        (format!("{},{METADATA},{JSON}", METADATA.replace(JSON, PROTOBUF)), ""),
        (format!("{TABLE},{JSON}"), ""),
        (TABLE.replace("v1", "v1beta1"), "includeObject=Object"),
    ];
    let mut cases = Vec::new();
    let mut rng = fastrand::Rng::with_seed(5);
    for (kind, view) in KINDS.iter().flat_map(|kind| View::of(*kind).iter().map(|view| (*kind, *view))) {
        for (resumes, start) in &starts {
            let (selector, (accept, include)) =
                (selectors[rng.usize(..selectors.len())], &forms[rng.usize(..forms.len())]);
            let (query, legacy_path) = (format!("{start}&{selector}&{include}"), rng.u8(..4) == 0);
            // Even a `/watch/` path needs the parameter for these.
            let query = if start.contains("sendInitialEvents") { query + "&watch=1" } else { query };
            cases.push(Case { kind, view, legacy_path, resumes: *resumes, query, accept: accept.clone() });
        }
    }
    let pair = fixture.pair();
    let eventful = compare_all(&cases, 82, async |case| compare(&pair, case).await).await;
    assert!(eventful > 150);
    Ok(())
}
