//! `tenantmux doctor`. A test on the shared control plane looks only at the findings that name its own objects.

mod argocd;
mod healthy;
mod install;
mod proxy;
mod tenants;
mod tokens;
mod views;

use std::{path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testbed::{ControlPlane, Output, unique};

use crate::{
    scene::elements,
    tenants::support::{tenantmux, text},
};

/// The account that every control plane has, with the chart's default rights.
const PROXY: &str = "--proxy-user=system:serviceaccount:tenantmux:tenantmux";

async fn run(kubeconfig: &Path, arguments: &[&str]) -> Result<Output> {
    tenantmux(&[&["doctor", "--kubeconfig", &kubeconfig.display().to_string()], arguments].concat()).await
}

fn config_flag(cluster: &ControlPlane, config: &Value) -> Result<String> {
    let path = cluster.dir().join(unique("config"));
    std::fs::write(&path, config.to_string())?;
    Ok(format!("--config={}", path.display()))
}

struct Report(Value);

impl Report {
    async fn of(cluster: &ControlPlane, arguments: &[&str]) -> Result<Self> {
        let output = run(&cluster.admin_kubeconfig(), &[&["--output=json"], arguments].concat()).await?;
        let report: Value = serde_json::from_str(&output.stdout).with_context(|| format!("{output:?}"))?;
        ensure!(output.status.code() == Some((report["problems"] != json!([])).into()), "{output:?}");
        // How every JWT starts.
        ensure!(!output.stdout.contains("eyJ") && output.stderr.is_empty(), "{output:?}");
        Ok(Self(report))
    }

    async fn with_config(cluster: &ControlPlane, config: &Value, arguments: &[&str]) -> Result<Self> {
        Self::of(cluster, &[&[&*config_flag(cluster, config)?], arguments].concat()).await
    }

    fn find(&self, list: &str, check: &str, words: &str) -> Vec<&Value> {
        let all = elements(&self.0[list]).iter();
        all.filter(|it| it["check"] == check && text(&it["message"]).contains(words)).collect()
    }

    fn problems(&self, check: &str, words: &str) -> Vec<&Value> {
        self.find("problems", check, words)
    }

    /// The one problem of this check whose message holds `words`.
    fn problem(&self, check: &str, words: &str) -> Result<&Value> {
        let found = self.problems(check, words);
        ensure!(found.len() == 1, "expected one {check} with {words:?} in {:#}", self.0);
        Ok(found[0])
    }

    fn expect_none(&self, check: &str, words: &str) -> Result<()> {
        let found = self.problems(check, words);
        ensure!(found.is_empty(), "unexpected: {found:#?}");
        Ok(())
    }
}

/// Pastes a finding's command into a shell.
async fn cure(cluster: &ControlPlane, finding: &Value) -> Result<()> {
    let line = finding["command"].as_str().with_context(|| format!("no command in {finding:#}"))?;
    let mut shell = Command::new("/bin/sh");
    shell.env_clear().env("PATH", cluster.bin_dir()).env("HOME", cluster.dir()).current_dir(cluster.dir());
    shell.args(["-c", line]);
    let output = tokio::task::spawn_blocking(move || shell.output()).await??;
    ensure!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
