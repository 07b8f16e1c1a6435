//! A proxy that stands still while a grant is revoked.

use std::time::Duration;

use anyhow::Result;
use testbed::{ControlPlane, Signal};

use crate::tenants::support::{CONFIG_MAPS, Team, await_metric, expect_added, expect_end, follow};

const PAUSE: Duration = Duration::from_secs(2);

#[tokio::test]
async fn nothing_written_after_a_revocation_gets_out_when_the_process_goes_on() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (leaver, stayer) = Team::pair(cluster).await?;
    let proxy = crate::proxy().start(cluster).await?;
    let client = leaver.client(&proxy);
    let (merged, named) = (follow(&client, CONFIG_MAPS).await?, follow(&client, &leaver.config_maps()).await?);
    let mut other = follow(&stayer.client(&proxy), CONFIG_MAPS).await?;

    proxy.signal(Signal::Stop)?;
    // The revocation is at the end of its feed's backlog, and the object at the start of another.
    for _ in 0..10 {
        cluster.grant(&stayer.account, Some(&stayer.namespace), &[Team::rule()]).await?;
    }
    cluster.revoke(&leaver.grant).await?;
    cluster.config_map(&leaver.namespace, "no-longer-theirs").await?;
    cluster.config_map(&stayer.namespace, "meanwhile").await?;
    let list = async |collection: &str| client.get(&format!("{collection}?resourceVersion=0")).send().await;
    let go_on = async {
        tokio::time::sleep(PAUSE).await;
        proxy.signal(Signal::Cont)
    };
    let own = leaver.config_maps();
    let (of_all, of_own, ()) = tokio::try_join!(list(CONFIG_MAPS), list(&own), go_on)?;

    for reply in [of_all, of_own] {
        assert!(matches!(reply.status, 403 | 503), "{reply}");
    }
    tokio::try_join!(expect_end(merged, Some(410)), expect_end(named, Some(410)))?;
    expect_added(&mut other, "meanwhile").await?;
    await_metric(&proxy, "rbac_holding", &[], ..1).await
}
