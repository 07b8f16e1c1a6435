//! Changing the config of a running proxy.

use std::{fs, os::unix::fs::symlink};

use anyhow::Result;
use serde_json::json;
use testbed::{ControlPlane, Rule, Signal, scratch_dir};

use super::support::{
    CONFIG_MAPS, SECRETS, Team, await_endings, expect_end, feed, follow, in_busy_cluster, metric, namespaces_seen,
    reconfigure, reloading,
};
use crate::shares::support::expect_changes;

/// Two teams, of which the first may read both namespaces.
async fn wide_and_plain(cluster: &ControlPlane) -> Result<(Team, Team)> {
    let (wide, plain) = Team::pair(cluster).await?;
    cluster.grant(&wide.account, Some(&plain.namespace), &[Team::rule()]).await?;
    Ok((wide, plain))
}

fn narrowing(team: &Team, to: &Team) -> String {
    let (user, namespace) = (team.account.user_name(), &to.namespace);
    format!("tenants:\n  - name: wide\n    match: {{users: [\"{user}\"]}}\n    namespaces: [{namespace}]\n")
}

#[tokio::test]
async fn symlink_swap_and_rename_reach_the_open_watches_that_they_concern() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (wide, plain) = wide_and_plain(cluster).await?;
    // The layout of a mounted ConfigMap.
    let dir = scratch_dir("mount")?;
    let path = |name: &str| dir.path().join(name);
    let publish = |version: &str, config: &str| {
        fs::create_dir(path(version))?;
        fs::write(path(version).join("config.yaml"), config)?;
        symlink(version, path("..data_tmp"))?;
        anyhow::Ok(fs::rename(path("..data_tmp"), path("..data"))?)
    };
    publish("..1", "{}\n")?;
    symlink("..data/config.yaml", path("config.yaml"))?;
    let proxy = crate::proxy().flags([format!("--config={}", path("config.yaml").display())]).start(cluster).await?;
    let client = wide.client(&proxy);
    let (mut watch, mut named) = (follow(&client, CONFIG_MAPS).await?, follow(&client, &plain.config_maps()).await?);
    let mut other = follow(&plain.client(&proxy), CONFIG_MAPS).await?;

    publish("..2", &narrowing(&wide, &wide))?;
    assert_eq!(expect_changes(&mut watch, &["LOST first"]).await?[0].namespace(), plain.namespace);
    assert_eq!(in_busy_cluster(cluster, namespaces_seen(&client)).await?, [&*wide.namespace]);
    cluster.config_map(&wide.namespace, "second").await?;
    expect_changes(&mut watch, &["ADDED second"]).await?;

    fs::write(path("draft"), narrowing(&wide, &plain))?;
    fs::rename(path("draft"), path("config.yaml"))?;
    expect_changes(&mut watch, &["LOST first", "LOST second", "ADDED first"]).await?;
    assert_eq!(in_busy_cluster(cluster, namespaces_seen(&client)).await?, [&*plain.namespace]);

    plain.expect_delivery(cluster, &mut other).await?;
    assert_eq!(named.change().await?.kind, "ADDED");
    Ok(())
}

#[tokio::test]
async fn new_narrowing_ends_a_forwarded_cluster_wide_watch() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    cluster.grant(&team.account, None, &[Rule::read(&["secrets"])]).await?;
    let mut config = json!({"resources": {"secrets": {"cache": "forward"}}});
    let proxy = crate::proxy().config(&config.to_string()).start(cluster).await?;
    let client = team.client(&proxy);
    let target = format!("{SECRETS}?watch=1&labelSelector={}", team.namespace);
    let (watch, mut named) = (client.watch(&target).await?, follow(&client, &team.secrets()).await?);

    config["tenants"] = json!([team.entry(json!({"namespaces": [team.namespace]}))]);
    reconfigure(&proxy, &config).await?;
    expect_end(watch, None).await?;
    assert_eq!(client.watch(&target).await?.header("x-tenantmux-scope"), Some("merged"));
    cluster.create(&team.secrets(), &json!({"metadata": {"name": "key"}})).await?;
    assert_eq!(named.change().await?.name(), "key");
    Ok(())
}

#[tokio::test]
async fn bad_file_keeps_the_old_config_and_says_why() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (wide, _) = wide_and_plain(cluster).await?;
    let good = narrowing(&wide, &wide);
    let proxy = crate::proxy().config(&good).start(cluster).await?;
    let (client, file) = (wide.client(&proxy), proxy.dir().join("config.yaml"));
    let mut watch = follow(&client, CONFIG_MAPS).await?;

    let without_narrowing = &good[..good.find("    namespaces").unwrap_or_default()];
    let misspelt = good.replace("namespaces", "namespace");
    for (content, cause) in [
        (Some(without_narrowing), "without its last lines"),
        (Some(without_narrowing.trim_end()), "last line is unfinished"),
        (Some(&misspelt), "did you mean"),
        (Some(""), "empty"),
        (None, "No such file"),
    ] {
        let change = || Ok(content.map_or_else(|| fs::remove_file(&file), |content| fs::write(&file, content))?);
        reloading(&proxy, "config", "failed", change).await?;
        assert!(proxy.logs().lines().any(|line| line.contains("cannot reload") && line.contains(cause)), "{cause}");
        assert_eq!(metric(&proxy, "config_valid", &[]).await?, 0);
        assert_eq!(namespaces_seen(&client).await?, [&*wide.namespace], "{cause}");
    }
    reloading(&proxy, "config", "ok", || proxy.write_config(&good)).await?;
    assert_eq!(metric(&proxy, "config_valid", &[]).await?, 1);
    wide.expect_delivery(cluster, &mut watch).await
}

#[tokio::test]
async fn sighup_takes_a_file_that_polling_took_for_half_written() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (wide, _) = wide_and_plain(cluster).await?;
    let narrowed = narrowing(&wide, &wide);
    let proxy = crate::proxy().config(&narrowed).start(cluster).await?;
    let client = wide.client(&proxy);
    let mut watch = follow(&client, CONFIG_MAPS).await?;

    let shortened = &narrowed[..narrowed.find("    namespaces").unwrap_or_default()];
    reloading(&proxy, "config", "failed", || Ok(fs::write(proxy.dir().join("config.yaml"), shortened)?)).await?;
    proxy.signal(Signal::Hup)?;
    expect_changes(&mut watch, &["ADDED first"]).await?;
    assert_eq!(in_busy_cluster(cluster, namespaces_seen(&client)).await?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn no_reload_turns_enforcement_off_or_empties_the_rbac_index() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (team, other) = Team::pair(cluster).await?;
    let proxy = crate::proxy().config("{}").start(cluster).await?;
    let client = team.client(&proxy);
    let watch = follow(&client, CONFIG_MAPS).await?;

    let forward = json!({"cache": "forward"});
    for config in [
        json!({"resources": {"*": forward, "rolebindings.rbac.authorization.k8s.io": forward}}),
        json!({"cache": {"maxTypes": 1, "maxBytes": 1, "idleTimeout": "1s", "historyBytes": 1}}),
        json!({"tenants": [team.entry(json!({"namespaces": [team.namespace, other.namespace], "unreadable": "empty"}))]}),
        json!({}),
    ] {
        reconfigure(&proxy, &config).await?;
        assert_eq!(in_busy_cluster(cluster, namespaces_seen(&client)).await?, [&*team.namespace], "{config}");
        assert_eq!(client.get(&other.config_maps()).send().await?.status, 403, "{config}");
        assert_eq!(proxy.endpoint().anonymous().get(CONFIG_MAPS).send().await?.status, 401, "{config}");
        assert!(feed(&proxy, "rolebindings.rbac.authorization.k8s.io").await?.is_some(), "{config}");
    }
    expect_end(watch, Some(410)).await?;
    await_endings(&proxy, "feed_stopped", 1).await?;

    // The index is still fed.
    let watch = follow(&client, &team.config_maps()).await?;
    cluster.revoke(&team.grant).await?;
    watch.finish().await?;
    await_endings(&proxy, "scope_changed", 1).await
}
