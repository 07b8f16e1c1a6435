//! Starting up: what stops it, where its kubeconfig comes from, and when it is ready.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testbed::{Authority, ControlPlane, Credential, PATIENCE, Port, Process, Reply, eventually, scratch_dir};

use crate::scene::{CONFIG_MAPS, Interceptor, Scene, Verdict, expect_status, names};

const GOOD: [(&str, &str); 5] = [
    ("--kubeconfig", "good.kubeconfig"),
    ("--tls-cert", "tls.crt"),
    ("--tls-key", "tls.key"),
    ("--listen", "127.0.0.1:0"),
    ("--admin-listen", "127.0.0.1:0"),
];

async fn write_good_files(dir: &Path, cluster: &ControlPlane) -> Result<()> {
    let (serving, token) = (cluster.ca().server()?, cluster.token("tenantmux", "tenantmux").await?);
    fs::write(dir.join("tls.crt"), serving.cert)?;
    fs::write(dir.join("tls.key"), serving.key)?;
    cluster.endpoint().write_kubeconfig(&dir.join("good.kubeconfig"), Credential::Token(&token), None)
}

/// `tenantmux serve` with good flags but for `flag`, which an empty value leaves out. It sees no environment.
fn serve(dir: &Path, flag: &str, value: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tenantmux"));
    command.current_dir(dir).env_clear().env("HOME", dir).arg("serve");
    let flags = GOOD.into_iter().filter(|(name, _)| *name != flag).chain([(flag, value)]);
    command.args(flags.filter(|(_, value)| !value.is_empty()).map(|(name, value)| format!("{name}={value}")));
    command
}

async fn expect_failure(dir: &Path, flag: &str, value: &str, causes: &[&str]) -> Result<()> {
    let log = dir.join(testbed::unique("log"));
    let status = Process::spawn(&mut serve(dir, flag, value), &log)?.wait(PATIENCE).await;
    let (status, printed) = (status.with_context(|| format!("{flag} {value}"))?, fs::read_to_string(log)?);
    ensure!(matches!(status.code(), Some(1 | 2)), "{flag} {value} ended with {status}: {printed}");
    let last_words = printed.lines().filter(|line| !line.contains(" WARN ")).collect::<Vec<_>>().join("\n");
    ensure!(causes.iter().all(|cause| last_words.contains(cause)), "{flag} {value} must name {causes:?}: {printed}");
    Ok(())
}

#[tokio::test]
async fn a_bad_flag_or_file_stops_start_up_and_is_named() -> Result<()> {
    let (cluster, dir) = (ControlPlane::shared().await?, scratch_dir("startup")?);
    let dir = dir.path();
    write_good_files(dir, cluster).await?;
    fs::write(dir.join("junk"), "junk: [")?;
    fs::write(dir.join("other.key"), cluster.ca().server()?.key)?;
    fs::write(dir.join("typo.yaml"), "tennants: []")?;
    let taken = std::net::TcpListener::bind("127.0.0.1:0")?;
    let taken = taken.local_addr()?.to_string();

    let cases: &[(&str, &str, &[&str])] = &[
        ("--unheard-of", "1", &["--unheard-of"]),
        ("--tls-cert", "", &["--tls-cert"]),
        ("--listen", "nowhere", &["--listen", "nowhere"]),
        ("--listen", &taken, &["--listen", "in use"]),
        ("--admin-listen", &taken, &["--admin-listen", "in use"]),
        ("--drain-period", "soon", &["--drain-period"]),
        ("--handshake-timeout", "0s", &["--handshake-timeout"]),
        ("--max-connections", "0", &["--max-connections"]),
        ("--log-level", "loud", &["--log-level"]),
        ("--tls-cert", "absent", &["--tls-cert absent", "No such file"]),
        ("--tls-cert", "junk", &["--tls-cert junk", "no PEM certificate"]),
        ("--tls-key", "absent", &["--tls-key absent", "No such file"]),
        ("--tls-key", "tls.crt", &["--tls-key tls.crt", "private key"]),
        ("--tls-key", "other.key", &["other.key does not go with"]),
        ("--client-ca", "junk", &["--client-ca junk"]),
        ("--config", "absent", &["absent", "No such file"]),
        ("--config", "junk", &["junk"]),
        ("--config", "typo.yaml", &["typo.yaml", "tennants"]),
        ("--audit-log", "absent/audit.log", &["absent/audit.log", "No such file"]),
        ("--kubeconfig", "absent", &["kubeconfig absent", "No such file"]),
        ("--kubeconfig", "junk", &["kubeconfig junk"]),
        ("--kubeconfig", "", &["default kubeconfig"]),
    ];
    for (flag, value, causes) in cases {
        expect_failure(dir, flag, value, causes).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_kubeconfig_that_cannot_work_stops_start_up_and_says_why() -> Result<()> {
    let (scene, dir) = (Scene::new().await?, scratch_dir("startup")?);
    let dir = dir.path();
    write_good_files(dir, scene.cluster).await?;
    fs::write(dir.join("other.crt"), Authority::new("other")?.pem())?;
    fs::write(dir.join("empty"), "")?;
    let good: Value = serde_json::from_slice(&fs::read(dir.join("good.kubeconfig"))?)?;
    let (user, cluster) = ("/users/0/user", "/clusters/0/cluster");
    let (url, plain) = (scene.cluster.endpoint().url(), format!("http://{}", scene.cluster.address()));

    let cases = [
        ("/current-context", json!("missing"), "missing"),
        ("/contexts/0/context/cluster", json!("missing"), "missing"),
        (user, json!({"token": "t", "as": "admin"}), "impersonates"),
        (user, json!({"tokenFile": "absent"}), "absent"),
        (user, json!({"tokenFile": "empty"}), "is empty"),
        (user, json!({"token": "junk"}), "credential"),
        (user, json!({"token": scene.alice.token}), "cannot list"),
        (cluster, json!({"server": plain}), "not an https URL"),
        (cluster, json!({"server": url, "certificate-authority": "absent"}), "absent"),
        (cluster, json!({"server": url, "certificate-authority": "other.crt"}), "certificate"),
    ];
    let attempts = cases.into_iter().enumerate().map(async |(number, (pointer, value, cause))| {
        let (mut kubeconfig, name) = (good.clone(), format!("{number}.kubeconfig"));
        *kubeconfig.pointer_mut(pointer).context("no such member")? = value;
        fs::write(dir.join(&name), kubeconfig.to_string())?;
        expect_failure(dir, "--kubeconfig", &name, &["kubeconfig", cause]).await
    });
    let outcomes = futures_util::future::join_all(attempts).await;
    let failures: Vec<_> = outcomes.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

#[tokio::test]
async fn without_the_flag_it_uses_the_default_kubeconfig() -> Result<()> {
    let (cluster, dir) = (ControlPlane::shared().await?, scratch_dir("startup")?);
    let dir = dir.path();
    write_good_files(dir, cluster).await?;

    for from_environment in [true, false] {
        let port = Port::reserve()?;
        let mut command = Command::new(env!("CARGO_BIN_EXE_tenantmux"));
        command.current_dir(dir).env_clear().env("HOME", dir).arg("serve");
        command.args(GOOD[1..4].iter().flat_map(|(name, value)| [name, value]));
        if from_environment {
            command.env("KUBECONFIG", dir.join("good.kubeconfig"));
        } else {
            fs::create_dir(dir.join(".kube"))?;
            fs::rename(dir.join("good.kubeconfig"), dir.join(".kube/config"))?;
        }
        let process = Process::spawn(command.arg(format!("--admin-listen={}", port.address())), &dir.join("log"))?;
        process
            .wait_ready(|| async { Reply::from_plain_http(port.address(), "/readyz").await?.ok().map(drop) })
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn it_is_live_but_neither_ready_nor_serving_until_rbac_has_loaded() -> Result<()> {
    let scene = Scene::new().await?;
    let available = Arc::new(AtomicBool::new(false));
    let loaded = available.clone();
    let upstream = Interceptor::start(scene.cluster, move |target, _| {
        if target.contains("/rolebindings") && !loaded.load(SeqCst) {
            Verdict::failure(503, "ServiceUnavailable")
        } else {
            Verdict::Pass
        }
    })
    .await?;
    let proxy = upstream.proxy().spawn(scene.cluster).await?;
    eventually("liveness", || async { proxy.admin("/livez").await?.ok() }).await?;
    let alice = proxy.client(&scene.alice.token);

    for query in ["resourceVersion=0", "watch=1"] {
        expect_status(&alice.get(&format!("{CONFIG_MAPS}?{query}")).send().await?, 503)?;
    }
    assert_eq!(proxy.admin("/readyz").await?.status, 503);
    available.store(true, SeqCst);
    proxy.wait_ready().await?;
    assert_eq!(names(&alice.get(CONFIG_MAPS).json().await?), ["of-a"]);
    Ok(())
}
