//! A merged watch of an aggregated API, which may answer each caller differently.

use anyhow::Result;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use serde_json::json;
use testbed::{ControlPlane, Rule, Subject, eventually};

use super::feedless::{open, refusal};
use crate::scene::{Server, expect_expiry, json_reply, names};
use crate::tenants::support::text;

const METERS: &str = "/apis/meters.example.com/v1";

/// An aggregated API with one Meter in each namespace, which tells who asked for it. Its watches stay open.
async fn serve_meters(cluster: &ControlPlane) -> Result<Server> {
    let server = Server::start(cluster.ca(), async |request: Request<_>| {
        let (version, user) = ("meters.example.com/v1", request.headers().get("x-remote-user"));
        let Some(path) = request.uri().path().strip_prefix(METERS) else { return json_reply(404, &json!({})) };
        let Some(namespace) = path.split('/').nth(2) else {
            let resource = json!({"name": "meters", "kind": "Meter", "namespaced": true, "verbs": ["list", "watch"]});
            let discovery =
                json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": version, "resources": [resource]});
            return json_reply(if path.is_empty() { 200 } else { 404 }, &discovery);
        };
        let metadata = json!({"name": format!("of-{namespace}"), "namespace": namespace, "resourceVersion": "opaque"});
        let user = user.and_then(|user| user.to_str().ok());
        let meter = json!({"apiVersion": version, "kind": "Meter", "metadata": metadata, "askedBy": user});
        if !request.uri().query().unwrap_or_default().contains("watch=") {
            let metadata = json!({"resourceVersion": "opaque"});
            return json_reply(200, &json!({"kind": "MeterList", "apiVersion": version, "metadata": metadata, "items": [meter]}));
        }
        let event = Frame::data(Bytes::from(format!("{}\n", json!({"type": "ADDED", "object": meter}))));
        let body = StreamBody::new(stream::iter([Ok(event)]).chain(stream::pending())).boxed_unsync();
        Ok(Response::builder().header("content-type", "application/json").body(body)?)
    })
    .await?;
    server.register_api(cluster, "meters.example.com", "v1").await?;
    let own = format!("{METERS}/namespaces/default/meters");
    eventually("the API to be available", || cluster.admin().get(&own).json()).await?;
    Ok(server)
}

#[tokio::test]
async fn aggregated_api_is_watched_as_the_caller_in_one_namespace_only() -> Result<()> {
    // An APIService that is down disturbs discovery, so this one gets a cluster of its own.
    let cluster = ControlPlane::builder().user("carol", "carol", "", &[]).start().await?;
    let _server = serve_meters(&cluster).await?;
    let rules = [Rule::read(&["meters.meters.example.com"])];
    cluster.grant(Subject::User("carol".into()), Some("default"), &rules).await?;
    let proxy = crate::proxy().start(&cluster).await?;
    let (carol, everywhere) = (proxy.client("carol"), format!("{METERS}/meters"));
    let list = carol.get(&everywhere).json().await?;
    assert_eq!(names(&list), ["of-default"]);

    // From now, from a list, and from an event.
    let mut watches = Vec::new();
    for from in ["", text(&list["metadata"]["resourceVersion"]), "opaque"] {
        let mut watch = open(&carol, &format!("{everywhere}?watch=1&resourceVersion={from}"), "*/*").await?;
        let event = watch.change().await?;
        assert_eq!((event.name(), text(&event.object["askedBy"])), ("of-default", "carol"), "from {from:?}");
        watches.push(watch);
    }

    cluster.grant(Subject::User("carol".into()), Some("tenantmux"), &rules).await?;
    for watch in watches {
        expect_expiry(watch).await?;
    }
    let why = refusal(&carol, &everywhere).await?;
    assert!(why.contains("aggregated"), "{why}");
    let labels = [("resource", "meters.meters.example.com"), ("reason", "aggregated")];
    assert_eq!(proxy.metrics().await?.count("tenantmux_merged_watch_refusals_total", &labels), 1);
    Ok(())
}
