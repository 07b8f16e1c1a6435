//! The objects that most tests need, made directly on the API server as its admin.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{ControlPlane, Credential, Endpoint, eventually};

/// `prefix` with a suffix that no other call in this process gets. No result contains another with the same prefix.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    format!("{prefix}-{:05}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A ServiceAccount and a token for it.
#[derive(Clone, Debug)]
pub struct Account {
    pub namespace: String,
    pub name: String,
    pub token: String,
}

impl Account {
    pub fn user_name(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.name)
    }
}

impl ControlPlane {
    /// Creates a namespace with a [`unique`] name, and returns the name.
    pub async fn namespace(&self, prefix: &str) -> Result<String> {
        let name = unique(prefix);
        self.create("/api/v1/namespaces", &json!({"metadata": {"name": name}})).await?;
        Ok(name)
    }

    /// Posts `object` to `collection`, and returns it as stored.
    pub async fn create(&self, collection: &str, object: &Value) -> Result<Value> {
        self.admin().post(collection, object).json().await
    }

    /// Creates an empty ConfigMap.
    pub async fn config_map(&self, namespace: &str, name: &str) -> Result<Value> {
        self.create(&format!("/api/v1/namespaces/{namespace}/configmaps"), &json!({"metadata": {"name": name}})).await
    }

    pub async fn service_account(&self, namespace: &str, name: &str) -> Result<Account> {
        let collection = format!("/api/v1/namespaces/{namespace}/serviceaccounts");
        self.create(&collection, &json!({"metadata": {"name": name}})).await?;
        let token = self.token(namespace, name).await?;
        Ok(Account { namespace: namespace.to_owned(), name: name.to_owned(), token })
    }

    /// A new token for an existing account, valid for a week.
    pub async fn token(&self, namespace: &str, name: &str) -> Result<String> {
        self.token_with(namespace, name, &json!({"expirationSeconds": 7 * 24 * 3600})).await
    }

    /// A new token from this TokenRequest `spec`: `audiences`, `expirationSeconds`, `boundObjectRef`.
    pub async fn token_with(&self, namespace: &str, name: &str, spec: &Value) -> Result<String> {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
        let request = self.create(&path, &json!({"spec": spec})).await?;
        Ok(request["status"]["token"].as_str().context("the TokenRequest has no token")?.to_owned())
    }

    /// Defines `kind` at `/apis/GROUP/v1`, with any fields and the plural `kind` + "s". Returns once it is served.
    pub async fn simple_crd(&self, group: &str, kind: &str, namespaced: bool) -> Result<Value> {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        self.crd(&json!({
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {
                "group": group,
                "names": {"kind": kind, "plural": plural},
                "scope": if namespaced { "Namespaced" } else { "Cluster" },
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
            },
        }))
        .await
    }

    /// Creates a CustomResourceDefinition, and waits until each served version is discoverable and can be watched.
    pub async fn crd(&self, definition: &Value) -> Result<Value> {
        let created = self.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition).await?;
        let spec = &created["spec"];
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (admin, plural) = (self.admin(), text(&spec["names"]["plural"]));
        for version in spec["versions"].as_array().into_iter().flatten().filter(|version| version["served"] == true) {
            let base = format!("/apis/{}/{}", text(&spec["group"]), text(&version["name"]));
            eventually(&format!("{base}/{plural} to be served"), || async {
                let discovery = admin.get(&base).json().await?;
                let mut resources = discovery["resources"].as_array().into_iter().flatten();
                ensure!(resources.any(|resource| resource["name"] == plural), "not in discovery");
                admin.watch(&format!("{base}/{plural}?watch=1&resourceVersion=0")).await
            })
            .await?;
        }
        Ok(created)
    }

    /// Writes a kubeconfig with a token for `endpoint`, this server's or a proxy's, into the control plane's folder.
    pub fn kubeconfig(&self, endpoint: &Endpoint, token: &str, namespace: Option<&str>) -> Result<PathBuf> {
        let path = self.dir().join(unique("client")).with_extension("kubeconfig");
        endpoint.write_kubeconfig(&path, Credential::Token(token), namespace)?;
        Ok(path)
    }
}
