//! A proxy that gets objects' events but not RBAC's, because its own account may no longer watch RoleBindings.

use anyhow::{Result, ensure};
use testbed::{Account, ControlPlane, Grant, Proxy, Rule, eventually};

use crate::tenants::support::{
    CONFIG_MAPS, Team, await_metric, expect_added, expect_end, expect_retry, feed, follow, in_busy_cluster, listed,
    namespaces_seen, resume, revision,
};

const ROLE_BINDINGS: &str = "rolebindings.rbac.authorization.k8s.io";

struct Replica {
    proxy: Proxy,
    account: Account,
    watching: Grant,
}

impl Replica {
    async fn start(cluster: &ControlPlane, config: &str) -> Result<Self> {
        let account = cluster.service_account(&cluster.namespace("proxy").await?, "proxy").await?;
        let rbac = ["roles", "clusterroles", "clusterrolebindings"].map(|it| format!("{it}.rbac.authorization.k8s.io"));
        let rules = [
            Rule::new(&["get", "list", "impersonate"], &["*.*"]),
            Rule::new(&["watch"], &["configmaps", &rbac[0], &rbac[1], &rbac[2]]),
            Rule::new(
                &["create"],
                &["tokenreviews.authentication.k8s.io", "subjectaccessreviews.authorization.k8s.io"],
            ),
        ];
        cluster.grant(&account, None, &rules).await?;
        let watching = Self::allow_watch(cluster, &account).await?;
        let proxy = crate::proxy().config(config).token(&account.token).start(cluster).await?;
        Ok(Self { proxy, account, watching })
    }

    async fn allow_watch(cluster: &ControlPlane, account: &Account) -> Result<Grant> {
        cluster.grant(account, None, &[Rule::new(&["watch"], &[ROLE_BINDINGS])]).await
    }

    async fn break_feed(&self, cluster: &ControlPlane) -> Result<()> {
        cluster.revoke(&self.watching).await?;
        eventually("the feed of RoleBindings to be down", || async {
            ensure!(feed(&self.proxy, ROLE_BINDINGS).await?.is_some_and(|feed| feed["state"] == "down"));
            Ok(())
        })
        .await
    }
}

#[tokio::test]
async fn broken_rbac_feed_lets_no_event_out_under_an_outdated_scope() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (leaver, stayer) = Team::pair(cluster).await?;
    let replica = Replica::start(cluster, "authorization: {stalenessBound: 6s}\n").await?;
    let (proxy, client) = (&replica.proxy, leaver.client(&replica.proxy));
    let (merged, named) = (follow(&client, CONFIG_MAPS).await?, follow(&client, &leaver.config_maps()).await?);
    let mut other = follow(&stayer.client(proxy), CONFIG_MAPS).await?;

    replica.break_feed(cluster).await?;
    cluster.revoke(&leaver.grant).await?;
    await_metric(proxy, "rbac_holding", &[], 1..).await?;
    cluster.config_map(&leaver.namespace, "no-longer-theirs").await?;
    cluster.config_map(&stayer.namespace, "meanwhile").await?;

    await_metric(proxy, "rbac_staleness_seconds", &[], 7..).await?;
    for collection in [CONFIG_MAPS, &leaver.config_maps()] {
        for query in ["resourceVersion=0", "watch=1"] {
            expect_retry(&client.get(&format!("{collection}?{query}")).send().await?, 503, "RBAC")?;
        }
    }
    assert_eq!(client.get(&leaver.config_maps()).send().await?.status, 403, "the server decides what is forwarded");
    assert_eq!(proxy.admin("/readyz").await?.status, 200);

    Replica::allow_watch(cluster, &replica.account).await?;
    tokio::try_join!(expect_end(merged, Some(410)), expect_end(named, Some(410)))?;
    expect_added(&mut other, "meanwhile").await
}

#[tokio::test]
async fn list_from_a_replica_that_missed_a_grant_does_not_go_stale_on_another() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (team, shared) = Team::pair(cluster).await?;
    let (late, prompt) = tokio::try_join!(Replica::start(cluster, "{}"), crate::proxy().start(cluster))?;
    let (at_late, at_prompt) = (team.client(&late.proxy), team.client(&prompt));
    let any_version = format!("{CONFIG_MAPS}?resourceVersion=0");
    at_late.get(&any_version).json().await?;
    let mut witness = follow(&at_prompt, CONFIG_MAPS).await?;

    // With equal knowledge, a list from one replica is resumed on the other.
    let list = at_late.get(CONFIG_MAPS).json().await?;
    team.expect_delivery(cluster, &mut resume(&at_prompt, CONFIG_MAPS, revision(&list)?).await?).await?;

    late.break_feed(cluster).await?;
    cluster.grant(&team.account, Some(&shared.namespace), &[Team::rule()]).await?;
    let after_grant = revision(&cluster.config_map(&team.namespace, "marker").await?)?;
    let outdated = eventually("a list from after the grant", || async {
        let list = at_late.get(&any_version).json().await?;
        ensure!(revision(&list)? >= after_grant);
        Ok(list)
    });
    let outdated = outdated.await?;
    assert_eq!(listed(&outdated, "namespace"), [&*team.namespace]);
    while witness.change().await?.namespace() != shared.namespace {}

    in_busy_cluster(cluster, async {
        expect_end(resume(&at_prompt, CONFIG_MAPS, revision(&outdated)?).await?, Some(410)).await?;
        assert_eq!(namespaces_seen(&at_prompt).await?.len(), 2);
        shared.expect_delivery(cluster, &mut follow(&at_prompt, CONFIG_MAPS).await?).await
    })
    .await
}
