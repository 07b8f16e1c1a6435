//! A tenant whose share takes thousands of SubjectAccessReviews to confirm.

use anyhow::Result;
use testbed::{ControlPlane, Rule};

use crate::tenants::support::{CONFIG_MAPS, Team, await_metric, metric, namespaces_seen};

/// Each name takes a review for `list` and one for `watch`, as a namespace would.
const NAMES: usize = 400;

#[tokio::test]
async fn a_neighbours_reviews_do_not_wait_for_those_of_a_wide_share() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (greedy, quiet) = Team::pair(cluster).await?;
    let names: Vec<_> = (0..NAMES).map(|number| format!("n{number}")).collect();
    let rule = Rule::read(&["configmaps"]).names(&names.iter().map(String::as_str).collect::<Vec<_>>());
    let grant = cluster.grant(&greedy.account, Some(&cluster.namespace("wide").await?), &[rule]).await?;
    let proxy = crate::proxy().config("authorization: {confirm: true}").start(cluster).await?;

    let (client, target) = (greedy.client(&proxy), format!("{CONFIG_MAPS}?resourceVersion=0"));
    let neighbour = async {
        await_metric(&proxy, "access_reviews_total", &[], 20..).await?;
        assert_eq!(namespaces_seen(&quiet.client(&proxy)).await?, [&*quiet.namespace]);
        metric(&proxy, "access_reviews_total", &[]).await
    };
    let (_, _, meanwhile) = tokio::try_join!(client.get(&target).json(), client.get(&target).json(), neighbour)?;
    let all = metric(&proxy, "access_reviews_total", &[]).await?;
    assert!(meanwhile < all, "the neighbour was answered after all {all} reviews");
    assert!((2 * NAMES..2 * NAMES + 100).contains(&usize::try_from(all)?), "two lists took {all} reviews");
    cluster.admin().delete(&grant.role_path).json().await.map(drop)
}
