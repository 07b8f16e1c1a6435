//! Views by label: what enters and leaves them, and what might tell of the rest.

use anyhow::Result;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::json;
use testbed::{ControlPlane, Rule, unique};

use super::{Racks, VIEW, listed};
use crate::content::websocket;
use crate::scene::{
    Flow, Interceptor, TABLE, expect_expiry, expect_status, list_and_watch, names, resume, revision, stream_list,
};
use crate::shares::support::{LONG_WINDOW, expect_changes, expect_unordered};
use crate::tenants::support::{await_status, move_revision};

#[tokio::test]
async fn an_object_enters_and_leaves_and_never_shows_what_it_became() -> Result<()> {
    let racks = Racks::new(ControlPlane::shared().await?).await?;
    racks.show(&["labels:pool=red"]).await?;
    let relaying = json!({"resources": {&racks.resource: {"cache": "forward"}}}).to_string();
    let proxy = crate::proxy().start(racks.cluster).await?;
    let relay = crate::proxy().config(&relaying).start(racks.cluster).await?;
    let viewer = proxy.client(&racks.viewer.token);
    let start = revision(&viewer.get(&format!("{}?resourceVersion=0", racks.all)).json().await?)?;
    let (initial, streamed) = stream_list(&viewer, &racks.all).await?;
    assert_eq!(initial, ["red-1", "red-2"]);
    let (initial, relayed) = list_and_watch(&relay.client(&racks.viewer.token), &racks.all).await?;
    assert_eq!((initial.len(), relayed.header("x-tenantmux-source")), (2, Some("upstream")));
    let target = format!("{}?watch=1&resourceVersion={start}", racks.all);
    let headers = [websocket::ORIGIN, ("authorization", &format!("Bearer {}", racks.viewer.token))];
    let (mut socket, _) = websocket::open(&proxy.endpoint(), &target, &headers).await?.expect("an upgrade");
    let mut prying = viewer.watch(&format!("{target}&labelSelector=pool%21%3Dred")).await?;

    let left = racks.move_to("red-1", "secret").await?;
    racks.move_to("red-1", "more-secret").await?;
    racks.create("secret-1").await?;
    racks.move_to("blue-1", "red").await?;
    for name in ["green-1", "red-2"] {
        racks.cluster.admin().delete(&racks.one(name)).json().await?;
    }
    let replayed = resume(&viewer, &racks.all, start).await?;
    for mut watch in [streamed, relayed, replayed] {
        let events = expect_changes(&mut watch, &["DELETED red-1", "ADDED blue-1", "DELETED red-2"]).await?;
        assert_eq!(revision(&events[0].object)?, revision(&left)?);
        assert!(!format!("{events:?}").contains("secret"), "{events:?}");
    }
    let message = websocket::next(&mut socket).await?;
    assert_eq!([&message["type"], &message["object"]["metadata"]["labels"]["pool"]], ["DELETED", "red"]);

    // The first thing that it gets, so its selector has never met a state outside the view.
    racks.show(&["labels:pool=last"]).await?;
    racks.create("last-1").await?;
    let event = prying.change().await?;
    assert!(event.name() == "last-1" || event.error_code() == Some(410), "{event:?}");
    Ok(())
}

#[tokio::test]
async fn views_add_up_and_pages_tell_nothing_of_the_rest() -> Result<()> {
    let racks = Racks::new(ControlPlane::shared().await?).await?;
    racks.create("zinc-1").await?;
    racks.show(&["labels:pool=red", "labels:pool in (red,none)"]).await?;
    let by_name = Rule::new(&["list", "watch"], &[&racks.resource]).names(&["blue-1"]);
    racks.cluster.grant(&racks.viewer, None, &[by_name]).await?;
    let proxy = crate::proxy().start(racks.cluster).await?;
    let viewer = proxy.client(&racks.viewer.token);

    for accept in ["application/json", TABLE] {
        let mut query = String::new();
        for (name, remaining) in [("blue-1", 2), ("red-1", 1), ("red-2", 0)] {
            let page = viewer.get(&format!("{}?limit=1{query}", racks.all)).accept(accept).json().await?;
            let (token, count) = (&page["metadata"]["continue"], &page["metadata"]["remainingItemCount"]);
            let token = token.as_str().unwrap_or_default();
            assert_eq!((names(&page), token.is_empty()), (vec![name.to_owned()], remaining == 0));
            assert!(count.is_null() || *count == remaining, "{page}");
            assert!(token.is_empty() || URL_SAFE_NO_PAD.decode(&token[4..])?.ends_with(name.as_bytes()), "{token}");
            query = format!("&continue={token}");
        }
        for hidden in ["fieldSelector=metadata.name%3Dgreen-1", "labelSelector=pool%3Dgreen"] {
            let list = viewer.get(&format!("{}?{hidden}", racks.all)).accept(accept).json().await?;
            assert_eq!(names(&list), [""; 0]);
        }
    }
    // A right to list is none to get.
    expect_status(&viewer.get(&racks.one("blue-1")).send().await?, 403)?;
    for target in [racks.all.clone(), racks.one("red-1")] {
        let refusal = expect_status(&viewer.get(&target).accept("application/yaml").send().await?, 406)?;
        assert!(refusal.contains(VIEW), "{refusal}");
    }
    let red = racks.one("red-1");
    for write in [viewer.delete(&red), viewer.delete(&racks.all), viewer.patch(&red, &json!({}))] {
        expect_status(&write.send().await?, 403)?;
    }
    Ok(())
}

#[tokio::test]
async fn an_open_watch_follows_its_view_and_an_older_one_cannot_resume() -> Result<()> {
    let racks = Racks::new(ControlPlane::shared().await?).await?;
    let red = racks.show(&["labels:pool=red"]).await?;
    let proxy = crate::proxy().config(LONG_WINDOW).start(racks.cluster).await?;
    let viewer = proxy.client(&racks.viewer.token);
    let (_, mut watch) = list_and_watch(&viewer, &racks.all).await?;
    let before = revision(&racks.move_to("blue-1", "blue").await?)?;

    let wider = racks.show(&["labels:pool in (blue,red)"]).await?;
    expect_changes(&mut watch, &["ADDED blue-1"]).await?;
    expect_expiry(resume(&viewer.on_new_connection(), &racks.all, before - 1).await?).await?;
    racks.cluster.revoke(&red).await?;
    let rules = Rule::new(&[VIEW], &[&racks.resource]).names(&["labels:pool in (blue,green)"]);
    racks
        .cluster
        .admin()
        .patch(&wider.role_path, &json!({"rules": rules.to_json().collect::<Vec<_>>()}))
        .json()
        .await?;
    expect_unordered(&mut watch, &["LOST red-1", "LOST red-2", "ADDED green-1"]).await?;
    expect_status(&viewer.get(&racks.one("red-1")).send().await?, 403)?;

    racks.cluster.revoke(&wider).await?;
    expect_expiry(watch).await?;
    expect_status(&viewer.get(&racks.all).send().await?, 403).map(drop)
}

#[tokio::test]
async fn a_write_after_a_revocation_is_not_shown_while_the_transition_waits() -> Result<()> {
    let racks = Racks::new(ControlPlane::shared().await?).await?;
    let red = racks.show(&["labels:pool=red"]).await?;
    racks.show(&["labels:pool=blue"]).await?;
    let (upstream, flow) = Interceptor::gating(racks.cluster, &racks.all).await?;
    let proxy = upstream.proxy().config(LONG_WINDOW).start(racks.cluster).await?;
    let viewer = proxy.client(&racks.viewer.token);
    viewer.get(&format!("{}?resourceVersion=0", racks.all)).json().await?;
    flow.send_replace(Flow::Held);
    // A watch that is ahead of its feed changes its share only once that has caught up.
    move_revision(racks.cluster).await?;
    let watch = resume(&viewer, &racks.all, revision(&viewer.get(&racks.all).json().await?)?).await?;

    racks.cluster.revoke(&red).await?;
    await_status(&viewer, &racks.one("red-1"), 403).await?;
    racks.cluster.admin().patch(&racks.one("red-1"), &json!({"note": "secret"})).json().await?;
    flow.send_replace(Flow::Open);
    expect_expiry(watch).await
}

#[tokio::test]
async fn without_a_cache_a_view_of_two_selectors_is_listed_and_its_watch_refused() -> Result<()> {
    let racks = Racks::new(ControlPlane::shared().await?).await?;
    racks.show(&["labels:pool=red", "labels:pool=blue"]).await?;
    let config = json!({"forwarding": "token", "resources": {&racks.resource: {"cache": "forward"}}});
    let proxy = crate::proxy().config(&config.to_string()).start(racks.cluster).await?;
    let viewer = proxy.client(&racks.viewer.token);
    assert_eq!(listed(&viewer, &racks.all).await?, ["blue-1", "red-1", "red-2"]);
    assert_eq!(viewer.get(&racks.one("blue-1")).json().await?["kind"], "Rack");
    let refusal = expect_status(&viewer.get(&format!("{}?watch=1", racks.all)).send().await?, 403)?;
    assert!(refusal.contains("but not watch it") && refusal.contains("cache: forward"), "{refusal}");
    Ok(())
}

#[tokio::test]
async fn a_view_of_namespaces_adds_to_those_that_may_be_got_and_is_narrowed() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (team, mut namespaces) = (unique("team"), Vec::new());
    for prefix in ["own-a", "own-b", "own-c", "outside"] {
        namespaces.push(cluster.namespace(prefix).await?);
    }
    let path = |index: usize| format!("/api/v1/namespaces/{}", namespaces[index]);
    for index in [0, 3] {
        cluster
            .admin()
            .patch(&path(index), &json!({"metadata": {"labels": {"example.com/team": team}}}))
            .json()
            .await?;
    }
    let account = cluster.service_account(&namespaces[0], "viewer").await?;
    let view = Rule::new(&[VIEW], &["namespaces"]).names(&[&format!("labels:example.com/team={team}")]);
    cluster.grant(&account, None, &[view]).await?;
    let config =
        json!({"tenants": [{"name": "t", "match": {"users": [account.user_name()]}, "namespaces": ["own-*"]}]});
    let proxy = crate::proxy().config(&config.to_string()).start(cluster).await?;
    let viewer = proxy.client(&account.token);
    let (initial, mut watch) = list_and_watch(&viewer, "/api/v1/namespaces").await?;
    assert_eq!(initial, namespaces[..1]);

    viewer.get(&path(0)).json().await?;
    for outer in &namespaces[..2] {
        let nested = format!("/api/v1/namespaces/{outer}/namespaces/{}", namespaces[0]);
        expect_status(&viewer.get(&nested).send().await?, 403)?;
    }

    cluster.grant(&account, Some(&namespaces[1]), &[Rule::new(&["get"], &["namespaces"])]).await?;
    expect_changes(&mut watch, &[&format!("ADDED {}", namespaces[1])]).await?;
    assert_eq!(names(&viewer.get("/api/v1/namespaces").accept(TABLE).json().await?), namespaces[..2]);
    for (index, code) in [200, 200, 403, 403].into_iter().enumerate() {
        assert_eq!(viewer.get(&path(index)).send().await?.status, code, "{}", path(index));
    }
    Ok(())
}
