//! Gets a token that can be revoked alone, by binding it to a Secret of its own.

use std::time::Duration;

use anyhow::{Context, anyhow};
use jiff::Timestamp;
use k8s_openapi::api::{
    authentication::v1::TokenRequest,
    core::v1::{Secret, ServiceAccount},
};
use kube_client::{
    Api, Client,
    api::{DeleteParams, PostParams},
};
use serde_json::json;

use crate::cli::client;

const CALL_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Token {
    pub text: String,
    pub expires: Timestamp,
    /// As granted, which may be less than was asked for.
    pub life: Duration,
}

/// The empty Secret that a token lives and dies with.
pub struct Anchor {
    client: Client,
    namespace: String,
    /// Chosen here and not by the server, so that the Secret can be removed even if the reply to its creation is lost.
    name: String,
    account: String,
    account_uid: String,
}

/// The API server's own "no", as opposed to a call whose outcome is unknown.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Refusal {
    code: u16,
    message: String,
}

impl Anchor {
    /// Finds the account. Creates nothing.
    pub async fn plan(client: Client, namespace: &str, account: &str) -> anyhow::Result<Self> {
        let accounts = Api::<ServiceAccount>::namespaced(client.clone(), namespace);
        let found = call(accounts.get(account))
            .await
            .with_context(|| format!("reading the ServiceAccount {namespace}/{account}"))?;
        Ok(Self {
            client,
            namespace: namespace.to_owned(),
            name: format!(
                "tenantmux-{:.40}-{:.12}",
                account.replace('.', "-"),
                uuid::Uuid::new_v4().simple().to_string()
            ),
            account: account.to_owned(),
            account_uid: found.metadata.uid.context("the ServiceAccount has no UID")?,
        })
    }

    /// Returns the Secret's UID.
    pub async fn create(&self, life: Duration) -> anyhow::Result<String> {
        let secret = serde_json::from_value(json!({
            "metadata": {
                "name": self.name,
                "labels": {"app.kubernetes.io/managed-by": "tenantmux", "app.kubernetes.io/component": "token"},
                "annotations": {"tenantmux/expires-by": format!("{:.0}", Timestamp::now().checked_add(life)?)},
                // The garbage collector then removes it with the account.
                "ownerReferences": [
                    {"apiVersion": "v1", "kind": "ServiceAccount", "name": self.account, "uid": self.account_uid},
                ],
            },
            "immutable": true,
        }))?;
        let created = call(self.secrets().create(&PostParams::default(), &secret)).await;
        let uid = created.and_then(|secret| secret.metadata.uid.context("it has no UID"));
        match uid.with_context(|| format!("creating the token's Secret in {}", self.namespace)) {
            Err(error) if refusal_code(&error).is_none_or(|code| code >= 500) => Err(self.abandon(error).await),
            settled => settled,
        }
    }

    pub async fn request_token(&self, uid: String, audience: Option<String>, life: Duration) -> anyhow::Result<Token> {
        let request: TokenRequest = serde_json::from_value(json!({"spec": {
            // None means the API server's own.
            "audiences": Vec::from_iter(audience),
            "expirationSeconds": life.as_secs(),
            "boundObjectRef": {"apiVersion": "v1", "kind": "Secret", "name": self.name, "uid": uid},
        }}))?;
        let accounts = Api::<ServiceAccount>::namespaced(self.client.clone(), &self.namespace);
        let reply = call(accounts.create_token_request(&self.account, &PostParams::default(), &request))
            .await
            .context("requesting the token")?;
        let status = reply.status.context("the API server returned no token")?;
        let expires = status.expiration_timestamp.0;
        // By the server's clock where it tells us, since ours may differ.
        let issued = reply.metadata.creation_timestamp.map_or_else(Timestamp::now, |time| time.0);
        let life = Duration::from_secs((expires.as_second() - issued.as_second()).try_into().unwrap_or(0));
        Ok(Token { text: status.token, expires, life })
    }

    /// Removes the Secret after `error`, and adds to the error if that fails too.
    pub async fn abandon(&self, error: anyhow::Error) -> anyhow::Error {
        match call(self.secrets().delete(&self.name, &DeleteParams::default())).await {
            Err(second) if refusal_code(&second) != Some(404) => {
                anyhow!(
                    "{error:#}\nIts Secret may be left behind ({second:#}). To remove it: {}",
                    self.delete_command()
                )
            }
            _ => error,
        }
    }

    pub fn delete_command(&self) -> String {
        format!("kubectl --namespace {} delete secret {}", self.namespace, self.name)
    }

    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }
}

async fn call<T>(request: impl Future<Output = kube_client::Result<T>>) -> anyhow::Result<T> {
    match tokio::time::timeout(CALL_TIMEOUT, request).await.context("the API server did not answer in time")? {
        Ok(reply) => Ok(reply),
        Err(kube_client::Error::Api(status)) => Err(Refusal { code: status.code, message: status.message }.into()),
        Err(other) => Err(anyhow!("the call to the API server failed: {}", client::failure(other))),
    }
}

fn refusal_code(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<Refusal>().map(|refusal| refusal.code)
}
