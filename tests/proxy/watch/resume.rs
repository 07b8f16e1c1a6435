//! Resuming a watch: it goes on without a gap, or gets 410.

use anyhow::Result;
use serde_json::json;
use testbed::{Next, Rule, Subject, unique};

use crate::scene::{
    CONFIG_MAPS, Scene, config_maps, expect_expiry, expect_status, list_and_watch, names, resume, revision, stream_list,
};
use crate::shares::support::expect_changes;

#[tokio::test]
async fn a_client_that_was_away_during_a_change_of_its_view_must_list_again() -> Result<()> {
    let scene = Scene::new().await?;
    let Scene { cluster, a, b, .. } = &scene;
    let proxy = scene.proxy().await?;
    let (alice, bob) = (proxy.client(&scene.alice.token), proxy.client(&scene.bob.token));
    list_and_watch(&bob, CONFIG_MAPS).await?;

    // A wider share, and then a merged view that becomes exact. The proxy never listed for Alice, as if another had.
    for place in [Some(b.as_str()), None] {
        let before = scene.tick().await?;
        cluster.grant(&scene.alice, place, &[Rule::read(&["configmaps"])]).await?;
        scene.rbac_reaches(&proxy).await?;
        expect_expiry(resume(&alice, CONFIG_MAPS, before).await?).await?;

        let (namespaced, others) =
            (resume(&alice, &config_maps(a), before).await?, resume(&bob, CONFIG_MAPS, before).await?);
        for (mut watch, namespace) in [(namespaced, a), (others, b)] {
            let created = cluster.config_map(namespace, &unique("new")).await?;
            assert_eq!(watch.change().await?.object, created);
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_list_never_carries_a_revision_that_would_be_refused() -> Result<()> {
    let scene = Scene::new().await?;
    let widgets = scene.widgets().await?;
    let proxy = scene.proxy().await?;
    let alice = proxy.client(&scene.alice.token);
    // The type is quiet, so its feed stays at a revision from before each change.
    let quiet = revision(&alice.get(&format!("{}?resourceVersion=0", widgets.all())).json().await?)?;

    for query in ["resourceVersion=0", &format!("resourceVersion={quiet}"), "limit=500"] {
        let namespace = scene.cluster.namespace("more").await?;
        scene.let_alice_read(&namespace, &[&format!("widgets.{}", widgets.group)]).await?;
        scene.rbac_reaches(&proxy).await?;
        let list = alice.get(&format!("{}?{query}", widgets.all())).json().await?;
        let mut watch = resume(&alice.on_new_connection(), &widgets.all(), revision(&list)?).await?;
        let created = widgets.create(&namespace, "new").await?;
        assert_eq!(watch.change().await?.object, created, "{query}");
    }
    // With a limit this means exactly that revision, as in a paging informer's relist. The 410 makes it drop it.
    expect_status(&alice.get(&format!("{}?resourceVersion={quiet}&limit=500", widgets.all())).send().await?, 410)?;
    Ok(())
}

#[tokio::test]
async fn a_resume_just_after_a_change_is_accepted_and_later_gets_one_410() -> Result<()> {
    let scene = Scene::new().await?;
    let proxy = scene.proxy().await?;
    let (alice, elsewhere) = (proxy.client(&scene.alice.token), proxy.client(&scene.alice.token));
    let (_, mut watch) = list_and_watch(&alice, CONFIG_MAPS).await?;
    scene.let_alice_read(&scene.b, &["configmaps"]).await?;
    expect_changes(&mut watch, &["ADDED of-b"]).await?;

    // A replica that has not applied the change yet could have handed out this revision.
    let doubtful = scene.tick().await?;
    let mut doubted = resume(&elsewhere, CONFIG_MAPS, doubtful).await?;
    let (_, mut listed_here) = list_and_watch(&alice, CONFIG_MAPS).await?;
    let last_seen = revision(&scene.cluster.config_map(&scene.a, "first").await?)?;
    assert_eq!(doubted.change().await?.name(), "first");
    expect_expiry(doubted).await?;
    expect_expiry(resume(&elsewhere, CONFIG_MAPS, last_seen).await?).await?;

    let list = elsewhere.get(&format!("{CONFIG_MAPS}?resourceVersion=0")).json().await?;
    let mut settled = resume(&elsewhere.on_new_connection(), CONFIG_MAPS, revision(&list)?).await?;
    scene.cluster.config_map(&scene.a, "second").await?;
    assert_eq!(settled.change().await?.name(), "second");
    assert_eq!([listed_here.change().await?.name(), listed_here.change().await?.name()], ["first", "second"]);
    Ok(())
}

#[tokio::test]
async fn a_user_who_comes_back_with_other_groups_resumes_only_if_its_view_is_the_same() -> Result<()> {
    let scene = Scene::new().await?;
    let (in_a, in_b) = (unique("group"), unique("group"));
    for (group, namespace) in [(&in_a, &scene.a), (&in_b, &scene.b)] {
        scene.cluster.grant(Subject::Group(group.clone()), Some(namespace), &[Rule::read(&["configmaps"])]).await?;
    }
    let proxy = scene.proxy().await?;
    let carol = |groups: &[&str], query: &str| {
        let request = proxy.client(scene.cluster.admin_token()).get(&format!("{CONFIG_MAPS}?{query}"));
        groups
            .iter()
            .fold(request.header("impersonate-user", "carol"), |it, group| it.header("impersonate-group", group))
    };
    let resumed = format!("watch=1&resourceVersion={}", revision(&carol(&[&in_a], "").json().await?)?);

    let mut same_view = carol(&[&in_a, "unbound"], &resumed).watch().await?;
    scene.cluster.config_map(&scene.a, "new").await?;
    assert_eq!(same_view.change().await?.name(), "new");
    expect_expiry(carol(&[&in_a, &in_b], &resumed).watch().await?).await?;

    // Even the current revision may have been handed out under the old view, so this waits for the cluster to move.
    let list = carol(&[&in_a, &in_b], "resourceVersion=0").json().await?;
    assert_eq!(names(&list), ["new", "of-a", "of-b"]);
    let mut watch = carol(&[&in_a, &in_b], &format!("watch=1&resourceVersion={}", revision(&list)?)).watch().await?;
    scene.cluster.config_map(&scene.b, "next").await?;
    assert_eq!(watch.change().await?.name(), "next");
    Ok(())
}

#[tokio::test]
async fn one_user_with_two_sets_of_groups_lists_without_waiting_and_resumes_only_its_own() -> Result<()> {
    let scene = Scene::new().await?;
    let (in_a, in_b) = (unique("group"), unique("group"));
    for (group, namespace) in [(&in_a, &scene.a), (&in_b, &scene.b)] {
        scene.cluster.grant(Subject::Group(group.clone()), Some(namespace), &[Rule::read(&["configmaps"])]).await?;
    }
    let proxy = scene.proxy().await?;
    let [first, second, third] = [(); 3].map(|()| proxy.client(scene.cluster.admin_token()));
    let carol = |client: &testbed::Client, group: &str, query: &str| {
        let request = client.get(&format!("{CONFIG_MAPS}?{query}"));
        request.header("impersonate-user", "carol").header("impersonate-group", group)
    };
    // A list that waits for the cluster to move on cannot carry the revision of the one before it.
    let shared = testbed::eventually("both to list one revision", || async {
        let of_a = carol(&first, &in_a, "resourceVersion=0").json().await?;
        let of_b = carol(&second, &in_b, "resourceVersion=0").json().await?;
        assert_eq!([names(&of_a), names(&of_b)], [["of-a"], ["of-b"]]);
        anyhow::ensure!(revision(&of_a)? == revision(&of_b)?);
        revision(&of_a)
    });
    let resumed = format!("watch=1&resourceVersion={}", shared.await?);

    let (mut of_a, mut of_b) =
        (carol(&first, &in_a, &resumed).watch().await?, carol(&second, &in_b, &resumed).watch().await?);
    for client in [&first, &third] {
        expect_expiry(carol(client, &in_b, &resumed).watch().await?).await?;
    }
    for (watch, namespace) in [(&mut of_a, &scene.a), (&mut of_b, &scene.b)] {
        scene.cluster.config_map(namespace, "new").await?;
        assert_eq!(watch.change().await?.namespace(), namespace);
    }
    Ok(())
}

#[tokio::test]
async fn a_config_change_counts_as_a_change_of_view_for_those_whose_view_it_alters() -> Result<()> {
    let scene = Scene::new().await?;
    scene.let_alice_read(&scene.b, &["configmaps"]).await?;
    let proxy = crate::proxy().config("{}").start(scene.cluster).await?;
    let (alice, bob) = (proxy.client(&scene.alice.token), proxy.client(&scene.bob.token));
    let before = revision(&alice.get(CONFIG_MAPS).json().await?)?;
    let ((_, mut narrowed), (_, mut other)) =
        (list_and_watch(&alice, CONFIG_MAPS).await?, list_and_watch(&bob, CONFIG_MAPS).await?);

    let tenant = json!({"name": "a", "match": {"users": [scene.alice.user_name()]}, "namespaces": [scene.a]});
    proxy.write_config(&json!({"tenants": [tenant]}).to_string())?;
    expect_changes(&mut narrowed, &["LOST of-b"]).await?;
    expect_expiry(resume(&alice, CONFIG_MAPS, before).await?).await?;
    scene.cluster.config_map(&scene.b, "new").await?;
    assert_eq!(other.change().await?.name(), "new");
    assert_eq!(list_and_watch(&alice, CONFIG_MAPS).await?.0, ["of-a"]);
    Ok(())
}

#[tokio::test]
async fn after_a_restart_a_namespaced_watch_goes_on_and_a_cluster_wide_one_lists_again() -> Result<()> {
    let scene = Scene::new().await?;
    let widgets = scene.widgets().await?;
    let mut proxy = scene.proxy().await?;
    let listed = revision(&proxy.client(&scene.alice.token).get(&widgets.all()).json().await?)?;
    let missed = widgets.create(&scene.a, "missed").await?;
    proxy.restart().await?;

    let alice = proxy.client(&scene.alice.token);
    assert_eq!(resume(&alice, &widgets.within(&scene.a), listed).await?.change().await?.object, missed);
    // The new process cannot know whether RBAC changed in between.
    expect_expiry(resume(&alice, &widgets.all(), listed).await?).await
}

#[tokio::test]
async fn anothers_writes_beyond_the_history_do_not_expire_a_quiet_tenant() -> Result<()> {
    let scene = Scene::new().await?;
    let widgets = scene.widgets().await?;
    scene.cluster.grant(&scene.bob, Some(&scene.b), &[Rule::read(&[&format!("widgets.{}", widgets.group)])]).await?;
    let proxy = crate::proxy().config("cache: {historyBytes: 1Mi}").start(scene.cluster).await?;
    let (alice, bob) = (proxy.client(&scene.alice.token), proxy.client(&scene.bob.token));
    let (_, mut bobs) = stream_list(&bob, &widgets.all()).await?;
    let start = revision(&widgets.create(&scene.b, "busy").await?)?;
    bobs.change().await?;
    let (admin, mut latest) = (scene.cluster.admin(), 0);
    for count in 0..10 {
        let padding = json!({"padding": count.to_string().repeat(100_000)});
        admin.patch(&format!("{}/busy", widgets.within(&scene.b)), &padding).send().await?.ok()?;
        latest = revision(&bobs.change().await?.object)?;
    }
    expect_expiry(resume(&bob, &widgets.all(), start).await?).await?;

    let brief = format!("{}?watch=1&allowWatchBookmarks=true&timeoutSeconds=1&resourceVersion={start}", widgets.all());
    let (events, ending) = alice.watch(&brief).await?.finish().await?;
    assert!(events.iter().all(|event| event.kind == "BOOKMARK") && ending == Next::Eof, "{events:?} {ending:?}");
    let bookmark = revision(&events.last().expect("a bookmark before the timeout").object)?;
    assert!(bookmark >= latest);
    let mut watch = resume(&alice, &widgets.all(), bookmark).await?;
    let created = widgets.create(&scene.a, "quiet").await?;
    assert_eq!(watch.change().await?.object, created);
    Ok(())
}

#[tokio::test]
async fn a_timeout_ends_a_watch_cleanly_and_bookmarks_come_only_on_request() -> Result<()> {
    let scene = Scene::new().await?;
    let proxy = scene.proxy().await?;
    let alice = proxy.client(&scene.alice.token);
    let (_, mut witness) = list_and_watch(&proxy.client(&scene.bob.token), CONFIG_MAPS).await?;
    let start = scene.tick().await?;
    scene.cluster.config_map(&scene.b, "unseen").await?;
    witness.change().await?;

    for seconds in [1, -1] {
        let target = format!("{CONFIG_MAPS}?watch=1&resourceVersion={start}&timeoutSeconds={seconds}");
        assert_eq!(alice.watch(&target).await?.finish().await?, (vec![], Next::Eof));
    }
    Ok(())
}
