//! Lists: type, view, selector, resourceVersion mode, paging and `Accept`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use testbed::{Client, Reply};

use super::fixture::{CONFIG_MAPS, Fixture, KINDS, Kind, Pair, View, WIDGETS};
use super::{PROTOBUF, as_proxied, compare_all, headers_that_matter, intended, same, stop_the_clock};
use crate::scene::{SCOPE, SOURCE, TABLE, elements, escape, revision};

const JSON: &str = "application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadataList;v=v1;g=meta.k8s.io";

#[derive(Debug)]
struct Case {
    kind: Kind,
    view: View,
    /// What holds for every page.
    query: String,
    /// What a continue token replaces.
    start: String,
    accept: String,
}

/// All pages of a list.
async fn pages(client: &Client, case: &Case, namespace: &str, query: &str, accept: &str) -> Result<Vec<Reply>> {
    let (mut pages, mut position) = (Vec::new(), case.start.clone());
    loop {
        let target = format!("{}?{query}&{position}", case.kind.path(namespace));
        let reply = client.get(&target).accept(accept).send().await?;
        let list = reply.decoded().unwrap_or_default();
        pages.push(reply);
        match list["metadata"]["continue"].as_str() {
            None | Some("") => return Ok(pages),
            Some(token) => position = format!("continue={}", escape(token)),
        }
    }
}

/// Joins the pages of one or more lists into one answer, less what may differ between two requests to the server.
fn joined(pages: &[Reply], case: &Case) -> Result<Value> {
    let first = &pages[0];
    let head = json!({"status": first.status, "headers": headers_that_matter(&first.headers)});
    let Ok(mut list) = first.decoded() else { return Ok(head) };
    if first.status != 200 {
        return Ok(json!({"head": head, "body": list}));
    }
    let (member, mut objects) = (if list["kind"] == "Table" { "rows" } else { "items" }, Vec::new());
    for page in pages {
        let page = page.clone().ok()?.decoded()?;
        revision(&page)?;
        objects.extend_from_slice(elements(&page[member]));
    }
    if objects.is_empty() {
        intended("Empty lists");
    }
    let mut objects = Value::from(objects);
    stop_the_clock(&list["columnDefinitions"], &mut objects);
    list[member] = objects;
    let exact = case.start.contains("=Exact");
    list["metadata"] = list["metadata"]["resourceVersion"].as_str().filter(|_| exact).into();
    Ok(json!({"head": head, "body": list}))
}

/// Each page's length and the rest of its `metadata`.
fn paging(pages: &[Reply], counted: bool) -> Vec<Value> {
    let page = |list: Value| {
        json!({
            "length": elements(&list["items"]).len() + elements(&list["rows"]).len(),
            "continues": list["metadata"]["continue"].as_str().map(|token| !token.is_empty()),
            "remaining": list["metadata"]["remainingItemCount"].as_u64().filter(|_| counted),
        })
    };
    pages.iter().map(|reply| page(reply.decoded().unwrap_or_default())).collect()
}

async fn compare(pair: &Pair, case: &Case) -> Result<bool> {
    let (server, proxy) = pair.viewing(case.view);
    let proxied = pages(&proxy, case, case.view.namespace(), &case.query, &case.accept).await?;
    let (first, source) = (&proxied[0], proxied[0].header(SOURCE));
    let own_words = source.is_some() || case.view.is_merged();
    let accept = if own_words { as_proxied(case.kind, &case.accept) } else { case.accept.clone() };
    let mut direct = Vec::new();
    for namespace in case.view.parts() {
        direct.extend(pages(&server, case, namespace, &case.view.for_server(&case.query), &accept).await?);
    }
    same(&joined(&direct, case)?, &joined(&proxied, case)?)?;
    if source.is_none() {
        return Ok(false);
    }

    ensure!(first.header(SCOPE).is_some() == case.view.is_merged(), "the scope header is wrong");
    let list = first.decoded()?;
    ensure!(list["items"].is_array() || list["rows"].is_array(), "the objects are not an array");
    for page in &proxied {
        ensure!(revision(&page.decoded()?)? == revision(&first.decoded()?)?, "the pages have different revisions");
    }
    // With a selector, the server may promise a page that turns out to be empty. Without a watch cache it pages RV 0.
    let pages_any_state = case.kind.resource == "events" && case.start == "resourceVersion=0";
    intended("Page boundaries");
    if !case.view.is_merged() && !case.query.contains("Selector") && !pages_any_state {
        intended("`remainingItemCount`");
        let counted = source == Some("memory");
        same(&paging(&direct, counted).into(), &paging(&proxied, counted).into())?;
    }
    Ok(true)
}

#[tokio::test]
async fn lists_are_the_servers() -> Result<()> {
    let fixture = Fixture::shared().await?;
    let Fixture { earlier, latest, .. } = fixture;
    let starts = [
        String::new(),
        "resourceVersion=0".to_owned(),
        format!("resourceVersion={latest}"),
        format!("resourceVersion={latest}&resourceVersionMatch=NotOlderThan"),
        format!("resourceVersion={earlier}&resourceVersionMatch=Exact"),
    ];
    let selectors = [
        "",
        "labelSelector=tier%3Dweb",
        "labelSelector=absent",
        "fieldSelector=metadata.name%3Done",
        "fieldSelector=metadata.name!%3Done&labelSelector=tier+in+(db,web)",
    ];
    let forms = [
        (JSON.to_owned(), ""),
        (format!("{PROTOBUF},{JSON}"), ""),
        (format!("{},{METADATA},{JSON}", METADATA.replace(JSON, PROTOBUF)), ""),
        (METADATA.replace("v1", "v1beta1"), ""),
        (format!("{TABLE},{JSON}"), ""),
        (TABLE.to_owned(), "includeObject=Object"),
        (TABLE.replace("v1", "v1beta1"), "includeObject=None"),
    ];
    let mut cases = Vec::new();
    let mut rng = fastrand::Rng::with_seed(3);
    for (kind, view) in KINDS.iter().flat_map(|kind| View::of(*kind).iter().map(|view| (*kind, *view))) {
        for (start, (accept, include)) in starts.iter().flat_map(|start| forms.iter().map(move |form| (start, form))) {
            let (selector, limit) = (selectors[rng.usize(..selectors.len())], if rng.bool() { "limit=2" } else { "" });
            let query = format!("{selector}&{limit}&{include}");
            cases.push(Case { kind, view, query, start: start.clone(), accept: accept.clone() });
        }
    }
    let pair = fixture.pair();
    assert!(compare_all(&cases, 24, async |case| compare(&pair, case).await).await >= 300);
    Ok(())
}

#[tokio::test]
async fn odd_and_invalid_options_get_the_servers_answer() -> Result<()> {
    let fixture = Fixture::shared().await?;
    let queries = [
        "resourceVersion=abc",
        "resourceVersion=-1",
        "resourceVersion=99999999999999999999",
        "resourceVersionMatch=Exact",
        "resourceVersionMatch=NotOlderThan",
        "resourceVersion=0&resourceVersionMatch=Exact",
        "resourceVersion=0&resourceVersionMatch=NotOlderThan",
        "resourceVersion=0&resourceVersionMatch=Newest",
        "resourceVersion=&resourceVersionMatch=",
        "resourceVersion=0&resourceVersion=abc",
        "resourceVersion=0&sendInitialEvents=true",
        "resourceVersion=0&sendInitialEvents=false",
        "resourceVersion=0&allowWatchBookmarks=true",
        "resourceVersion=0&timeoutSeconds=abc",
        "resourceVersion=0&timeout=30s&timeoutSeconds=30",
        "resourceVersion=0&timeout=1m0.5s",
        "resourceVersion=0&timeout=0",
        "resourceVersion=0&timeout=30",
        "resourceVersion=0&timeout=1.2.3s",
        "resourceVersion=0&timeout=abc",
        "resourceVersion=0&limit=abc",
        "resourceVersion=0&limit=",
        "resourceVersion=0&unheardOf=1",
        "resourceVersion=0&watch=false",
        "resourceVersion=0&pretty=true",
        "resourceVersion=0&%6CabelSelector=tier%3Ddb",
        "resourceVersion=0&labelSelector=tier%3Ddb&labelSelector=tier%3Dweb",
        "resourceVersion=0&labelSelector=tier>%3D4",
        "resourceVersion=0&fieldSelector=spec.unknown%3Dx",
        "resourceVersion=0&fieldSelector=metadata.name",
        "resourceVersion=0&fieldSelector=metadata.name%3D",
        "resourceVersion=0&fieldSelector=metadata.name%3Da%2Fb",
        "resourceVersion=0&fieldSelector=metadata.name%3Done,metadata.name%3Dtwo",
        "resourceVersion=0&fieldSelector=metadata.namespace%3D",
        "resourceVersion=0&fieldSelector=metadata.namespace!%3Da",
        "fieldSelector=metadata.name%3Done,metadata.name%3Dtwo",
        "fieldSelector=metadata.namespace%3Da1",
        "limit=-1",
        "limit=0",
        "limit=9223372036854775807",
        "continue=junk",
        "continue=tm1.junk",
        "continue=junk&resourceVersion=5",
        "watch=1&resourceVersion=abc",
        "watch=1&sendInitialEvents=true",
        "watch=1&resourceVersionMatch=NotOlderThan",
        "watch=1&sendInitialEvents=true&resourceVersionMatch=Exact&resourceVersion=5",
        "watch=1&fieldSelector=spec.unknown%3Dx",
        "watch=1&labelSelector=!!",
    ];
    let mut cases = Vec::new();
    for (kind, view) in [CONFIG_MAPS, WIDGETS].iter().flat_map(|kind| View::of(*kind).iter().map(|view| (*kind, *view)))
    {
        let case = |start: &str| Case {
            kind,
            view,
            query: String::new(),
            start: start.replace('>', "%3E"),
            accept: JSON.into(),
        };
        cases.extend(queries.map(case));
    }
    let pair = fixture.pair();
    assert!(compare_all(&cases, 8, async |case| compare(&pair, case).await).await > 50);
    Ok(())
}

#[tokio::test]
async fn accept_is_negotiated_as_by_the_server() -> Result<()> {
    let fixture = Fixture::shared().await?;
    let single = METADATA.replace("List", "");
    let accepts = [
        String::new(),
        "*/*".to_owned(),
        "text/html,application/xhtml+xml,*/*;q=0.8".to_owned(),
        format!("{JSON};q=0"),
        format!("{JSON}; charset=utf-8"),
        format!("{JSON};stream=watch"),
        format!("{JSON};q=0.5,{METADATA}"),
        format!("{METADATA};q=0.5,{JSON}"),
        format!("*/*,{METADATA}"),
        format!("{METADATA} , {TABLE}"),
        format!("{},{METADATA}", METADATA.replace("v1", "v2")),
        format!("{},{METADATA}", METADATA.replace("v1", "v1beta1")),
        format!("{JSON};as=Unknown;v=v1;g=meta.k8s.io,{JSON}"),
        format!("{JSON};as=Table,{JSON}"),
        format!("application/cbor,{JSON}"),
        format!("{JSON},application/yaml"),
        format!("{JSON},{PROTOBUF}"),
        format!("*/*,{PROTOBUF}"),
        format!("{PROTOBUF};q=0.5,{JSON}"),
        format!("{},{JSON}", TABLE.replace(JSON, PROTOBUF)),
    ];
    // Only the server can answer these, so a merged list cannot be had with them.
    intended("Encodings of merged reads");
    let only_protobuf = [PROTOBUF.to_owned(), METADATA.replace(JSON, PROTOBUF)];
    let unmergeable = [
        TABLE.replace(JSON, PROTOBUF),
        "application/yaml".to_owned(),
        "application/cbor".to_owned(),
        "text/plain".to_owned(),
        format!("{single},{JSON}"),
        METADATA.replace("v1", "v2"),
    ];
    let mut cases = Vec::new();
    for (kind, view) in [CONFIG_MAPS, WIDGETS].iter().flat_map(|kind| View::of(*kind).iter().map(|view| (*kind, *view)))
    {
        let only_protobuf = only_protobuf.iter().filter(|_| view != View::Merged || kind.is_built_in());
        let accepts =
            accepts.iter().chain(only_protobuf).chain(unmergeable.iter().filter(|_| view != View::Merged)).cloned();
        cases.extend(accepts.map(|accept| Case {
            kind,
            view,
            query: String::new(),
            start: "resourceVersion=0".into(),
            accept,
        }));
    }
    let pair = fixture.pair();
    assert!(compare_all(&cases, 8, async |case| compare(&pair, case).await).await > 50);
    Ok(())
}
