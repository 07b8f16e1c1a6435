//! One run of a kubeconfig's `exec` plugin.
//!
//! kube-client can run one too, but with no time limit, and it keeps a certificate or a refused token for ever.

use std::{
    io::Read,
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, anyhow, ensure};
use http::HeaderValue;
use kube_client::config::ExecConfig;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::Deserialize;
use serde_json::json;
use tokio::{task::spawn_blocking, time::timeout};

use crate::{
    kubeconfig::checked_token,
    pki::{KeyPair, Pem},
};

const TIME_LIMIT: Duration = Duration::from_secs(30);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;

/// Held during a run. It outlasts a reload, since plugins keep files that two runs would both write.
pub(super) type Turns = Arc<tokio::sync::Mutex<()>>;

pub(super) struct Exec {
    program: String,
    config: ExecConfig,
    turns: Turns,
}

/// At least one of a token and a certificate.
pub(super) struct Credential {
    pub authorization: Option<HeaderValue>,
    pub certificate: Option<KeyPair>,
    pub expires: Option<SystemTime>,
}

#[derive(Deserialize)]
struct Output {
    status: Option<Status>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

impl Exec {
    pub fn new(config: ExecConfig, turns: Turns) -> anyhow::Result<Self> {
        let program = config.command.clone().context("its exec plugin has no command")?;
        Ok(Self { program, config, turns })
    }

    /// No error holds the plugin's arguments or output, either of which may be secret.
    pub async fn run(&self) -> anyhow::Result<Credential> {
        let _turn = self.turns.lock().await;
        let late = |_| anyhow!("it did not finish within {} s", TIME_LIMIT.as_secs());
        let output = timeout(TIME_LIMIT, self.output()).await.map_err(late).flatten();
        output.and_then(|output| parse(&output)).with_context(|| format!("the exec plugin {} failed", self.program))
    }

    async fn output(&self) -> anyhow::Result<Vec<u8>> {
        let mut command = self.command();
        let spawned = spawn_blocking(move || command.spawn()).await?;
        let child = spawned.with_context(|| match &self.config.install_hint {
            Some(hint) => format!("it cannot be started ({})", hint.trim()),
            None => "it cannot be started".to_owned(),
        })?;
        let mut unfinished = Group(Some(Pid::from_child(&child)));
        let output = spawn_blocking(move || finish(child)).await;
        unfinished.0 = None;
        output?
    }

    fn command(&self) -> Command {
        let mut spec = json!({"interactive": false});
        if let Some(cluster) = &self.config.cluster {
            spec["cluster"] = json!(cluster);
        }
        let info = json!({"apiVersion": self.config.api_version, "kind": "ExecCredential", "spec": spec});
        let variables = self.config.env.iter().flatten();
        let variables = variables.filter_map(|it| Some((it.get("name")?, it.get("value").map_or("", String::as_str))));
        let mut command = Command::new(&self.program);
        command.args(self.config.args.iter().flatten()).envs(variables).env("KUBERNETES_EXEC_INFO", info.to_string());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).process_group(0);
        command
    }
}

/// Kills a plugin that is given up on, and with it whatever a script has started.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

fn finish(mut child: Child) -> anyhow::Result<Vec<u8>> {
    let mut output = Vec::new();
    let read = child.stdout.take().map(|stdout| stdout.take(MAX_OUTPUT_BYTES).read_to_end(&mut output));
    let status = child.wait()?;
    read.transpose()?;
    ensure!((output.len() as u64) < MAX_OUTPUT_BYTES, "it printed more than 1 MiB");
    ensure!(status.success(), "it ended with {status}");
    Ok(output)
}

fn parse(output: &[u8]) -> anyhow::Result<Credential> {
    // client-go takes YAML as well as JSON.
    let output = serde_saphyr::from_slice::<Output>(output).ok().and_then(|output| output.status);
    let status = output.context("it did not print an ExecCredential with a status")?;
    let [token, certificate, key, expiry] =
        [status.token, status.client_certificate_data, status.client_key_data, status.expiration_timestamp]
            .map(|field| field.filter(|text| !text.is_empty()));
    ensure!(certificate.is_some() == key.is_some(), "it gave only one of a certificate and its key");
    ensure!(token.is_some() || key.is_some(), "it gave neither a token nor a certificate");

    let authorization = token.map(|token| {
        let mut header = HeaderValue::try_from(format!("Bearer {}", checked_token(&token, "its token")?))?;
        header.set_sensitive(true);
        anyhow::Ok(header)
    });
    let certificate = certificate.zip(key).map(|(certificate, key)| {
        KeyPair::new(&Pem::new("its certificate", certificate.as_bytes()), &Pem::new("its key", key.as_bytes()))
    });
    let (authorization, certificate) = (authorization.transpose()?, certificate.transpose()?);
    let stated = expiry.map(|text| text.parse::<jiff::Timestamp>()).transpose().context("its expirationTimestamp")?;
    let expires = stated.map(SystemTime::from).into_iter().chain(certificate.as_ref().map(|it| it.expires)).min();
    Ok(Credential { authorization, certificate, expires })
}
