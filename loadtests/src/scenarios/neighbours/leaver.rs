//! A member of the quiet tenant who keeps losing the only grant that it has.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::json;
use testbed::{Client, Watch};
use tokio::sync::watch;
use tokio::time::timeout;

use super::diary::Diary;
use super::requests::{LIST, Step, insist, next};
use crate::pacing::millis_between;
use crate::tenants::{RBAC, Tenant};

pub struct Leaver<'a> {
    pub tenant: &'a Tenant,
    pub client: Client,
    pub admin: &'a Client,
    pub diary: &'a Diary,
}

impl Leaver<'_> {
    /// The last revocation comes after the sender of `stopped` is dropped.
    pub async fn leave_again_and_again(&self, pause: Duration, mut stopped: watch::Receiver<()>) -> Result<()> {
        let target = format!("{LIST}&watch=true");
        loop {
            // Until the proxy has learned of the grant, it refuses.
            let open = async { insist(&self.client, &target).await.context("refused") };
            let watch = self.diary.attempt("a watch after a grant", open).await;
            let is_last = timeout(pause, stopped.changed()).await.is_ok();
            if let Some(watch) = watch {
                self.revoke(watch).await?;
            }
            if is_last {
                return Ok(());
            }
        }
    }

    /// Times the end of the watch, and then grants the right again.
    async fn revoke(&self, mut watch: Watch) -> Result<()> {
        let Self { tenant, admin, diary, .. } = self;
        let bindings = format!("{RBAC}/namespaces/{}/rolebindings", tenant.namespace);
        let path = format!("{bindings}/{}", tenant.namespace);
        let mut binding = admin.get(&path).json().await?;
        let mut until_end = async || while let Ok(Step::Event(_)) = next(&mut watch).await {};
        if timeout(Duration::from_millis(1), until_end()).await.is_ok() {
            diary.seen.borrow_mut().errors.push("a watch ended before its grant was revoked".to_owned());
            return Ok(());
        }

        admin.delete(&path).send().await?.ok()?;
        let revoked = Instant::now();
        let _ = timeout(diary.patience, until_end()).await;
        diary.seen.borrow_mut().revocations.push(millis_between(revoked, Instant::now()));
        binding["metadata"] = json!({"name": tenant.namespace});
        admin.post(&bindings, &binding).send().await?.ok().map(drop)
    }
}
