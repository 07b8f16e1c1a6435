//! Gets within a view, against a reader's, and outside it, against the viewer's own.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use testbed::Reply;

use super::fixture::{Fixture, KINDS, View};
use super::{PROTOBUF, as_proxied, compare_all, headers_that_matter, same, stop_the_clock};
use crate::scene::{SOURCE, TABLE};

const JSON: &str = "application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;v=v1;g=meta.k8s.io";

fn comparable(reply: &Reply) -> Result<Value> {
    let mut body = reply.decoded()?;
    if body["kind"] == "Table" {
        stop_the_clock(&body["columnDefinitions"].clone(), &mut body["rows"]);
    }
    Ok(json!({"status": reply.status, "headers": headers_that_matter(&reply.headers), "body": body}))
}

#[tokio::test]
async fn gets_through_a_view_are_the_servers() -> Result<()> {
    let fixture = Fixture::shared().await?;
    let forms = [
        (JSON.to_owned(), ""),
        (JSON.to_owned(), "resourceVersion=0&labelSelector=absent&includeObject=x&watch=1"),
        (format!("{PROTOBUF},{JSON}"), &format!("resourceVersion={}", fixture.latest)),
        (format!("{},{METADATA},{JSON}", METADATA.replace(JSON, PROTOBUF)), ""),
        (METADATA.replace("v1", "v1beta1"), ""),
        (format!("{TABLE},{JSON}"), ""),
        (TABLE.to_owned(), "includeObject=Object"),
        (TABLE.replace("v1", "v1beta1"), "includeObject=None"),
    ];
    let mut cases = Vec::new();
    for kind in KINDS.into_iter().filter(|kind| !kind.namespaced) {
        // `one` was in the view, and `gone` was when it was deleted.
        for (name, is_shown) in [("two", true), ("one", false), ("gone", false), ("two/status", false)] {
            cases.extend(forms.iter().map(|(accept, query)| (kind, name, is_shown, accept, query)));
        }
    }
    let (reader, proxy) = fixture.pair().viewing(View::OneSelector);
    let viewer = reader.with_token("viewer");
    let served = compare_all(&cases, 8, async |(kind, name, is_shown, accept, query)| {
        let target = format!("{}/{name}?{query}", kind.path(""));
        let proxied = proxy.get(&target).accept(accept).send().await?;
        let direct = if *is_shown {
            reader.get(&target).accept(&as_proxied(*kind, accept))
        } else {
            viewer.get(&target).accept(accept)
        };
        let direct = direct.send().await?;
        ensure!(direct.status == if *is_shown { 200 } else { 403 }, "{direct}");
        same(&comparable(&direct)?, &comparable(&proxied)?)?;
        Ok(proxied.header(SOURCE).is_some())
    });
    assert_eq!(served.await, 2 * forms.len());
    Ok(())
}
