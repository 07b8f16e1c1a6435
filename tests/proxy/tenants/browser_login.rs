//! `tenantmux kubeconfig --oidc-issuer`, through real kubectl, a scripted plugin and an issuer on loopback.

use std::{fs, os::unix::fs::symlink, path::Path};

use anyhow::{Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::json;
use testbed::{ControlPlane, Proxy, Rule, Subject, Tool, eventually, repository};

use super::{
    issuer::{OnlineIssuer, team_with_group},
    support::{Team, tenantmux},
};

const KUBECONFIG: &str = "people.yaml";

/// A proxy that knows an issuer, and whose folder holds what a person installs.
struct Office {
    cluster: &'static ControlPlane,
    online: OnlineIssuer,
    proxy: Proxy,
}

impl Office {
    async fn open() -> Result<Self> {
        let (cluster, online) = (ControlPlane::shared().await?, OnlineIssuer::start().await?);
        let config = json!({"authentication": {"jwt": [online.entry()]}});
        let proxy = crate::proxy().config(&config.to_string()).start(cluster).await?;
        symlink(cluster.bin_dir().join("kubectl"), proxy.dir().join("kubectl"))?;
        symlink(repository().join("tests/proxy/tenants/oidc-login.sh"), proxy.dir().join("kubectl-oidc_login"))?;
        Ok(Self { cluster, online, proxy })
    }

    /// The command gets no credential of the cluster, and the issuer's CA file is gone before anybody logs in.
    async fn hand_out(&self, flags: &[&str]) -> Result<String> {
        let ca_file = self.proxy.dir().join("issuer.pem");
        let key = rcgen::KeyPair::generate()?.serialize_pem();
        fs::write(&ca_file, format!("{key}{}", self.online.ca))?;
        let arguments = [
            "kubeconfig",
            &format!("--server={}", self.proxy.endpoint().url()),
            &format!("--ca={}", self.cluster.ca_file().display()),
            &format!("--oidc-issuer={}", self.online.issuer.url),
            &format!("--oidc-ca={}", ca_file.display()),
            "--oidc-client-id=proxy",
        ];
        let output = tenantmux(&[&arguments, flags].concat()).await?;
        ensure!(output.status.success(), "{}", output.stderr);
        fs::remove_file(ca_file)?;
        self.proxy.write(KUBECONFIG, &output.stdout)?;
        Ok(output.stdout)
    }

    fn as_person(&self, tool: fn(&ControlPlane, &Path) -> Tool, person: &str, team: &Team) -> Tool {
        let path = format!("{}:{}", self.proxy.dir().display(), std::env::var("PATH").unwrap_or_default());
        let tool = tool(self.cluster, &self.proxy.dir().join(KUBECONFIG));
        tool.env("PATH", path).env("PERSON", person).env("GROUP", &team.namespace)
    }

    fn kubectl(&self, person: &str, team: &Team, command: &str) -> Tool {
        self.as_person(ControlPlane::kubectl, person, team).args(command.split(' '))
    }
}

#[tokio::test]
async fn one_kubeconfig_gives_each_person_their_own_namespaces() -> Result<()> {
    let office = Office::open().await?;
    let (a, b) = tokio::try_join!(team_with_group(office.cluster), team_with_group(office.cluster))?;
    let printed = office.hand_out(&["--oidc-extra-scope=email,groups"]).await?;
    let certificate_alone = format!("--certificate-authority-data={}\n", STANDARD.encode(&office.online.ca));
    assert!(printed.contains(&certificate_alone), "{printed}");

    for (person, team) in [("ann", &a), ("bob", &b)] {
        let group = Subject::Group(format!("oidc:{}", team.namespace));
        office.cluster.grant(group, Some(&team.namespace), &[Rule::new(&["get"], &["namespaces"])]).await?;
        eventually("the person to see their namespace", || async {
            let output = office.kubectl(person, team, "get namespaces -o=name").output().await?;
            ensure!(output.stdout == format!("namespace/{}\n", team.namespace), "{output:?}");
            let login = "login: grant=authcode pkce=S256 browser=opened scope=openid+email+groups\n";
            ensure!(output.stderr.contains(login), "{output:?}");
            Ok(())
        })
        .await?;
    }
    let foreign = office.kubectl("bob", &b, &format!("get configmaps -n {}", a.namespace)).output().await?;
    assert!(foreign.stderr.contains(r#"User "oidc:bob" cannot list"#), "{foreign:?}");
    assert_eq!(office.as_person(ControlPlane::helm, "ann", &a).args(["list", "-A", "-o=json"]).run().await?, "[]\n");
    Ok(())
}

#[tokio::test]
async fn the_device_flow_opens_no_browser_and_leaves_stdin_to_kubectl() -> Result<()> {
    let office = Office::open().await?;
    let team = team_with_group(office.cluster).await?;
    office.hand_out(&["--oidc-device-flow", "--oidc-extra-scope=groups", "-n", &team.namespace]).await?;

    let note = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "note"}});
    let output = office.kubectl("ann", &team, "create --validate=false -f -").stdin(&note.to_string()).output().await?;
    assert!(output.status.success(), "{output:?}");
    assert!(output.stderr.contains("login: grant=device-code pkce=auto browser=skipped"), "{output:?}");
    office.cluster.admin().get(&format!("{}/note", team.config_maps())).json().await?;

    let helm = office.as_person(ControlPlane::helm, "ann", &team).env("PATH", "/nonexistent");
    let without_kubectl = helm.args(["list"]).output().await?;
    assert!(without_kubectl.stderr.contains("kubectl krew install oidc-login"), "{without_kubectl:?}");
    Ok(())
}
