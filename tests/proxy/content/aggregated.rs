//! An aggregated API, which has revisions of its own and so never gets a feed.

use anyhow::{Result, ensure};
use http::Request;
use serde_json::{Value, json};
use testbed::{ControlPlane, Rule, Subject, eventually};

use crate::scene::{SOURCE, Server, expect_status, json_reply, names};

const API: &str = "/apis/meters.example.com/v1";

/// Each namespace holds one Meter, which tells who asked for it.
fn meters<B>(request: &Request<B>) -> (u16, Value) {
    let user = request.headers().get("x-remote-user").and_then(|user| user.to_str().ok());
    let meter =
        |namespace| json!({"metadata": {"name": format!("of-{namespace}"), "namespace": namespace}, "askedBy": user});
    let path = request.uri().path().strip_prefix(API).unwrap_or("elsewhere");
    match path.split('/').collect::<Vec<_>>()[..] {
        [""] => {
            let resource = json!({"name": "meters", "kind": "Meter", "namespaced": true, "verbs": ["list", "watch"]});
            let group_version = "meters.example.com/v1";
            (
                200,
                json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": group_version, "resources": [resource]}),
            )
        }
        ["", "namespaces", namespace, "meters"] if request.uri().query() == Some("watch=1") => {
            (200, json!({"type": "ADDED", "object": meter(namespace)}))
        }
        ["", "namespaces", namespace, "meters"] => {
            let (metadata, items) = (json!({"resourceVersion": "opaque"}), [meter(namespace)]);
            (
                200,
                json!({"kind": "MeterList", "apiVersion": "meters.example.com/v1", "metadata": metadata, "items": items}),
            )
        }
        _ => (404, json!({})),
    }
}

#[tokio::test]
async fn reads_of_an_aggregated_api_go_to_it_as_the_caller() -> Result<()> {
    // An APIService that is down disturbs discovery, so this one gets a cluster of its own.
    let cluster = ControlPlane::builder().user("carol", "carol", "", &[]).start().await?;
    let server = Server::start(cluster.ca(), |request| {
        let (code, body) = meters(&request);
        std::future::ready(json_reply(code, &body))
    })
    .await?;
    server.register_api(&cluster, "meters.example.com", "v1").await?;
    for namespace in ["default", "tenantmux"] {
        cluster
            .grant(Subject::User("carol".into()), Some(namespace), &[Rule::read(&["meters.meters.example.com"])])
            .await?;
    }
    let (own, direct) = (format!("{API}/namespaces/default/meters"), cluster.client("carol"));
    let expected = eventually("the API to be available", || direct.get(&own).json()).await?;
    let proxy = crate::proxy().start(&cluster).await?;
    let carol = proxy.client("carol");

    for query in ["", "resourceVersion=0", "resourceVersion=opaque", "continue=its-own"] {
        let reply = carol.get(&format!("{own}?{query}")).send().await?;
        assert_eq!((reply.json()?, reply.header(SOURCE)), (expected.clone(), None), "{query}");
    }
    let mut watch = carol.watch(&format!("{own}?watch=1")).await?;
    assert_eq!((watch.change().await?.object["askedBy"].as_str(), watch.header(SOURCE)), (Some("carol"), None));

    for query in ["", "resourceVersion=0", "limit=1"] {
        let merged = carol.get(&format!("{API}/meters?{query}")).json().await?;
        assert_eq!(names(&merged), ["of-default", "of-tenantmux"]);
        assert_eq!(merged["items"][0], expected["items"][0]);
    }
    let refusal = expect_status(&carol.get(&format!("{API}/meters?watch=1")).send().await?, 403)?;
    assert!(refusal.contains("aggregated"), "{refusal}");
    ensure!(!proxy.status().await?["feeds"].to_string().contains("meters"));
    Ok(())
}
