//! Rules of Kubernetes 1.35 to 1.37. The real server is older, so an interceptor plays the parts that differ.

use anyhow::{Result, ensure};
use serde_json::json;
use testbed::{Client, Next, Rule, Subject, eventually, unique};
use tokio::sync::watch;

use crate::identity::prefix::{allow, under};
use crate::scene::{CONFIG_MAPS, Flow, Interceptor, SOURCE, Scene, Verdict, config_maps, expect_status, names};

fn version(minor: &str) -> Verdict {
    Verdict::Reply(200, json!({"major": "1", "minor": minor}))
}

#[tokio::test]
async fn exec_over_a_websocket_ends_with_create_from_1_35() -> Result<()> {
    let scene = Scene::new().await?;
    scene.cluster.grant(&scene.alice, Some(&scene.a), &[Rule::new(&["get"], &["pods/exec"])]).await?;
    for (minor, outcome) in [("34", 404), ("35+", 403)] {
        let create =
            scene.cluster.grant(&scene.alice, Some(&scene.a), &[Rule::new(&["create"], &["pods/exec"])]).await?;
        let (flow, gate) = watch::channel(Flow::Held);
        let upstream = Interceptor::start(scene.cluster, move |target, _| match target {
            "/version" => version(minor),
            _ if target.ends_with("/exec") => Verdict::Delay(gate.clone()),
            _ => Verdict::Pass,
        })
        .await?;
        let proxy = upstream.proxy().start(scene.cluster).await?;
        let exec = proxy.client(&scene.alice.token).get(&format!("/api/v1/namespaces/{}/pods/p/exec", scene.a)).send();
        let revoking = async {
            eventually("the exec to be forwarded", || async {
                ensure!(!upstream.seen("/exec").is_empty(), "not yet");
                Ok(())
            })
            .await?;
            scene.cluster.revoke(&create).await?;
            scene.rbac_reaches(&proxy).await?;
            flow.send_replace(Flow::Open);
            Ok(())
        };
        let (reply, ()) = tokio::try_join!(exec, revoking)?;
        expect_status(&reply, outcome)?;
    }
    Ok(())
}

#[tokio::test]
async fn constrained_impersonation_allows_only_its_own_actions_from_1_36() -> Result<()> {
    let scene = Scene::new().await?;
    let Scene { cluster, alice, bob, b, .. } = &scene;
    let be_bob = Rule::new(&["impersonate:serviceaccount"], &["serviceaccounts.authentication.k8s.io"]).names(&["bob"]);
    let reading = ["impersonate-on:serviceaccount:list", "impersonate-on:serviceaccount:watch"];
    cluster.grant(alice, Some(b), &[be_bob]).await?;
    let actions = cluster.grant(alice, Some(b), &[Rule::new(&reading, &["configmaps"])]).await?;
    let discovery = json!({
        "metadata": {"name": unique("discovery")},
        "rules": [{"verbs": ["impersonate-on:serviceaccount:get"], "nonResourceURLs": ["/api"]}],
    });
    let binding = json!({
        "metadata": discovery["metadata"],
        "roleRef": {"kind": "ClusterRole", "name": discovery["metadata"]["name"]},
        "subjects": [Subject::from(alice).to_json()],
    });
    cluster.create("/apis/rbac.authorization.k8s.io/v1/clusterroles", &discovery).await?;
    cluster.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", &binding).await?;
    let as_bob = |client: &Client, target: &str| client.get(target).header("impersonate-user", bob.user_name());

    let present = scene.proxy().await?;
    let refusal = as_bob(&present.client(&alice.token), &config_maps(b)).send().await?;
    assert!(expect_status(&refusal, 403)?.contains("cannot impersonate resource"));

    let upstream =
        Interceptor::start(cluster, |target, _| if target == "/version" { version("36") } else { Verdict::Pass })
            .await?;
    let proxy = upstream.proxy().start(cluster).await?;
    let client = proxy.client(&alice.token);
    assert_eq!(names(&as_bob(&client, &config_maps(b)).json().await?), ["of-b"]);
    eventually("discovery", || as_bob(&client, "/api").json()).await?;
    let with_group = as_bob(&client, &config_maps(b)).header("impersonate-group", "system:serviceaccounts");
    let others = [CONFIG_MAPS, &format!("{}/of-b", config_maps(b)), "/apis"].map(|target| as_bob(&client, target));
    for refused in others.into_iter().chain([with_group]) {
        assert!(expect_status(&refused.send().await?, 403)?.contains("cannot impersonate resource"));
    }

    // A prefix is one more spelling, but a constrained right does not lend Bob's own right to impersonate.
    allow(&scene, bob, alice).await?;
    assert_eq!(names(&client.get(&under(bob, &config_maps(b))).json().await?), ["of-b"]);
    let on_top = client.get(&under(bob, &config_maps(b))).header("impersonate-user", alice.user_name());
    assert!(expect_status(&on_top.send().await?, 403)?.contains("\"bob\" is forbidden"));

    let padded = format!("{}?watch=1{}", config_maps(b), "&".repeat(10_000));
    assert!(expect_status(&as_bob(&client, &padded).send().await?, 400)?.contains("parameters"));
    let reviews = upstream.seen("subjectaccessreviews").len();
    let long_group = format!("/apis/{}/v1/things", "g".repeat(1000));
    let bobs_own = proxy.client(&bob.token).get(&long_group).header("impersonate-user", "carol");
    expect_status(&bobs_own.send().await?, 403)?;
    assert_eq!(upstream.seen("subjectaccessreviews").len(), reviews + 1, "only the old verb is reviewed");

    let mut watch = as_bob(&client, &format!("{}?watch=1", config_maps(b))).watch().await?;
    assert_eq!(watch.change().await?.name(), "of-b");
    cluster.revoke(&actions).await?;
    assert_eq!(watch.finish().await?.1, Next::Eof);
    Ok(())
}

#[tokio::test]
async fn a_new_field_selector_is_served_only_where_the_server_knows_it() -> Result<()> {
    const SLICES: &str = "/apis/resource.k8s.io/v1/resourceslices";
    let scene = Scene::new().await?;
    let pools = [unique("pool"), unique("pool")];
    for pool in &pools {
        let pool_spec = json!({"name": pool, "generation": 1, "resourceSliceCount": 1});
        let spec = json!({"driver": "gpu.example.com", "allNodes": true, "pool": pool_spec});
        scene.cluster.create(SLICES, &json!({"metadata": {"name": pool}, "spec": spec})).await?;
    }
    let target = format!("{SLICES}?resourceVersion=0&fieldSelector=spec.pool.name%3D{}", pools[0]);
    expect_status(&scene.proxy().await?.client(scene.cluster.admin_token()).get(&target).send().await?, 400)?;

    let accepts = |target: &str, _: &[u8]| {
        if target.contains("probe") && target.contains("pool") { Verdict::Reply(200, json!({})) } else { Verdict::Pass }
    };
    let upstream = Interceptor::start(scene.cluster, accepts).await?;
    let proxy = upstream.proxy().start(scene.cluster).await?;
    let reply = proxy.client(scene.cluster.admin_token()).get(&target).send().await?.ok()?;
    assert_eq!((reply.header(SOURCE), names(&reply.json()?)), (Some("memory"), pools[..1].to_vec()));
    Ok(())
}
