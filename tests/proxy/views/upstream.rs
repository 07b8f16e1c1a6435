//! The lists that the proxy makes for a view with its own account.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde_json::json;
use testbed::{ControlPlane, eventually};
use tokio::sync::watch;

use super::{Racks, can_i, listed};
use crate::scene::{Flow, Interceptor, TABLE, Verdict, expect_status, names, revision};

const FOUR_SELECTORS: [&str; 4] = ["labels:pool=red", "labels:pool in (blue,red)", "labels:pool=zinc", "labels:none"];

#[tokio::test]
async fn pages_of_several_selectors_are_of_one_state_and_repeat_nothing() -> Result<()> {
    let racks = Racks::new(ControlPlane::shared().await?).await?;
    for name in ["blue-2", "zinc-1"] {
        racks.create(name).await?;
    }
    racks.show(&FOUR_SELECTORS).await?;
    let upstream = Interceptor::start(racks.cluster, |_, _| Verdict::Pass).await?;
    let config = json!({"resources": {&racks.resource: {"cache": "forward"}}});
    let proxy = upstream.proxy().config(&config.to_string()).start(racks.cluster).await?;
    let viewer = proxy.client(&racks.viewer.token);

    for accept in ["application/json", TABLE] {
        racks.move_to("red-2", "red").await?;
        let (mut query, mut revisions) = (String::new(), Vec::new());
        for expected in [&["blue-1", "blue-2"][..], &["red-1", "red-2"], &["zinc-1"]] {
            let page = viewer.get(&format!("{}?limit=2{query}", racks.all)).accept(accept).json().await?;
            let token = page["metadata"]["continue"].as_str().unwrap_or_default();
            assert_eq!(names(&page), expected);
            assert_eq!(token.is_empty(), expected == ["zinc-1"]);
            query = format!("&continue={token}");
            revisions.push(revision(&page)?);
            racks.move_to("red-2", "green").await?;
        }
        assert_eq!(revisions, [revisions[0]; 3]);
    }
    assert_eq!(upstream.seen("labelSelector=").len(), 2 * 3 * FOUR_SELECTORS.len());
    Ok(())
}

#[tokio::test]
async fn first_pages_are_paced_too() -> Result<()> {
    let racks = Racks::new(ControlPlane::shared().await?).await?;
    racks.show(&FOUR_SELECTORS).await?;
    let proxy = crate::proxy().start(racks.cluster).await?;
    let (viewer, began) = (proxy.client(&racks.viewer.token), Instant::now());
    for _ in 0..20 {
        assert_eq!(names(&viewer.get(&racks.all).accept(TABLE).json().await?), ["blue-1", "red-1", "red-2"]);
    }
    // Of these 80 pages 50 come at once, and then 15 a second.
    assert!(began.elapsed() > Duration::from_millis(1900), "{:?}", began.elapsed());
    Ok(())
}

#[tokio::test]
async fn slow_lists_of_a_view_leave_the_tenants_other_reads_their_turns() -> Result<()> {
    let racks = Racks::new(ControlPlane::shared().await?).await?;
    racks.show(&["labels:pool=red"]).await?;
    let (flow, gate) = watch::channel(Flow::Held);
    let upstream = Interceptor::start(racks.cluster, move |target, _| {
        let is_scan = target.contains("labelSelector=") && !target.contains("fieldSelector=");
        if is_scan { Verdict::Delay(gate.clone()) } else { Verdict::Pass }
    })
    .await?;
    let proxy = upstream.proxy().start(racks.cluster).await?;
    let viewer = proxy.client(&racks.viewer.token);

    let tables = try_join_all((0..10).map(|_| viewer.get(&racks.all).accept(TABLE).json()));
    let others = async {
        eventually("the lists to begin", || async {
            ensure!(upstream.seen("labelSelector=").len() >= 2, "they have not");
            Ok(())
        })
        .await?;
        assert_eq!(listed(&viewer, &format!("{}?resourceVersion=0", racks.all)).await?, ["red-1", "red-2"]);
        assert_eq!(upstream.seen("labelSelector=").len(), 2);
        viewer.get(&racks.one("red-1")).json().await?;
        flow.send_replace(Flow::Open);
        anyhow::Ok(())
    };
    tokio::try_join!(tables, others).map(drop)
}

#[tokio::test]
async fn an_object_that_the_server_cannot_read_looks_like_a_missing_one() -> Result<()> {
    let racks = Racks::new(ControlPlane::shared().await?).await?;
    racks.show(&["labels:pool=red"]).await?;
    let (failing, fault) = watch::channel(("green-1", 500));
    let upstream = Interceptor::start(racks.cluster, move |target, _| {
        let (name, code) = *fault.borrow();
        let fails = target.contains("/racks?") && target.contains(name);
        if fails { Verdict::failure(code, "InternalError") } else { Verdict::Pass }
    })
    .await?;
    let proxy = upstream.proxy().start(racks.cluster).await?;
    let viewer = proxy.client(&racks.viewer.token);
    let refusal = async |name: &str, code| {
        anyhow::Ok(expect_status(&viewer.get(&racks.one(name)).send().await?, code)?.replace(name, "NAME"))
    };

    assert_eq!(refusal("green-1", 403).await?, refusal("green-2", 403).await?);
    assert!(!can_i(&viewer, "get", &racks.resource, "green-1").await?);
    for code in [500, 503] {
        failing.send_replace(("", code));
        assert_eq!(refusal("red-1", 503).await?, refusal("green-2", 503).await?);
    }
    Ok(())
}

#[tokio::test]
async fn a_type_that_turns_namespaced_shows_nothing_through_a_view() -> Result<()> {
    let racks = Racks::new(ControlPlane::shared().await?).await?;
    racks.show(&["labels:pool=red"]).await?;
    // What the proxy reads between a change of the definition and its next look at discovery.
    let upstream = Interceptor::start(racks.cluster, |target, _| {
        if target.contains("/racks?") {
            Verdict::Rewrite(r#""name":"red-1""#, r#""name":"red-1","namespace":"theirs""#)
        } else {
            Verdict::Pass
        }
    })
    .await?;
    let proxy = upstream.proxy().start(racks.cluster).await?;
    let viewer = proxy.client(&racks.viewer.token);
    assert_eq!(listed(&viewer, &racks.all).await?, ["red-2"]);
    expect_status(&viewer.get(&racks.one("red-1")).send().await?, 403).map(drop)
}

#[tokio::test]
async fn a_continue_token_does_not_turn_the_look_up_of_a_name_into_a_scan() -> Result<()> {
    let racks = Racks::new(ControlPlane::shared().await?).await?;
    racks.show(&["labels:pool=red"]).await?;
    let upstream = Interceptor::start(racks.cluster, |_, _| Verdict::Pass).await?;
    let proxy = upstream.proxy().start(racks.cluster).await?;
    let viewer = proxy.client(&racks.viewer.token);

    let first = viewer.get(&format!("{}?limit=1", racks.all)).accept(TABLE).json().await?;
    let token = first["metadata"]["continue"].as_str().unwrap_or_default();
    for (name, expected) in [("red-1", &[][..]), ("red-2", &["red-2"]), ("zinc-1", &[])] {
        let target = format!("{}?continue={token}&fieldSelector=metadata.name%3D{name}", racks.all);
        let page = viewer.get(&target).accept(TABLE).json().await?;
        assert_eq!(names(&page), expected);
        assert_eq!(revision(&page)?, revision(&first)?);
    }
    // The RBAC feeds page too, once other tests have made enough bindings.
    let paged = upstream.seen("continue=");
    assert_eq!(paged.iter().map(|request| &request.uri).find(|uri| uri.path() == racks.all), None);
    Ok(())
}
