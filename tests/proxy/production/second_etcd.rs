//! ConfigMaps in an etcd of their own, whose revisions have nothing to do with RBAC's and move only with ConfigMaps.

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use testbed::{Client, ControlPlane, Proxy, Rule, Watch, unique};

use super::support::Scenarios;
use crate::scene::{CONFIG_MAPS, expect_expiry, names, rbac_reaches, resume, revision, stream_list};
use crate::tenants::support::{Team, expect_added, in_busy_cluster, listed, metric};

const CONFIG: &str = "authorization: {stalenessBound: 4s}\n";
/// More than a test's own writes can make up.
const LEAD: u64 = 1000;
/// One more than the proxy lists one by one.
const MANY_NAMESPACES: usize = 17;

#[tokio::test]
async fn a_type_in_an_etcd_that_is_behind_or_ahead_is_served_correctly() -> Result<()> {
    let cluster = &ControlPlane::builder().second_etcd("/configmaps").start().await?;
    let (main, second) = (cluster.etcd(), cluster.second_etcd()?);
    let mut scenarios = Scenarios::default();
    for (place, leader, other) in [("behind", main, second), ("ahead", second, main)] {
        leader.advance_to(other.revision().await? + LEAD).await?;
        let (settled, proxy) = (Team::onboard(cluster).await?, &start_proxy(cluster).await?);
        let name = |scenario: &str| format!("{place}: {scenario}");
        scenarios.run(&name("list and watch"), lists_lead_to_watches(cluster, proxy)).await;
        scenarios.run(&name("an unchanged share"), unchanged_share_resumes(cluster, proxy, &settled)).await;
        scenarios.run(&name("changed shares"), changed_shares_list_again(cluster, proxy)).await;
        scenarios.run(&name("an open watch"), open_watch_adopts_changes(cluster, proxy)).await;
        scenarios.run(&name("freshness"), lists_are_fresh(cluster, proxy)).await;
        scenarios.run(&name("no feed"), administrator_needs_no_feed(cluster, &settled)).await;
        ensure!(leader.revision().await? > other.revision().await?, "the second etcd did not stay {place}");
    }
    scenarios.finish()
}

/// All other types are then apart from the etcd that dates changes, and that one stands still.
#[tokio::test]
async fn role_bindings_may_have_an_etcd_of_their_own_too() -> Result<()> {
    let cluster = &ControlPlane::builder().second_etcd("rbac.authorization.k8s.io/rolebindings").start().await?;
    cluster.second_etcd()?.advance_to(cluster.etcd().revision().await? + LEAD).await?;
    let (settled, proxy) = (Team::onboard(cluster).await?, &start_proxy(cluster).await?);
    lists_lead_to_watches(cluster, proxy).await?;
    unchanged_share_resumes(cluster, proxy, &settled).await?;
    open_watch_adopts_changes(cluster, proxy).await
}

async fn start_proxy(cluster: &ControlPlane) -> Result<Proxy> {
    crate::proxy().config(CONFIG).start(cluster).await
}

async fn onboard(cluster: &ControlPlane, proxy: &Proxy) -> Result<(Team, Team)> {
    let teams = Team::pair(cluster).await?;
    rbac_reaches(cluster, proxy).await.map(|()| teams)
}

async fn list_and_watch(client: &Client, query: &str) -> Result<Watch> {
    resume(client, CONFIG_MAPS, revision(&client.get(&format!("{CONFIG_MAPS}{query}")).json().await?)?).await
}

async fn lists_lead_to_watches(cluster: &ControlPlane, proxy: &Proxy) -> Result<()> {
    let (team, _) = onboard(cluster, proxy).await?;
    for client in [team.client(proxy), proxy.client(cluster.admin_token())] {
        for query in ["", "?resourceVersion=0"] {
            let mut watch = list_and_watch(&client, query).await?;
            team.expect_delivery(cluster, &mut watch).await.with_context(|| format!("after a list {query:?}"))?;
        }
        let (_, mut watch) = stream_list(&client, CONFIG_MAPS).await?;
        team.expect_delivery(cluster, &mut watch).await.context("after a streaming list")?;
    }
    Ok(())
}

/// The second proxy may not read ConfigMaps, and so cannot tell where they are.
async fn administrator_needs_no_feed(cluster: &ControlPlane, team: &Team) -> Result<()> {
    let blind = cluster.service_account(&team.namespace, "proxy").await?;
    let rights = [
        Rule::read(&["*.rbac.authorization.k8s.io", "*.apiregistration.k8s.io", "*.apiextensions.k8s.io"]),
        Rule::new(
            &["create", "impersonate"],
            &["*.authentication.k8s.io", "*.authorization.k8s.io", "users", "groups"],
        ),
    ];
    cluster.grant(&blind, None, &rights).await?;
    let forwarding = || crate::proxy().config("resources: {configmaps: {cache: forward}}");
    for builder in [forwarding(), forwarding().token(&blind.token)] {
        let proxy = builder.start(cluster).await?;
        for query in ["", "?resourceVersion=0"] {
            let mut watch = list_and_watch(&proxy.client(cluster.admin_token()), query).await?;
            team.expect_delivery(cluster, &mut watch).await.with_context(|| format!("after a list {query:?}"))?;
        }
    }
    Ok(())
}

/// On a new connection, so that only the revision speaks for the client. Its share is older than the proxy.
async fn unchanged_share_resumes(cluster: &ControlPlane, proxy: &Proxy, team: &Team) -> Result<()> {
    let last_seen = revision(&team.client(proxy).get(CONFIG_MAPS).json().await?)?;
    let other = Team::onboard(cluster).await?;
    cluster.revoke(&other.grant).await?;
    rbac_reaches(cluster, proxy).await?;
    cluster.config_map(&team.namespace, "missed").await?;

    let mut watch = resume(&team.client(proxy), CONFIG_MAPS, last_seen).await?;
    expect_added(&mut watch, "missed").await?;
    team.expect_delivery(cluster, &mut watch).await
}

/// No ConfigMap is written meanwhile, so the old share and the new one are listed at the same revision.
async fn changed_shares_list_again(cluster: &ControlPlane, proxy: &Proxy) -> Result<()> {
    let ((loser, winner), bystander) = (Team::pair(cluster).await?, start_proxy(cluster).await?);
    let loan = cluster.grant(&loser.account, Some(&winner.namespace), &[Team::rule()]).await?;
    rbac_reaches(cluster, proxy).await?;
    let last_seen = async |team: &Team| revision(&team.client(proxy).get(CONFIG_MAPS).json().await?);
    let (losers, winners) = (last_seen(&loser).await?, last_seen(&winner).await?);

    cluster.revoke(&loan).await?;
    cluster.grant(&winner.account, Some(&loser.namespace), &[Team::rule()]).await?;
    rbac_reaches(cluster, proxy).await?;
    // Neither has given out these revisions, and one has not even seen the changes.
    let latecomer = start_proxy(cluster).await?;
    rbac_reaches(cluster, &bystander).await?;
    let resumes = [&bystander, &latecomer].into_iter().flat_map(|replica| {
        [expect_refusal(loser.client(replica), losers), expect_refusal(winner.client(replica), winners)]
    });
    in_busy_cluster(cluster, try_join_all(resumes)).await.context("on another replica")?;

    let mut both = [&*loser.namespace, &*winner.namespace];
    both.sort_unstable();
    let own = [&*loser.namespace];
    let (lost, won) = tokio::join!(relist(proxy, &loser, losers, &own), relist(proxy, &winner, winners, &both));
    let mut watches = [lost.context("after a revocation")?, won.context("after a grant")?];

    cluster.config_map(&loser.namespace, "next").await?;
    for watch in &mut watches {
        expect_added(watch, "next").await?;
    }
    Ok(())
}

async fn expect_refusal(client: Client, last_seen: u64) -> Result<()> {
    expect_expiry(resume(&client, CONFIG_MAPS, last_seen).await?).await.context("expected a 410")
}

/// Expects a 410 for the resume, and then does as an informer does.
async fn relist(proxy: &Proxy, team: &Team, last_seen: u64, share: &[&str]) -> Result<Watch> {
    let client = team.client(proxy);
    expect_refusal(client.clone(), last_seen).await?;
    let list = client.get(&format!("{CONFIG_MAPS}?resourceVersion={last_seen}")).json().await?;
    ensure!(listed(&list, "namespace") == share, "{list}");
    resume(&client, CONFIG_MAPS, revision(&list)?).await
}

async fn open_watch_adopts_changes(cluster: &ControlPlane, proxy: &Proxy) -> Result<()> {
    let (team, other) = onboard(cluster, proxy).await?;
    let mut watch = list_and_watch(&team.client(proxy), "").await?;

    let loan = cluster.grant(&team.account, Some(&other.namespace), &[Team::rule()]).await?;
    let gained = watch.change().await?;
    ensure!((&*gained.kind, gained.namespace()) == ("ADDED", &*other.namespace), "{gained:?}");
    cluster.revoke(&loan).await?;
    let lost = watch.change().await?;
    ensure!((&*lost.kind, lost.namespace()) == ("DELETED", &*other.namespace), "{lost:?}");

    cluster.config_map(&other.namespace, "hidden").await?;
    team.expect_delivery(cluster, &mut watch).await
}

/// A small share is listed from upstream while there is no feed, and a large one starts the feed.
async fn lists_are_fresh(cluster: &ControlPlane, proxy: &Proxy) -> Result<()> {
    let (small, large) = Team::pair(cluster).await?;
    let lend = async |_| cluster.grant(&large.account, Some(&cluster.namespace("lent").await?), &[Team::rule()]).await;
    try_join_all((1..MANY_NAMESPACES).map(lend)).await?;
    rbac_reaches(cluster, proxy).await?;
    let proven = [("result", "proven")];
    let proofs = metric(proxy, "comparisons_total", &proven).await?;

    for team in [&small, &large] {
        let client = team.client(proxy);
        for _ in 0..5 {
            let name = unique("fresh");
            let written = revision(&cluster.config_map(&team.namespace, &name).await?)?;
            let list = client.get(CONFIG_MAPS).json().await?;
            ensure!(names(&list).contains(&name), "{name} is not in {list}");
            let current = cluster.second_etcd()?.revision().await?;
            ensure!((written..=current).contains(&revision(&list)?), "not in {written}..={current}: {list}");
        }
    }
    ensure!(metric(proxy, "comparisons_total", &proven).await? > proofs, "no list came from memory");
    Ok(())
}
