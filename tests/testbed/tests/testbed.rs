//! The testbed's own promises, which every other test leans on.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testbed::{ControlPlane, Next, Relay, Rule, eventually};

#[tokio::test]
async fn fixtures_and_faults_have_their_effect() -> Result<()> {
    let cluster = ControlPlane::builder().audit_log().user("secret", "ann", "7", &["a", "b"]).start().await?;
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let certified = cluster.endpoint().anonymous().with_certificate(&cluster.ca().client("ann", &["a", "b"])?);
    for client in [cluster.client("secret").http1(), certified] {
        let me = client.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", &review).json().await?;
        assert_eq!(me["status"]["userInfo"]["groups"], json!(["a", "b", "system:authenticated"]));
    }

    let namespace = cluster.namespace("team").await?;
    let account = cluster.service_account(&namespace, "reader").await?;
    cluster.simple_crd("example.com", "Widget", true).await?;
    let grant = cluster.grant(&account, Some(&namespace), &[Rule::read(&["widgets.example.com"])]).await?;
    let widgets = format!("/apis/example.com/v1/namespaces/{namespace}/widgets");
    let relay = Relay::start(cluster.address()).await?;
    let client = cluster.endpoint().via(relay.address()).client(&account.token);

    assert_eq!(client.watch(&format!("{widgets}?watch=1&timeoutSeconds=1")).await?.finish().await?.1, Next::Eof);
    let mut watch = client.watch(&format!("{widgets}?watch=1&resourceVersion=0")).await?;
    assert!(cluster.open_watches("widgets").await? >= 1);
    relay.stall();
    let widget = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "one"}});
    cluster.create(&widgets, &widget).await?;
    assert_eq!(watch.next(Duration::from_millis(200)).await?, Next::Silent);
    relay.resume();
    assert_eq!(watch.change().await?.name(), "one");
    relay.cut();
    assert!(matches!(watch.finish().await?.1, Next::Cut(_)));

    cluster.revoke(&grant).await?;
    assert_eq!(cluster.client(&account.token).get(&widgets).send().await?.status, 403);
    assert!(cluster.audit_events(&account.user_name())?.iter().any(|event| event["verb"] == "watch"));

    cluster.freeze_etcd()?;
    assert!(tokio::time::timeout(Duration::from_millis(300), cluster.namespace("frozen")).await.is_err());
    cluster.thaw_etcd()?;
    cluster.stop_api_server().await?;
    cluster.start_api_server().await?;
    let listed = cluster.kubectl(&cluster.admin_kubeconfig()).args(["get", "namespace", &namespace]).run().await?;
    assert!(listed.contains("Active"), "{listed}");
    Ok(())
}

#[tokio::test]
async fn nothing_outlives_a_killed_owner() -> Result<()> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_testbed"));
    let mut owner = command.arg("serve").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let line = BufReader::new(owner.stdout.take().context("no pipe")?).lines().next().context("no description")??;
    let description: Value = serde_json::from_str(&line)?;
    let address = description["server"].as_str().context("no server")?.trim_start_matches("https://");
    let dir = Path::new(description["dir"].as_str().context("no dir")?);
    assert!(dir.exists() && TcpStream::connect(address).is_ok());

    owner.kill()?;
    owner.wait()?;
    eventually("the control plane to go", || async {
        ensure!(!dir.exists() && TcpStream::connect(address).is_err());
        Ok(())
    })
    .await
}
