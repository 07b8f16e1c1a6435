//! Where a transition would show too much or too little, the watch gets 410.

use anyhow::Result;
use testbed::Rule;

use super::support::{LONG_WINDOW, Lagging};
use crate::scene::{CONFIG_MAPS, Scene, expect_expiry, list_and_watch};

#[tokio::test]
async fn a_version_that_the_watch_has_skipped_is_never_shown_as_lost() -> Result<()> {
    let mut lagging = Lagging::start(LONG_WINDOW).await?;
    let grant = lagging.grant().await?;
    lagging.hold().await?;
    // With a start in the future, this could as well be written after the revocation.
    lagging.widgets.create(&lagging.scene.b, "skipped").await?;
    let (watch, _) = lagging.watch_ahead().await?;

    lagging.revoke(&grant).await?;
    lagging.release();
    expect_expiry(watch).await
}

#[tokio::test]
async fn a_client_lists_again_when_it_may_list_what_it_could_only_watch() -> Result<()> {
    let scene = Scene::new().await?;
    let grant =
        async |verb| scene.cluster.grant(&scene.alice, Some(&scene.b), &[Rule::new(&[verb], &["configmaps"])]).await;
    grant("watch").await?;
    let proxy = scene.proxy().await?;
    let (listed, watch) = list_and_watch(&proxy.client(&scene.alice.token), CONFIG_MAPS).await?;
    assert_eq!(listed, ["of-a"]);

    grant("list").await?;
    expect_expiry(watch).await
}
