//! Client certificates.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use testbed::{Authority, ControlPlane, Subject, scratch_dir};

use super::support::{CONFIG_MAPS, Team, await_endings, expect_end, follow, namespaces_seen, reloading, who_am_i};

#[tokio::test]
async fn certificate_of_the_configured_ca_names_its_holder_until_it_expires_or_the_ca_is_replaced() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let group = &*team.namespace;
    cluster.grant(Subject::Group(group.to_owned()), Some(&team.namespace), &[Team::rule()]).await?;
    let (first_ca, second_ca, dir) = (Authority::new("first")?, Authority::new("second")?, scratch_dir("clients")?);
    let (ca_file, draft) = (dir.path().join("ca.crt"), dir.path().join("draft"));
    std::fs::write(&ca_file, first_ca.pem())?;
    let proxy = crate::proxy().config("authentication: {reviewInterval: 1s}\n");
    let proxy = proxy.flags([format!("--client-ca={}", ca_file.display())]).start(cluster).await?;
    let holder = |certificate| proxy.endpoint().anonymous().with_certificate(&certificate);

    let (ann, bob) = (holder(first_ca.client("ann", &[group])?), holder(second_ca.client("bob", &[group])?));
    assert_eq!(who_am_i(&ann).await?, json!({"username": "ann", "groups": [group, "system:authenticated"]}));
    assert_eq!(namespaces_seen(&ann).await?, [group]);
    assert_eq!(namespaces_seen(&team.client(&proxy)).await?, [group], "tokens still work");
    assert_eq!(proxy.endpoint().anonymous().get(CONFIG_MAPS).send().await?.status, 401);
    assert!(bob.get(CONFIG_MAPS).send().await.is_err(), "another CA's certificate fails the handshake");

    let lasting = follow(&ann, CONFIG_MAPS).await?;
    let brief = holder(first_ca.client_valid_for("cat", &[group], Duration::from_secs(6))?);
    expect_end(follow(&brief, CONFIG_MAPS).await?, None).await?;
    await_endings(&proxy, "credential_expired", 1).await?;
    assert_eq!(brief.get(CONFIG_MAPS).send().await?.status, 401, "its connection outlives the certificate");

    std::fs::write(&draft, second_ca.pem())?;
    reloading(&proxy, "tls", "ok", || Ok(std::fs::rename(&draft, &ca_file)?)).await?;
    assert_eq!(namespaces_seen(&bob.on_new_connection()).await?, [group]);
    expect_end(lasting, None).await?;
    assert_eq!(ann.get(CONFIG_MAPS).send().await?.status, 401);
    Ok(())
}

#[tokio::test]
async fn certificate_counts_for_nothing_without_a_client_ca() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let proxy = crate::proxy().start(cluster).await?;
    let admin = proxy.endpoint().anonymous().with_certificate(&cluster.ca().client("root", &["system:masters"])?);
    assert_eq!(admin.get(CONFIG_MAPS).send().await?.status, 401);
    Ok(())
}
