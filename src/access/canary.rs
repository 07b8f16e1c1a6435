//! Samples served reads against the API server, to notice an authorizer that overrules RBAC.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;

use super::{Access, reviews::Answer};
use crate::{
    api::{Attributes, Identity},
    config::Authentication,
};

const INTERVAL: Duration = Duration::from_secs(1);
/// A disagreement that outlasts this many intervals is no mere lag.
const LASTING: u32 = 3;

#[derive(Default)]
pub(super) struct Canary {
    wants_sample: AtomicBool,
    sample: Mutex<Option<(Arc<Identity>, Attributes)>>,
}

impl Canary {
    pub fn offer(&self, identity: &Arc<Identity>, request: impl FnOnce() -> Attributes) {
        if self.wants_sample.load(Relaxed) && self.wants_sample.swap(false, Relaxed) {
            *self.sample.lock() = Some((identity.clone(), request()));
        }
    }
}

impl Access {
    /// Who has asked for fewer reviews than by default gets fewer of these too.
    fn sample_interval(&self) -> Duration {
        let interval = self.world().config.authentication.review_interval;
        if interval > Authentication::DEFAULT_REVIEW_INTERVAL { interval / 10 } else { INTERVAL }
    }

    pub(super) async fn run_canary(self: Arc<Self>) {
        loop {
            self.canary.wants_sample.store(true, Relaxed);
            tokio::time::sleep(self.sample_interval()).await;
            let Some((identity, request)) = self.canary.sample.lock().take() else { continue };
            let mut denials = 0;
            while self.disagrees(&identity, &request).await {
                denials += 1;
                if denials == LASTING {
                    tracing::error!(
                        user = ?identity.user(),
                        ?request,
                        "the API server denies a read that RBAC allows and the proxy served; set authorization.confirm",
                    );
                    self.metrics.authorization_disagreements.inc();
                    self.metrics.authorization_disagreement.set(1);
                }
                tokio::time::sleep(INTERVAL).await;
            }
            self.metrics.authorization_disagreement.set(0);
        }
    }

    async fn disagrees(&self, identity: &Identity, request: &Attributes) -> bool {
        let world = self.world();
        !world.config.authorization.confirm
            && world.index.allows(identity, request)
            && self.reviews.ask(&world, identity, request).await.and_then(Answer::allows).is_ok_and(|allowed| !allowed)
    }
}
