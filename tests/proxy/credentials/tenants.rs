//! Tenants' unusual client certificates, at the API server and at the proxy.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair};
use testbed::{ControlPlane, Proxy, eventually};

use crate::tenants::support::{await_metric, who_am_i};

const UID: [u64; 8] = [1, 3, 6, 1, 4, 1, 57683, 2];

async fn proxy(cluster: &ControlPlane) -> Result<Proxy> {
    crate::proxy().flags([format!("--client-ca={}", cluster.ca_file().display())]).start(cluster).await
}

#[tokio::test]
async fn a_certificates_uid_is_read_as_the_api_server_reads_it() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (proxy, key) = (proxy(cluster).await?, KeyPair::generate()?);
    let named: fn(&mut CertificateParams) = |it| it.distinguished_name.push(DnType::from_oid(&UID), "id-7");
    let empty: fn(&mut CertificateParams) = |it| it.distinguished_name.push(DnType::from_oid(&UID), "");

    for server in [cluster.endpoint(), proxy.endpoint()] {
        let ann = server.anonymous().with_certificate(&cluster.ca().odd_client("ann", &key, named)?);
        let user = who_am_i(&ann).await?;
        assert_eq!((user["username"].as_str(), user["uid"].as_str()), (Some("ann"), Some("id-7")));

        let nobody = server.anonymous().with_certificate(&cluster.ca().odd_client("ann", &key, empty)?);
        assert_eq!(nobody.get("/version").send().await?.status, 401, "it is not anonymous either");
        assert_eq!(who_am_i(&nobody.with_token(cluster.admin_token())).await?["username"], "admin");
    }
    Ok(())
}

#[tokio::test]
async fn a_refused_handshake_is_counted_and_logged_with_its_cure_at_a_bounded_rate() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (proxy, ca, key) = (proxy(cluster).await?, cluster.ca(), KeyPair::generate()?);
    let marked_ca = ca.odd_client("ann", &key, |it| it.is_ca = IsCa::Ca(BasicConstraints::Unconstrained))?;
    let expired =
        ca.odd_client("ann", &key, |it| it.not_after = (SystemTime::now() - Duration::from_secs(60)).into())?;
    let began = Instant::now();

    for (certificate, directly, cure) in [
        (&ca.version_1("ann")?, "ann", "Issue it again as version 3"),
        (&marked_ca, "ann", "basicConstraints=CA:FALSE"),
        (&expired, "admin", "has expired"),
    ] {
        let direct = cluster.admin().with_certificate(certificate);
        assert_eq!(who_am_i(&direct).await?["username"], directly, "the docs list this as a difference");
        assert!(
            proxy.client(cluster.admin_token()).with_certificate(certificate).get("/version").send().await.is_err()
        );
        eventually(cure, || async {
            let is_it = |line: &str| line.contains("WARN") && line.contains(cure) && line.contains("127.0.0.1");
            ensure!(proxy.logs().lines().any(is_it));
            Ok(())
        })
        .await?;
    }

    let alone = cluster.endpoint().anonymous().with_certificate(&expired);
    assert_eq!(alone.get("/version").send().await?.status, 401, "the docs list this as a difference");
    for _ in 0..97 {
        assert!(proxy.endpoint().anonymous().with_certificate(&expired).get("/version").send().await.is_err());
    }
    await_metric(&proxy, "refusals_total", &[("reason", "handshake")], 100..=100).await?;
    let lines = proxy.logs().matches("TLS handshake failed").count() as u64;
    assert!(lines <= 11 + began.elapsed().as_secs(), "{lines} lines");
    Ok(())
}
