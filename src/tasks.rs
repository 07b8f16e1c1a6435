//! Supervision of background work. Nothing that the proxy depends on can die unnoticed.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use tokio::sync::watch;

#[derive(Clone, Default)]
pub struct Tasks {
    /// The name of the first vital task that died.
    dead: watch::Sender<Option<&'static str>>,
}

impl Tasks {
    /// Runs work without which the proxy could serve the wrong objects, or none. Its panic stops the process.
    pub fn vital(&self, name: &'static str, work: impl Future<Output = ()> + Send + 'static) {
        let dead = self.dead.clone();
        Self::recoverable(work, move || {
            dead.send_modify(|first| *first = first.or(Some(name)));
        });
    }

    /// Runs work whose panic `recover` can make up for.
    pub fn recoverable(work: impl Future<Output = ()> + Send + 'static, recover: impl FnOnce() + Send + 'static) {
        tokio::spawn(async move {
            if AssertUnwindSafe(work).catch_unwind().await.is_err() {
                recover();
            }
        });
    }

    /// Waits for a vital task to die, and returns its name.
    pub async fn death(&self) -> &'static str {
        let mut dead = self.dead.subscribe();
        dead.wait_for(Option::is_some).await.ok().and_then(|name| *name).unwrap_or_default()
    }
}
