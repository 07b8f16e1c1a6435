//! An etcd whose watches stall, one that freezes, and one that is restored from a backup.

use std::{fs, path::Path, process::Command};

use anyhow::{Result, ensure};
use tempfile::TempDir;
use testbed::{ControlPlane, Port, Process, Proxy, Reply, Signal, Variant, eventually, scratch_dir};

use super::etcd_watches::EtcdWatches;
use crate::tenants::support::{
    CONFIG_MAPS, Team, await_metric, expect_end, expect_retry, follow, in_busy_cluster, listed, move_revision, resume,
};

/// An etcd whose data the test can replace, which the control plane's own does not allow.
struct Etcd {
    process: Process,
    command: Command,
    ports: [Port; 2],
    dir: TempDir,
}

impl Etcd {
    async fn start() -> Result<Self> {
        let (ports, dir) = ([Port::reserve()?, Port::reserve()?], scratch_dir("etcd")?);
        let (client, peer) = (ports[0].address(), ports[1].address());
        let mut command = Command::new(Variant::Current.bin_dir().await?.join("etcd"));
        command.current_dir(dir.path()).args([
            "--data-dir=data".to_owned(),
            format!("--listen-client-urls=http://{client}"),
            format!("--advertise-client-urls=http://{client}"),
            format!("--listen-peer-urls=http://{peer}"),
            format!("--initial-advertise-peer-urls=http://{peer}"),
            format!("--initial-cluster=default=http://{peer}"),
        ]);
        let etcd = Self { process: Process::spawn(&mut command, &dir.path().join("log"))?, command, ports, dir };
        etcd.wait_ready().await?;
        Ok(etcd)
    }

    async fn wait_ready(&self) -> Result<()> {
        let address = self.ports[0].address();
        self.process.wait_ready(|| async { Reply::from_plain_http(address, "/health").await?.ok().map(drop) }).await
    }

    /// Only while it is frozen.
    fn back_up(&self) -> Result<()> {
        copy_tree(&self.dir.path().join("data"), &self.dir.path().join("backup"))
    }

    async fn restore(&mut self) -> Result<()> {
        let path = |name| self.dir.path().join(name);
        self.process.kill();
        fs::remove_dir_all(path("data"))?;
        fs::rename(path("backup"), path("data"))?;
        self.process = Process::spawn(&mut self.command, &path("log"))?;
        self.wait_ready().await
    }
}

fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            copy_tree(&entry.path(), &to.join(entry.file_name()))?;
        } else {
            fs::copy(entry.path(), to.join(entry.file_name()))?;
        }
    }
    Ok(())
}

/// The scenarios take turns, since a control plane is dear.
#[tokio::test]
async fn frozen_or_restored_etcd_never_leaves_a_client_with_stale_data() -> Result<()> {
    let mut etcd = Etcd::start().await?;
    let servers = format!("--etcd-servers=http://{}", etcd.ports[0].address());
    let watches = EtcdWatches::before(etcd.ports[0].address()).await?;
    let detour = format!("--etcd-servers-overrides=rbac.authorization.k8s.io/rolebindings#http://{}", watches.address);
    let cluster = ControlPlane::builder().flag(servers).flag(detour).start().await?;
    let (team, other) = Team::pair(&cluster).await?;
    let proxy = crate::proxy().config("authorization: {stalenessBound: 6s}\n").start(&cluster).await?;

    stalled_watch_cache_counts_as_stale(&watches, &cluster, &proxy).await?;
    freeze_stops_reads_and_keeps_watches(&etcd, &cluster, &proxy, &team).await?;
    restore_ends_every_watch(&mut etcd, &cluster, &proxy, (&team, &other)).await
}

/// The server still answers consistent lists, from etcd, and ends its watches on time.
async fn stalled_watch_cache_counts_as_stale(
    watches: &EtcdWatches,
    cluster: &ControlPlane,
    proxy: &Proxy,
) -> Result<()> {
    let leaver = Team::onboard(cluster).await?;
    let client = leaver.client(proxy);
    let from_memory = format!("{CONFIG_MAPS}?resourceVersion=0");
    eventually("its grant", || client.get(&from_memory).json()).await?;
    let watch = follow(&client, CONFIG_MAPS).await?;

    watches.are_held.send_replace(true);
    cluster.admin().delete(&leaver.grant.binding_path).json().await?;
    await_metric(proxy, "rbac_staleness_seconds", &[], 7..).await?;
    expect_retry(&client.get(&from_memory).send().await?, 503, "RBAC")?;
    cluster.config_map(&leaver.namespace, "too-late").await?;

    watches.are_held.send_replace(false);
    expect_end(watch, Some(410)).await?;
    await_metric(proxy, "rbac_holding", &[], ..1).await
}

async fn freeze_stops_reads_and_keeps_watches(
    etcd: &Etcd,
    cluster: &ControlPlane,
    proxy: &Proxy,
    team: &Team,
) -> Result<()> {
    let client = team.client(proxy);
    let mut watch = follow(&client, CONFIG_MAPS).await?;

    etcd.process.signal(Signal::Stop)?;
    await_metric(proxy, "rbac_holding", &[], 1..).await?;
    await_metric(proxy, "rbac_staleness_seconds", &[], 7..).await?;
    for query in ["", "resourceVersion=0", "watch=1"] {
        expect_retry(&client.get(&format!("{CONFIG_MAPS}?{query}")).send().await?, 503, "RBAC")?;
    }
    assert_eq!(proxy.admin("/readyz").await?.status, 200);

    etcd.back_up()?;
    etcd.process.signal(Signal::Cont)?;
    await_metric(proxy, "rbac_holding", &[], ..1).await?;
    team.expect_delivery(cluster, &mut watch).await
}

async fn restore_ends_every_watch(
    etcd: &mut Etcd,
    cluster: &ControlPlane,
    proxy: &Proxy,
    (team, other): (&Team, &Team),
) -> Result<()> {
    // All of this is newer than the backup. A starting API server writes too, but far less.
    cluster.grant(&team.account, Some(&other.namespace), &[Team::rule()]).await?;
    let mut lost_revision = 0;
    for _ in 0..150 {
        lost_revision = move_revision(cluster).await?;
    }
    let client = team.client(proxy);
    let (mut merged, named) = (follow(&client, CONFIG_MAPS).await?, follow(&client, &other.config_maps()).await?);
    team.expect_delivery(cluster, &mut merged).await?;
    let untouched = follow(&other.client(proxy), CONFIG_MAPS).await?;

    cluster.kill_api_server()?;
    etcd.restore().await?;
    cluster.start_api_server().await?;
    for watch in [merged, named, untouched] {
        expect_end(watch, Some(410)).await?;
    }
    await_metric(proxy, "rbac_holding", &[], ..1).await?;
    // Until the feed of ConfigMaps is back beside RBAC's four, new watches may get 503.
    await_metric(proxy, "upstream_watches", &[], 5..).await?;

    // A client that was away holds a revision from the lost future. Waiting for it would skip every event until then.
    for collection in [CONFIG_MAPS, &team.config_maps()] {
        expect_end(resume(&client, collection, lost_revision).await?, Some(410)).await?;
    }

    let restored_view = eventually("the restored view", || async {
        let list = client.get(&format!("{CONFIG_MAPS}?resourceVersion=0")).json().await?;
        ensure!(listed(&list, "namespace") == [&*team.namespace] && listed(&list, "name") == ["first"], "{list}");
        Ok(())
    });
    in_busy_cluster(cluster, restored_view).await?;
    team.expect_delivery(cluster, &mut follow(&client, CONFIG_MAPS).await?).await
}
