//! Reads that name a resourceVersion.

use anyhow::Result;
use testbed::Next;

use crate::scene::{SOURCE, Scene, TABLE, expect_status, list_and_watch, names, resume, revision};

#[tokio::test]
async fn each_kind_of_read_comes_from_where_it_should() -> Result<()> {
    let scene = Scene::new().await?;
    let widgets = scene.widgets().await?;
    let before_feed = revision(&widgets.create(&scene.a, "1").await?)?;
    widgets.create(&scene.a, "2").await?;
    let proxy = scene.proxy().await?;
    let alice = proxy.client(&scene.alice.token);
    let (merged, exact) = (widgets.all(), widgets.within(&scene.a));
    let (_, mut watch) = list_and_watch(&alice, &merged).await?;
    let held = revision(&widgets.create(&scene.a, "3").await?)?;
    widgets.create(&scene.a, "4").await?;
    assert_eq!([watch.change().await?.name(), watch.change().await?.name()], ["3", "4"]);
    let exactly = |revision| format!("resourceVersion={revision}&resourceVersionMatch=Exact");
    let (json, memory, upstream) = ("application/json", Some("memory"), Some("upstream"));

    for (query, accept, count, when_exact, when_merged) in [
        ("resourceVersion=0".to_owned(), json, 4, memory, memory),
        (format!("resourceVersion={held}"), json, 4, memory, memory),
        (exactly(held), json, 3, memory, memory),
        (format!("resourceVersion={held}&limit=9"), json, 3, memory, memory),
        (exactly(before_feed), json, 1, None, upstream),
        (String::new(), json, 4, None, memory),
        ("resourceVersion=0".to_owned(), TABLE, 4, None, upstream),
        // The type is quiet, and this revision is a busier type's.
        (format!("resourceVersion={}", scene.tick().await?), json, 4, memory, memory),
    ] {
        for (collection, source) in [(&exact, when_exact), (&merged, when_merged)] {
            let reply = alice.get(&format!("{collection}?{query}")).accept(accept).send().await?.ok()?;
            assert_eq!((names(&reply.json()?).len(), reply.header(SOURCE)), (count, source), "{collection}?{query}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_revision_far_in_the_future_is_504_with_the_cause_that_clients_look_for() -> Result<()> {
    let scene = Scene::new().await?;
    let widgets = scene.widgets().await?;
    let proxy = scene.proxy().await?;
    let alice = proxy.client(&scene.alice.token);
    let future = "resourceVersion=999999999";

    let check = async |collection: String| {
        for rule in ["", "NotOlderThan"] {
            let reply = alice.get(&format!("{collection}?{future}&resourceVersionMatch={rule}")).send().await?;
            expect_status(&reply, 504)?;
            assert_eq!(reply.json()?["details"]["causes"][0]["reason"], "ResourceVersionTooLarge");
            assert_eq!(reply.header("retry-after"), Some("1"));
        }
        let streaming =
            format!("{collection}?{future}&watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan");
        let (events, ending) = alice.watch(&streaming).await?.finish().await?;
        assert_eq!((events.len(), events[0].error_code(), ending), (1, Some(504), Next::Eof));
        anyhow::Ok(())
    };
    tokio::try_join!(check(widgets.all()), check(widgets.within(&scene.a))).map(drop)
}

#[tokio::test]
async fn a_watch_from_ahead_of_the_cluster_skips_everything_up_to_its_revision() -> Result<()> {
    let scene = Scene::new().await?;
    let widgets = scene.widgets().await?;
    let proxy = scene.proxy().await?;
    let start = scene.tick().await? + 25;
    let mut watch = resume(&proxy.client(&scene.alice.token), &widgets.all(), start).await?;

    for number in 0.. {
        let created = widgets.create(&scene.a, &format!("w{number}")).await?;
        if revision(&created)? > start {
            let first = watch.event().await?;
            assert!(
                first.object == created || first.kind == "BOOKMARK" && revision(&first.object)? > start,
                "{first:?}"
            );
            break;
        }
    }
    Ok(())
}
