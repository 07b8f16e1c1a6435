//! Does a kubelet's part for a release: admits its pod, fills the volumes, runs the container's arguments and probes it.

use std::{
    fs,
    io::{self, Write},
    net::SocketAddr,
    path::Path,
    process::Command,
};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tempfile::TempDir;
use testbed::{Client, Credential, Endpoint, Metrics, Process, Reply, scratch_dir};

use super::release::{Release, decode, items, text};

const PROXY: &str = env!("CARGO_BIN_EXE_tenantmux");

pub struct Pod {
    pub process: Process,
    pub endpoint: Endpoint,
    admin: SocketAddr,
    spec: Value,
    root: TempDir,
}

impl Pod {
    pub async fn start(release: &Release) -> Result<Self> {
        let Release { cluster, name, .. } = release;
        let spec = release.deployment().await?["spec"]["template"]["spec"].take();
        let pod = json!({"metadata": {"name": "replica"}, "spec": spec});
        cluster.create(&format!("/api/v1/namespaces/{name}/pods?dryRun=All"), &pod).await?;

        let root = scratch_dir("pod")?;
        fill_volumes(release, &spec, root.path()).await?;
        let token = cluster.token(name, text(&spec["serviceAccountName"])).await?;
        let mut command = command_with_account(release, &token, root.path())?;
        let container = &spec["containers"][0];
        let under_root = format!("={}/", root.path().display());
        command.args(items(&container["args"]).map(|argument| text(argument).replacen("=/", &under_root, 1)));
        let process = Process::spawn(&mut command, &root.path().join("log"))?;

        for probe in ["livenessProbe", "readinessProbe"] {
            let get = &container[probe]["httpGet"];
            let address = named_port(container, &get["port"])?;
            let probe = || async { Reply::from_plain_http(address, text(&get["path"])).await?.ok().map(drop) };
            process.wait_ready(probe).await?;
        }
        let target = async |service: &str| {
            named_port(container, &release.get("api/v1", "services", service).await?["spec"]["ports"][0]["targetPort"])
        };
        let endpoint = Endpoint { address: target(name).await?.to_string(), ca: release.tls_file("ca.crt").await? };
        let admin = target(&format!("{name}-metrics")).await?;
        Ok(Self { process, endpoint, admin, spec, root })
    }

    pub async fn refresh_volumes(&self, release: &Release) -> Result<()> {
        fill_volumes(release, &self.spec, self.root.path()).await
    }

    pub fn client(&self, token: &str) -> Client {
        self.endpoint.client(token)
    }

    pub async fn metrics(&self) -> Result<Metrics> {
        Ok(Metrics { text: Reply::from_plain_http(self.admin, "/metrics").await?.ok()?.text() })
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        eprintln!("--- the pod's log ends:\n{}\n---", self.process.log_tail());
    }
}

fn named_port(container: &Value, name: &Value) -> Result<SocketAddr> {
    let port =
        items(&container["ports"]).find(|port| port["name"] == *name).context("the container has no such port")?;
    Ok(format!("127.0.0.1:{}", port["containerPort"]).parse()?)
}

async fn fill_volumes(release: &Release, spec: &Value, root: &Path) -> Result<()> {
    for mount in items(&spec["containers"][0]["volumeMounts"]) {
        assert!(mount["subPath"].is_null(), "a subPath is never updated: {mount}");
        let volume = items(&spec["volumes"]).find(|volume| volume["name"] == mount["name"]).context("no volume")?;
        let object = match (volume["configMap"]["name"].as_str(), volume["secret"]["secretName"].as_str()) {
            (Some(name), _) => release.get("api/v1", "configmaps", name).await?,
            (_, Some(name)) => release.get("api/v1", "secrets", name).await?,
            _ => bail!("unknown kind of volume: {volume}"),
        };
        let folder = root.join(text(&mount["mountPath"]).trim_start_matches('/'));
        fs::create_dir_all(&folder)?;
        for (key, data) in object["data"].as_object().context("no data")? {
            let contents = if object["kind"] == "Secret" { decode(data)? } else { text(data).to_owned() };
            fs::write(folder.join("draft"), contents)?;
            fs::rename(folder.join("draft"), folder.join(key))?;
        }
    }
    Ok(())
}

/// A pod finds its account at a fixed path, which takes a mount namespace. Without one, it comes by `KUBECONFIG`.
fn command_with_account(release: &Release, token: &str, root: &Path) -> Result<Command> {
    let endpoint = release.cluster.endpoint();
    let account = root.join("run/secrets/kubernetes.io/serviceaccount");
    fs::create_dir_all(&account)?;
    for (name, contents) in [("token", token), ("ca.crt", &endpoint.ca), ("namespace", &release.name)] {
        fs::write(account.join(name), contents)?;
    }
    let in_cluster = |program: &str| {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", r#"mount --bind "$0" /var/run && exec "$@""#]);
        command.arg(root.join("run")).arg(program).env_remove("KUBECONFIG").env("HOME", root);
        command.env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
        command.env("KUBERNETES_SERVICE_PORT", release.cluster.address().port().to_string());
        command
    };
    if in_cluster("true").output().is_ok_and(|output| output.status.success()) {
        eprintln!("the pod uses the in-cluster config");
        return Ok(in_cluster(PROXY));
    }
    // The test harness hides `eprintln!` when a test passes.
    writeln!(io::stderr(), "warning: the in-cluster config is not tested, as `unshare` gets no mount namespace here")?;
    let kubeconfig = root.join("kubeconfig");
    endpoint.write_kubeconfig(&kubeconfig, Credential::TokenFile(&account.join("token")), None)?;
    let mut command = Command::new(PROXY);
    command.env("KUBECONFIG", kubeconfig);
    Ok(command)
}
