//! The view `claimed` of PersistentVolumes.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{ControlPlane, PROTOBUF, Rule};

use super::{VIEW, listed};
use crate::scene::{TABLE, expect_status, names, revision};
use crate::shares::support::{LONG_WINDOW, expect_changes};
use crate::tenants::{
    support::Team,
    webhook::{self, Verdict},
};

const VOLUMES: &str = "/api/v1/persistentvolumes";

/// A volume that is named after the namespace of its claim.
async fn bind_volume(cluster: &ControlPlane, namespace: &str) -> Result<Value> {
    let spec = json!({
        "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/x"},
        "claimRef": {"namespace": namespace, "name": "data"},
    });
    cluster.create(VOLUMES, &json!({"metadata": {"name": namespace}, "spec": spec})).await?;
    set_phase(cluster, namespace, "Bound").await
}

async fn set_phase(cluster: &ControlPlane, name: &str, phase: &str) -> Result<Value> {
    cluster.admin().patch(&format!("{VOLUMES}/{name}/status"), &json!({"status": {"phase": phase}})).json().await
}

fn list_claims() -> [Rule; 1] {
    [Rule::new(&["list"], &["persistentvolumeclaims"])]
}

fn claimed() -> [Rule; 1] {
    [Rule::new(&[VIEW], &["persistentvolumes"]).names(&["claimed"])]
}

#[tokio::test]
async fn it_follows_each_volumes_claim_and_the_right_to_list_claims() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (team, other) = Team::pair(cluster).await?;
    let (own, lent, foreign) = (&team.namespace, &other.namespace, &cluster.namespace("stranger").await?);
    for namespace in [own, lent, foreign] {
        bind_volume(cluster, namespace).await?;
    }
    cluster.grant(&team.account, None, &claimed()).await?;
    let config =
        json!({"tenants": [team.entry(json!({"namespaces": [own, lent]}))], "authorization": {"stalenessBound": "2m"}});
    let proxy = crate::proxy().config(&config.to_string()).start(cluster).await?;
    let client = team.client(&proxy);
    let mut watches = Vec::new();
    for accept in ["application/json", PROTOBUF] {
        let list = client.get(VOLUMES).accept(accept).send().await?.ok()?.decoded()?;
        assert_eq!(names(&list), [""; 0]);
        let target = format!("{VOLUMES}?watch=1&resourceVersion={}", revision(&list)?);
        watches.push(client.get(&target).accept(accept).watch().await?);
    }
    let mut expect = async |change: &str, name: &str| {
        for watch in &mut watches {
            let events = expect_changes(watch, &[&format!("{change} {name}")]).await?;
            assert!(!format!("{events:?}").contains("Released"), "{events:?}");
        }
        anyhow::Ok(())
    };

    // The entry's `namespaces` keep out what a stranger offers.
    cluster.grant(&team.account, Some(foreign), &list_claims()).await?;
    cluster.grant(&team.account, Some(own), &list_claims()).await?;
    expect("ADDED", own).await?;
    let loan = cluster.grant(&team.account, Some(lent), &list_claims()).await?;
    expect("ADDED", lent).await?;
    cluster.revoke(&loan).await?;
    expect("LOST", lent).await?;
    for accept in ["application/json", PROTOBUF, TABLE] {
        assert_eq!(names(&client.get(VOLUMES).accept(accept).send().await?.decoded()?), [&**own]);
        for (name, code) in [(own, 200), (lent, 403), (foreign, 403)] {
            assert_eq!(client.get(&format!("{VOLUMES}/{name}")).accept(accept).send().await?.status, code);
        }
    }
    set_phase(cluster, own, "Released").await?;
    expect("DELETED", own).await?;
    set_phase(cluster, own, "Bound").await?;
    expect("ADDED", own).await?;

    // The fields that the proxy reads are no more selectable than on the server.
    for field in ["status.phase", "spec.claimRef.namespace", ""] {
        expect_status(&client.get(&format!("{VOLUMES}?fieldSelector={field}%3DBound")).send().await?, 400)?;
    }
    Ok(())
}

#[tokio::test]
async fn confirm_asks_about_the_view_and_about_each_namespaces_claims() -> Result<()> {
    let cluster = webhook::cluster().await?;
    let (team, denied) = Team::pair(cluster).await?;
    for viewer in [&team, &denied] {
        bind_volume(cluster, &viewer.namespace).await?;
        cluster.grant(&viewer.account, None, &claimed()).await?;
        for namespace in [&team.namespace, &denied.namespace] {
            cluster.grant(&viewer.account, Some(namespace), &list_claims()).await?;
        }
    }
    webhook::decide(&team.account, &denied.namespace, Verdict::Deny);
    webhook::decide(&denied.account, "", Verdict::Deny);
    let config = LONG_WINDOW.replace('}', ", confirm: true}");
    let proxy = crate::proxy().config(&config).start(cluster).await?;

    assert_eq!(listed(&team.client(&proxy), VOLUMES).await?, [&*team.namespace]);
    let volume = format!("{VOLUMES}/{}", denied.namespace);
    for (viewer, target) in [(&team, &*volume), (&denied, &volume), (&denied, VOLUMES)] {
        expect_status(&viewer.client(&proxy).get(target).send().await?, 403)?;
    }
    Ok(())
}
