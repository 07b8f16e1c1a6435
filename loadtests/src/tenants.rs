//! Creating a scenario's tenants and objects, and removing them from a user's cluster.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use testbed::{Client, eventually, unique};

use crate::lab::Lab;
use crate::objects::{CONFIG_MAPS, PODS, TEN_KINDS, config_map};
use crate::pacing::bulk;

pub const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
const ACCOUNT: &str = "tenant";
const LABEL: &str = "tenantmux-loadtest";

/// A ServiceAccount with a namespace of its own and a RoleBinding there.
#[derive(Clone)]
pub struct Tenant {
    pub namespace: String,
    pub token: String,
}

impl Tenant {
    pub fn subject(&self) -> Value {
        json!({"kind": "ServiceAccount", "namespace": self.namespace, "name": ACCOUNT})
    }

    pub async fn new_token(&self, admin: &Client) -> Result<String> {
        token(admin, &self.namespace).await
    }
}

impl Lab<'_> {
    /// Call it once in a scenario: it also makes the role that all tenants are bound to.
    pub async fn tenants(&self, count: usize) -> Result<Vec<Tenant>> {
        let rules = TEN_KINDS.iter().chain([&PODS]).map(|kind| {
            json!({"apiGroups": [kind.group], "resources": [kind.resource], "verbs": ["get", "list", "watch", "patch"]})
        });
        let role = json!({"metadata": self.labelled(&self.id), "rules": rules.collect::<Vec<_>>()});
        self.create(&format!("{RBAC}/clusterroles"), &role).await?;

        bulk("creating tenants", count, async |_| {
            let namespace = self.namespace().await?;
            let accounts = format!("/api/v1/namespaces/{namespace}/serviceaccounts");
            self.create(&accounts, &json!({"metadata": {"name": ACCOUNT}})).await?;
            let tenant = Tenant { token: token(&self.admin, &namespace).await?, namespace };
            self.grant(&tenant, &tenant.namespace).await?;
            Ok(tenant)
        })
        .await
    }

    pub async fn tenant(&self) -> Result<Tenant> {
        self.tenants(1).await?.pop().context("no tenant")
    }

    /// The same tenants with tokens that no cache has seen.
    pub async fn with_new_tokens(&self, tenants: &[Tenant]) -> Result<Vec<Tenant>> {
        bulk("renewing tokens", tenants.len(), async |index| {
            let namespace = tenants[index].namespace.clone();
            Ok(Tenant { token: token(&self.admin, &namespace).await?, namespace })
        })
        .await
    }

    pub async fn namespace(&self) -> Result<String> {
        let name = unique(&self.id);
        self.create("/api/v1/namespaces", &json!({"metadata": self.labelled(&name)})).await?;
        Ok(name)
    }

    /// Binds `tenant` in `namespace`, under the name of its own, and waits until the API server applies that.
    pub async fn grant(&self, tenant: &Tenant, namespace: &str) -> Result<()> {
        self.bind(namespace, &tenant.namespace, &tenant.subject()).await?;
        let review = json!({"spec": {
            "user": format!("system:serviceaccount:{}:{ACCOUNT}", tenant.namespace),
            "resourceAttributes": {"verb": "list", "resource": CONFIG_MAPS.resource, "namespace": namespace},
        }});
        eventually("a RoleBinding to apply", || async {
            let answer = self.admin.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review).json().await?;
            (answer["status"]["allowed"] == true).then_some(()).context("still denied")
        })
        .await
    }

    pub async fn bind(&self, namespace: &str, name: &str, subject: &Value) -> Result<()> {
        let role = json!({"kind": "ClusterRole", "name": self.id});
        let binding = json!({"metadata": {"name": name}, "roleRef": role, "subjects": [subject]});
        self.create(&format!("{RBAC}/namespaces/{namespace}/rolebindings"), &binding).await
    }

    pub async fn unbind(&self, namespace: &str, name: &str) -> Result<()> {
        self.admin.delete(&format!("{RBAC}/namespaces/{namespace}/rolebindings/{name}")).send().await?.ok().map(drop)
    }

    /// Creates `each` sized ConfigMaps in each namespace.
    pub async fn fill(&self, namespaces: &[&str], each: usize) -> Result<()> {
        let create = async |n| self.create(&CONFIG_MAPS.path(namespaces[n / each]), &config_map(n % each)).await;
        bulk("creating objects", namespaces.len() * each, create).await.map(drop)
    }

    pub async fn create(&self, collection: &str, object: &Value) -> Result<()> {
        let reply = self.admin.post(collection, object).send().await?;
        reply.ok().map(drop).with_context(|| format!("cannot create in {collection}"))
    }

    /// Deletes what carries this scenario's label. A control plane on loopback is thrown away instead.
    pub async fn clean_up(&self) -> Result<()> {
        if self.site.control_plane().is_some() {
            return Ok(());
        }
        let selector = format!("{LABEL}={}", self.id);
        let delete = async {
            for collection in ["/api/v1/namespaces".to_owned(), format!("{RBAC}/clusterroles")] {
                let list = self.admin.get(&format!("{collection}?labelSelector={selector}")).json().await?;
                let items = list["items"].as_array().into_iter().flatten();
                let names: Vec<_> = items.filter_map(|item| item["metadata"]["name"].as_str()).collect();
                let delete = async |n: usize| self.admin.delete(&format!("{collection}/{}", names[n])).json().await;
                bulk("cleaning up", names.len(), delete).await?;
            }
            anyhow::Ok(())
        };
        delete.await.with_context(|| format!("to clean up, run `kubectl delete namespaces,clusterroles -l {selector}`"))
    }

    fn labelled(&self, name: &str) -> Value {
        json!({"name": name, "labels": {LABEL: self.id}})
    }
}

async fn token(admin: &Client, namespace: &str) -> Result<String> {
    let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{ACCOUNT}/token");
    let request = admin.post(&path, &json!({"spec": {"expirationSeconds": 24 * 3600}})).json().await?;
    Ok(request["status"]["token"].as_str().context("the TokenRequest has no token")?.to_owned())
}
