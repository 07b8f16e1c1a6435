//! A list and then a watch, of a type that has no feed yet.

use anyhow::{Result, ensure};
use testbed::eventually;

use crate::scene::{SOURCE, Scene, TABLE, resume, revision};

#[tokio::test]
async fn a_watch_from_any_recent_list_misses_nothing() -> Result<()> {
    let scene = Scene::new().await?;
    let widgets = scene.widgets().await?;
    let (merged, exact) = (widgets.all(), widgets.within(&scene.a));

    for (number, (collection, accept)) in [(&merged, "*/*"), (&merged, TABLE), (&exact, "*/*")].iter().enumerate() {
        let proxy = scene.proxy().await?;
        let alice = proxy.client(&scene.alice.token);
        let mut lists = Vec::new();
        for turn in ["earlier", "later"] {
            let list = alice.get(collection).accept(accept).json().await?;
            lists.push((revision(&list)?, widgets.create(&scene.a, &format!("{turn}-{number}")).await?));
        }
        // The later list's watch starts the feed, which must still reach back to the earlier one.
        for (listed, next) in lists.into_iter().rev() {
            let mut watch = resume(&alice.on_new_connection(), collection, listed).await?;
            assert_eq!((watch.change().await?.object, watch.header(SOURCE)), (next, Some("memory")));
        }
    }
    Ok(())
}

#[tokio::test]
async fn kubectl_get_watch_survives_a_cold_feed_in_a_busy_cluster() -> Result<()> {
    let scene = Scene::new().await?;
    let widgets = scene.widgets().await?;
    widgets.create(&scene.a, "listed").await?;
    widgets.create(&scene.b, "hidden").await?;
    let proxy = scene.proxy().await?;
    let kubeconfig = scene.cluster.kubeconfig(&proxy.endpoint(), &scene.alice.token, None)?;
    let kubectl = scene.cluster.kubectl(&kubeconfig).args(["get", &format!("widgets.{}", widgets.group), "-A", "-w"]);
    let kubectl = kubectl.spawn()?;
    let prints = async |name: &str| {
        eventually(name, || async {
            scene.tick().await?;
            ensure!(kubectl.stdout().contains(name), "{}{}", kubectl.stdout(), kubectl.stderr());
            Ok(())
        })
        .await
    };

    prints("listed").await?;
    widgets.create(&scene.a, "watched").await?;
    prints("watched").await?;
    assert_eq!((kubectl.stdout().lines().count(), kubectl.stderr().as_str()), (3, ""));
    Ok(())
}
