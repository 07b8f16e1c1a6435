//! kubectl, and the calls of k9s's node screen, with views of Nodes and of their metrics.

use anyhow::Result;
use http::Request;
use serde_json::{Value, json};
use testbed::{ControlPlane, Rule, Subject, eventually};

use super::{VIEW, can_i, listed};
use crate::scene::{Server, expect_status, json_reply, list_and_watch};

const API: &str = "/apis/metrics.k8s.io/v1beta1";
const NODES: [(&str, &str); 2] = [("mine", "a"), ("theirs", "b")];

fn metadata((name, pool): (&str, &str)) -> Value {
    json!({"name": name, "labels": {"pool": pool}})
}

/// Like metrics-server it has no revisions and no watch. Unlike it, it ignores selectors.
fn metrics<B>(request: &Request<B>) -> (u16, Value) {
    let version = "metrics.k8s.io/v1beta1";
    match request.uri().path().strip_prefix(API) {
        Some("") => {
            let nodes = json!({"name": "nodes", "kind": "NodeMetrics", "namespaced": false, "verbs": ["get", "list"]});
            (200, json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": version, "resources": [nodes]}))
        }
        Some("/nodes") => {
            let usage = json!({"cpu": "250m", "memory": "64Mi"});
            let items = NODES.map(|node| json!({"metadata": metadata(node), "window": "20s", "usage": usage}));
            (200, json!({"kind": "NodeMetricsList", "apiVersion": version, "metadata": {}, "items": items}))
        }
        _ => (404, json!({})),
    }
}

#[tokio::test]
async fn people_see_their_nodes_and_the_load_on_them() -> Result<()> {
    // An APIService that is down disturbs discovery, so this one gets a cluster of its own.
    let cluster = ControlPlane::builder().user("carol", "carol", "", &[]).start().await?;
    let server = Server::start(cluster.ca(), |request| {
        let (code, body) = metrics(&request);
        std::future::ready(json_reply(code, &body))
    })
    .await?;
    server.register_api(&cluster, "metrics.k8s.io", "v1beta1").await?;
    for node in NODES {
        let status = json!({"capacity": {"cpu": "1", "memory": "128Mi"}});
        cluster.create("/api/v1/nodes", &json!({"metadata": metadata(node), "status": status})).await?;
    }
    let view = Rule::new(&[VIEW], &["nodes", "nodes.metrics.k8s.io"]).names(&["labels:pool=a"]);
    cluster.grant(Subject::User("carol".into()), None, &[view]).await?;
    cluster.grant(Subject::User("carol".into()), Some("default"), &[Rule::read(&["pods", "events"])]).await?;
    for (namespace, name) in [("default", "her-pod"), ("kube-public", "theirs-too")] {
        let spec = json!({"nodeName": "mine", "containers": [{"name": "main", "image": "none"}]});
        let pod = json!({"metadata": {"name": name}, "spec": spec});
        cluster.create(&format!("/api/v1/namespaces/{namespace}/pods"), &pod).await?;
    }
    let proxy = crate::proxy().start(&cluster).await?;
    let kubeconfig = cluster.kubeconfig(&proxy.endpoint(), "carol", None)?;
    let kubectl = |command: &str| cluster.kubectl(&kubeconfig).args(command.split(' '));

    eventually("the metrics API to be available", || kubectl("top nodes").run()).await?;
    for (command, expected) in [
        ("get nodes -o=wide", "mine"),
        ("get nodes --field-selector=spec.unschedulable=false", "mine"),
        ("get node mine -o=yaml", "pool: a"),
        ("describe nodes", "her-pod"),
        ("top nodes", "25%"),
        ("top node mine", "250m"),
        ("auth can-i get nodes/mine", "yes"),
    ] {
        let output = kubectl(command).run().await?;
        assert!(output.contains(expected) && !output.contains("theirs"), "{command}: {output}");
    }
    for command in ["get node", "describe node", "top node"] {
        let (hidden, absent) = (format!("{command} theirs"), format!("{command} absent"));
        let (hidden, absent) = tokio::try_join!(kubectl(&hidden).output(), kubectl(&absent).output())?;
        assert!(hidden.stderr.contains("Forbidden"), "{hidden:?}");
        assert_eq!(hidden.stderr.replace("theirs", "absent"), absent.stderr);
    }

    // k9s asks before each read, and gives up on a "no".
    let carol = proxy.client("carol");
    for (verb, resource) in [("get", "nodes"), ("list", "nodes"), ("watch", "nodes"), ("list", "nodes.metrics.k8s.io")]
    {
        assert!(can_i(&carol, verb, resource, "").await?, "{verb} {resource}");
    }
    assert_eq!(list_and_watch(&carol, "/api/v1/nodes").await?.0, ["mine"]);
    assert_eq!(listed(&carol, &format!("{API}/nodes")).await?, ["mine"]);
    expect_status(&carol.get("/api/v1/nodes/mine/proxy/stats").send().await?, 403).map(drop)
}
