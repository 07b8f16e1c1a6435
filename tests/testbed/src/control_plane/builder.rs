//! A control plane's options, and the files and flags that they become.

use std::fmt::Write;
use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::ControlPlane;
use crate::{Authority, Variant, kubeconfig};

const AUDIT_POLICY: &str = "
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules: [{level: Metadata}]
";

/// Where an authorization webhook stands in the API server's chain.
#[derive(Clone, Copy, Debug)]
pub enum WebhookOrder {
    /// It can deny what RBAC allows.
    BeforeRbac,
    /// It can only allow more.
    AfterRbac,
}

#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ControlPlaneBuilder {
    pub(super) variant: Variant,
    pub(super) controller_manager: bool,
    pub(super) etcd_flags: Vec<String>,
    pub(super) kept_apart: Option<String>,
    flags: Vec<String>,
    files: Vec<(String, String)>,
    token_rows: String,
}

impl ControlPlaneBuilder {
    pub fn variant(self, variant: Variant) -> Self {
        Self { variant, ..self }
    }

    /// Also runs kube-controller-manager, for aggregated roles, namespace deletion and workloads' status.
    pub fn controller_manager(self) -> Self {
        Self { controller_manager: true, ..self }
    }

    /// Adds an API server flag, in the form `--name=value`. It replaces a default flag of that name, and `{dir}`
    /// in it stands for the control plane's folder.
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    pub fn etcd_flag(mut self, flag: impl Into<String>) -> Self {
        self.etcd_flags.push(flag.into());
        self
    }

    /// Keeps a type, spelled `GROUP/RESOURCE` as in `/configmaps`, in [a second etcd](ControlPlane::second_etcd).
    pub fn second_etcd(self, resource: &str) -> Self {
        Self { kept_apart: Some(resource.to_owned()), ..self }
    }

    /// Puts a file in the control plane's folder before it starts, for a flag to name as `{dir}/NAME`.
    pub fn file(mut self, name: &str, contents: &str) -> Self {
        self.files.push((name.to_owned(), contents.to_owned()));
        self
    }

    /// Logs every request's metadata; see [`ControlPlane::audit_events`].
    pub fn audit_log(self) -> Self {
        self.file("audit-policy.yaml", AUDIT_POLICY)
            .flag("--audit-policy-file={dir}/audit-policy.yaml")
            .flag("--audit-log-path={dir}/audit.log")
            // In megabytes: never rotate.
            .flag("--audit-log-maxsize=100000")
    }

    /// Adds a user with a static token.
    pub fn user(mut self, token: &str, name: &str, uid: &str, groups: &[&str]) -> Self {
        let groups = groups.join(",");
        let fields = [token, name, uid].into_iter().chain((!groups.is_empty()).then_some(groups.as_str()));
        let quoted: Vec<_> = fields.map(|field| format!("\"{}\"", field.replace('"', "\"\""))).collect();
        let _ = writeln!(self.token_rows, "{}", quoted.join(","));
        self
    }

    /// Posts a v1 SubjectAccessReview to a plain HTTP server at `address` for each decision, and caches no answer.
    pub fn authorization_webhook(self, address: SocketAddr, order: WebhookOrder) -> Self {
        let config = kubeconfig::render(&json!({"server": format!("http://{address}")}), &json!({}), None);
        self.file("webhook.kubeconfig", &config)
            .flag(match order {
                WebhookOrder::BeforeRbac => "--authorization-mode=Webhook,RBAC",
                WebhookOrder::AfterRbac => "--authorization-mode=RBAC,Webhook",
            })
            .flag("--authorization-webhook-config-file={dir}/webhook.kubeconfig")
            .flag("--authorization-webhook-version=v1")
            .flag("--authorization-webhook-cache-authorized-ttl=1ns")
            .flag("--authorization-webhook-cache-unauthorized-ttl=1ns")
    }

    /// Starts it, waits until it is ready, and applies `deploy/rbac.yaml`.
    pub async fn start(self) -> Result<ControlPlane> {
        Box::pin(ControlPlane::launch(self)).await
    }

    pub(super) fn write_files(&self, dir: &Path, ca: &Authority) -> Result<()> {
        let serving = ca.server()?;
        let signing_key = rcgen::KeyPair::generate()?;
        fs::write(dir.join("ca.crt"), ca.pem())?;
        fs::write(dir.join("apiserver.crt"), serving.cert)?;
        fs::write(dir.join("apiserver.key"), serving.key)?;
        fs::write(dir.join("accounts.key"), signing_key.serialize_pem())?;
        fs::write(dir.join("accounts.pub"), signing_key.public_key_pem())?;
        fs::write(dir.join("tokens.csv"), &self.token_rows)?;
        for (name, contents) in &self.files {
            fs::write(dir.join(name), contents)?;
        }
        Ok(())
    }

    pub(super) fn api_server_flags(&self, dir: &Path, listen: SocketAddr, etcd: SocketAddr) -> Vec<String> {
        let defaults = [
            &format!("--etcd-servers=http://{etcd}"),
            &format!("--secure-port={}", listen.port()),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--cert-dir={dir}",
            "--tls-cert-file={dir}/apiserver.crt",
            "--tls-private-key-file={dir}/apiserver.key",
            "--client-ca-file={dir}/ca.crt",
            "--token-auth-file={dir}/tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file={dir}/accounts.pub",
            "--service-account-signing-key-file={dir}/accounts.key",
            // It refuses Pods until a controller manager has made the namespace's default account.
            "--disable-admission-plugins=ServiceAccount",
            // Without it, open watches hold a stopping server for a minute.
            "--shutdown-watch-termination-grace-period=1s",
        ];
        let flags = overridden(defaults, &self.flags);
        flags.iter().map(|flag| flag.replace("{dir}", &dir.to_string_lossy())).collect()
    }
}

/// `flags`, after those `defaults` that they do not name.
pub(super) fn overridden<'a>(defaults: impl IntoIterator<Item = &'a str>, flags: &[String]) -> Vec<String> {
    let name = |flag: &str| match flag.split('=').next().unwrap_or_default() {
        // The server refuses to start with both.
        "--authorization-config" => "--authorization-mode".to_owned(),
        name => name.to_owned(),
    };
    let kept = defaults.into_iter().filter(|default| flags.iter().all(|flag| name(flag) != name(default)));
    kept.map(str::to_owned).chain(flags.iter().cloned()).collect()
}
