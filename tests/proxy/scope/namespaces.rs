//! The Namespaces that a caller may `get`, and `auth can-i`.

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde_json::json;
use testbed::{Rule, eventually, unique};
use tokio::sync::watch;

use crate::scene::{Flow, Interceptor, Scene, TABLE, Verdict, expect_status, list_and_watch, names, stream_list};
use crate::shares::support::expect_changes;

const NAMESPACES: &str = "/api/v1/namespaces";

#[tokio::test]
async fn a_caller_lists_and_watches_the_namespaces_that_it_may_get() -> Result<()> {
    let scene = Scene::new().await?;
    let Scene { cluster, a, b, .. } = &scene;
    let (get, future) = (Rule::new(&["get"], &["namespaces"]), unique("future"));
    cluster.grant(&scene.alice, Some(a), std::slice::from_ref(&get)).await?;
    cluster.grant(&scene.alice, None, &[get.clone().names(&[&future])]).await?;
    // A Role can grant only its own namespace.
    cluster.grant(&scene.bob, Some(b), &[get.clone().names(&[a])]).await?;
    let proxy = scene.proxy().await?;
    let alice = proxy.client(&scene.alice.token);
    expect_status(&proxy.client(&scene.bob.token).get(NAMESPACES).send().await?, 403)?;

    let kubeconfig = cluster.kubeconfig(&proxy.endpoint(), &scene.alice.token, None)?;
    let printed = cluster.kubectl(&kubeconfig).args(["get", "namespaces"]).run().await?;
    let rows: Vec<Vec<_>> = printed.lines().map(|line| line.split_whitespace().take(2).collect()).collect();
    assert_eq!(rows, [["NAME", "STATUS"], [a, "Active"]]);
    assert_eq!(stream_list(&alice, NAMESPACES).await?.0, [a.as_str()]);

    let (listed, mut watch) = list_and_watch(&alice, NAMESPACES).await?;
    assert_eq!(listed, [a.as_str()]);
    for namespace in [b, a] {
        let labels = json!({"metadata": {"labels": {"seen": "yes"}}});
        cluster.admin().patch(&format!("{NAMESPACES}/{namespace}"), &labels).json().await?;
    }
    cluster.create(NAMESPACES, &json!({"metadata": {"name": future}})).await?;
    assert_eq!([watch.change().await?.name(), watch.change().await?.name()], [a, &future]);

    cluster.grant(&scene.alice, Some(b), &[get]).await?;
    expect_changes(&mut watch, &[&format!("ADDED {b}")]).await?;
    scene.tick().await?;
    assert_eq!(names(&alice.get(NAMESPACES).json().await?), [a.as_str(), b, &future]);
    Ok(())
}

#[tokio::test]
async fn a_list_of_all_namespaces_for_a_few_is_paced_and_carries_no_selector() -> Result<()> {
    let scene = Scene::new().await?;
    let Scene { cluster, a, b, .. } = &scene;
    cluster.grant(&scene.alice, None, &[Rule::new(&["get"], &["namespaces"]).names(&[a, b, "x", "y", "z"])]).await?;
    let (flow, gate) = watch::channel(Flow::Open);
    let upstream = Interceptor::start(cluster, move |target, _| {
        if target.contains("/namespaces?limit=501") { Verdict::Delay(gate.clone()) } else { Verdict::Pass }
    })
    .await?;
    let proxy = upstream.proxy().start(cluster).await?;
    let (alice, scans) = (proxy.client(&scene.alice.token), || upstream.seen("/namespaces?limit=501").len());

    for (query, expected) in [
        (format!("labelSelector=kubernetes.io/metadata.name%3D{b}"), &[b.as_str()][..]),
        ("fieldSelector=status.phase%3DActive".to_owned(), &[a, b]),
        ("fieldSelector=status.phase!%3DActive".to_owned(), &[]),
    ] {
        for accept in ["application/json", TABLE] {
            assert_eq!(names(&alice.get(&format!("{NAMESPACES}?{query}")).accept(accept).json().await?), expected);
        }
    }
    for text in ["labelSelector", "status.phase"] {
        assert_eq!(upstream.seen(text).first().map(|request| &request.uri), None);
    }

    flow.send_replace(Flow::Held);
    let before = scans();
    let tables = try_join_all((0..6).map(|_| alice.get(NAMESPACES).accept(TABLE).json()));
    let look_up = async {
        eventually("the lists to begin", || async {
            ensure!(scans() >= before + 2, "they have not");
            Ok(())
        })
        .await?;
        alice.get(&format!("{NAMESPACES}?resourceVersion=0")).json().await?;
        assert_eq!(scans(), before + 2);
        flow.send_replace(Flow::Open);
        anyhow::Ok(())
    };
    tokio::try_join!(tables, look_up).map(drop)
}

#[tokio::test]
async fn can_i_agrees_with_what_is_served() -> Result<()> {
    let scene = Scene::new().await?;
    let Scene { cluster, a, b, .. } = &scene;
    let rules = [Rule::new(&["list"], &["deployments.apps", "nodes"]), Rule::new(&["get"], &["namespaces", "pods"])];
    cluster.grant(&scene.alice, Some(a), &rules).await?;
    let proxy = scene.proxy().await?;
    let alice = proxy.client(&scene.alice.token);
    let kubeconfig = cluster.kubeconfig(&proxy.endpoint(), &scene.alice.token, None)?;

    for (question, target, allowed) in [
        ("list configmaps -A".to_owned(), "/api/v1/configmaps".to_owned(), true),
        ("watch configmaps -A".into(), "/api/v1/configmaps?watch=1".into(), true),
        ("list deployments.apps -A".into(), "/apis/apps/v1/deployments".into(), true),
        ("watch deployments.apps -A".into(), "/apis/apps/v1/deployments?watch=1".into(), false),
        ("list pods -A".into(), "/api/v1/pods".into(), false),
        ("list nodes -A".into(), "/api/v1/nodes".into(), false),
        ("list namespaces -A".into(), NAMESPACES.into(), true),
        // kubectl sends its current namespace even for a cluster-scoped type.
        ("list namespaces".into(), NAMESPACES.into(), true),
        (format!("watch namespaces -n {a}"), format!("{NAMESPACES}?watch=1"), true),
        (format!("list configmaps -n {a}"), format!("{NAMESPACES}/{a}/configmaps"), true),
        (format!("list configmaps -n {b}"), format!("{NAMESPACES}/{b}/configmaps"), false),
    ] {
        let answer = cluster.kubectl(&kubeconfig).args(["auth", "can-i"]).args(question.split(' ')).output().await?;
        assert_eq!(answer.stdout.starts_with("yes"), allowed, "{question}: {answer:?}");
        assert_eq!(alice.get(&target).stream().await?.status() == 200, allowed, "{target}");
    }
    Ok(())
}
