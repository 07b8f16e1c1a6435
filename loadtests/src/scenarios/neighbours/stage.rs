//! The tenants and objects that the rows share.

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use http::Method;
use serde_json::{Value, json};
use testbed::ControlPlane;
use tokio::sync::OnceCell;

use super::quiet;
use crate::lab::Lab;
use crate::objects::{CONFIG_MAPS, change, object_name};
use crate::pacing::bulk;
use crate::site::Site;
use crate::tenants::{RBAC, Tenant};

pub struct Stage<'a> {
    pub lab: &'a Lab<'a>,
    pub cluster: &'a ControlPlane,
    pub proxy_bin: &'a Path,
    pub quiet: Tenant,
    /// Stands for a member of the quiet tenant whose only grant is revoked.
    pub leaver: Tenant,
    /// The greedy tenant with one namespace.
    pub greedy: Tenant,
    wide: Tenant,
    widened: OnceCell<()>,
    spare_namespaces: OnceCell<Vec<String>>,
}

impl<'a> Stage<'a> {
    pub async fn new(lab: &'a Lab<'a>) -> Result<Self> {
        let Site::Loopback { cluster, proxy_bin } = lab.site else { bail!("it needs the tool's own control plane") };
        let [quiet, leaver, greedy, wide] = lab.tenants(4).await?.try_into().map_err(|_| anyhow!("too few tenants"))?;
        lab.fill(&[&quiet.namespace], quiet::OBJECTS).await?;
        let (widened, spare_namespaces) = Default::default();
        Ok(Self { lab, cluster, proxy_bin, quiet, leaver, greedy, wide, widened, spare_namespaces })
    }

    /// The greedy tenant with 2,000 namespaces, which are made on first use.
    pub async fn wide(&self) -> Result<&Tenant> {
        let (lab, wide) = (self.lab, &self.wide);
        let add = async |_| lab.bind(&lab.namespace().await?, &wide.namespace, &wide.subject()).await;
        let widen = async || bulk("granting namespaces", lab.size(2000, 5) - 1, add).await.map(drop);
        self.widened.get_or_try_init(widen).await?;
        Ok(wide)
    }

    /// 200 namespaces in which nobody is bound.
    pub async fn spare_namespaces(&self) -> Result<&[String]> {
        let create = || bulk("creating namespaces", self.lab.size(200, 2), async |_| self.lab.namespace().await);
        Ok(self.spare_namespaces.get_or_try_init(create).await?)
    }

    /// A collection of RBAC objects in the greedy tenant's namespace.
    pub fn greedy_rbac(&self, resource: &str) -> String {
        format!("{RBAC}/namespaces/{}/{resource}", self.greedy.namespace)
    }

    pub fn greedy_config_maps(&self) -> String {
        CONFIG_MAPS.path(&self.greedy.namespace)
    }

    /// Binds `subject` to the Role called `greed` in the greedy tenant's namespace.
    pub async fn bind_greedy_role(&self, subject: &Value) -> Result<()> {
        let metadata = json!({"name": testbed::unique("greed"), "labels": {"greed": "yes"}});
        let binding =
            json!({"metadata": metadata, "roleRef": {"kind": "Role", "name": "greed"}, "subjects": [subject]});
        self.lab.create(&self.greedy_rbac("rolebindings"), &binding).await
    }

    /// Sends JSON that is already text, or is not quite JSON, straight to the API server.
    pub async fn write(&self, method: Method, target: &str, body: impl Into<Vec<u8>>) -> Result<()> {
        self.lab.admin.request(method, target).body("application/json", body.into()).send().await?.ok().map(drop)
    }

    /// Creates ConfigMaps of 1 MB in the greedy tenant's namespace.
    pub async fn store_large(&self, count: usize) -> Result<()> {
        let data = "x".repeat(self.lab.size(1_000_000, 100_000));
        for name in (0..count).map(object_name) {
            let object = format!(r#"{{"metadata":{{"name":"{name}"}},"data":{{"large":"{data}"}}}}"#);
            self.write(Method::POST, &self.greedy_config_maps(), object).await?;
        }
        Ok(())
    }

    /// Changes one of the greedy tenant's ConfigMaps.
    pub async fn touch(&self, index: usize) -> Result<()> {
        let path = format!("{}/{}", self.greedy_config_maps(), object_name(index));
        self.lab.admin.patch(&path, &change()).send().await?.ok().map(drop)
    }

    /// Deletes what a row has put in the greedy tenant's namespace.
    pub async fn clear(&self) -> Result<()> {
        let bindings = self.greedy_rbac("rolebindings") + "?labelSelector=greed";
        for collection in [bindings, self.greedy_rbac("roles"), self.greedy_config_maps()] {
            self.lab.admin.delete(&collection).send().await?.ok()?;
        }
        Ok(())
    }
}
