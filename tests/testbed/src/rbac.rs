//! Granting and revoking rights.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{Account, ControlPlane, eventually, unique};

const RBAC: &str = "rbac.authorization.k8s.io";

#[derive(Clone, Debug)]
pub enum Subject {
    User(String),
    Group(String),
    ServiceAccount { namespace: String, name: String },
}

impl From<&Account> for Subject {
    fn from(account: &Account) -> Self {
        Self::ServiceAccount { namespace: account.namespace.clone(), name: account.name.clone() }
    }
}

impl Subject {
    /// As an entry of a binding's `subjects`.
    pub fn to_json(&self) -> Value {
        match self {
            Self::User(name) => json!({"kind": "User", "apiGroup": RBAC, "name": name}),
            Self::Group(name) => json!({"kind": "Group", "apiGroup": RBAC, "name": name}),
            Self::ServiceAccount { namespace, name } => {
                json!({"kind": "ServiceAccount", "namespace": namespace, "name": name})
            }
        }
    }
}

/// Verbs on resources, each spelled `RESOURCE[/SUBRESOURCE][.GROUP]`: `pods/log`, `deployments.apps`, `*.*`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Rule {
    verbs: Vec<String>,
    resources: Vec<String>,
    names: Vec<String>,
}

impl Rule {
    pub fn new(verbs: &[&str], resources: &[&str]) -> Self {
        Self { verbs: owned(verbs), resources: owned(resources), names: Vec::new() }
    }

    /// `get`, `list` and `watch`.
    pub fn read(resources: &[&str]) -> Self {
        Self::new(&["get", "list", "watch"], resources)
    }

    /// Limits the rule to objects with these names.
    pub fn names(self, names: &[&str]) -> Self {
        Self { names: owned(names), ..self }
    }

    /// As entries of a role's `rules`.
    pub fn to_json(&self) -> impl Iterator<Item = Value> {
        self.resources.iter().map(|resource| {
            let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
            json!({"verbs": self.verbs, "apiGroups": [group], "resources": [resource], "resourceNames": self.names})
        })
    }
}

fn owned(words: &[&str]) -> Vec<String> {
    words.iter().map(ToString::to_string).collect()
}

/// A role and its binding, which share a name.
#[derive(Clone, Debug)]
pub struct Grant {
    pub name: String,
    pub role_path: String,
    pub binding_path: String,
    /// A SubjectAccessReview whose reason names the binding while the API server applies it.
    probe: Value,
}

impl ControlPlane {
    /// Grants `rules` in one namespace, or cluster-wide for `None`. Returns once the API server applies them;
    /// a proxy learns of them at about the same time, not necessarily before.
    pub async fn grant(&self, subject: impl Into<Subject>, namespace: Option<&str>, rules: &[Rule]) -> Result<Grant> {
        let (subject, name) = (subject.into(), unique("grant"));
        let (kind, stem) = match namespace {
            Some(namespace) => ("Role", format!("/apis/{RBAC}/v1/namespaces/{namespace}/role")),
            None => ("ClusterRole", format!("/apis/{RBAC}/v1/clusterrole")),
        };
        let rules: Vec<_> = rules.iter().flat_map(Rule::to_json).collect();
        ensure!(!rules.is_empty(), "a grant needs a rule");
        let admin = self.admin();
        admin.post(&format!("{stem}s"), &json!({"metadata": {"name": name}, "rules": rules})).json().await?;
        let binding = json!({
            "metadata": {"name": name},
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
            "subjects": [subject.to_json()],
        });
        admin.post(&format!("{stem}bindings"), &binding).json().await?;

        let grant = Grant {
            role_path: format!("{stem}s/{name}"),
            binding_path: format!("{stem}bindings/{name}"),
            probe: probe(&subject, namespace, &rules[0]),
            name,
        };
        eventually("the grant to apply", || async {
            ensure!(self.review(&grant.probe).await?["allowed"] == true, "denied: {}", grant.probe);
            Ok(())
        })
        .await?;
        Ok(grant)
    }

    /// Deletes the grant's binding, and returns once the API server no longer applies it.
    pub async fn revoke(&self, grant: &Grant) -> Result<()> {
        self.admin().delete(&grant.binding_path).json().await?;
        eventually("the revocation to apply", || async {
            let status = self.review(&grant.probe).await?;
            ensure!(!status["reason"].to_string().contains(&grant.name), "still allowed: {status}");
            Ok(())
        })
        .await
    }

    /// The `status` of a SubjectAccessReview with this `spec`.
    pub async fn review(&self, spec: &Value) -> Result<Value> {
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        Ok(self.create(path, &json!({"spec": spec})).await?["status"].take())
    }
}

fn probe(subject: &Subject, namespace: Option<&str>, rule: &Value) -> Value {
    let (user, groups) = match subject {
        Subject::User(name) => (name.clone(), vec![]),
        Subject::Group(name) => ("testbed-probe".to_owned(), vec![name]),
        Subject::ServiceAccount { namespace, name } => (format!("system:serviceaccount:{namespace}:{name}"), vec![]),
    };
    let resource = rule["resources"][0].as_str().unwrap_or_default();
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    json!({"user": user, "groups": groups, "resourceAttributes": {
        "verb": rule["verbs"][0],
        "group": rule["apiGroups"][0],
        "resource": resource,
        "subresource": subresource,
        "namespace": namespace,
        "name": rule["resourceNames"][0],
    }})
}
