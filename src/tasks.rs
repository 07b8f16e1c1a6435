//! Supervision of background work. Nothing that the proxy depends on can die unnoticed.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use tokio::{sync::watch, task::JoinHandle};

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

    /// Runs work whose panic `recover` can make up for. What `recover` holds is kept until the task ends.
    pub fn recoverable(
        work: impl Future<Output = ()> + Send + 'static,
        recover: impl FnOnce() + Send + 'static,
    ) -> JoinHandle<()> {
        Self::expendable(async move {
            if AssertUnwindSafe(work).catch_unwind().await.is_err() {
                recover();
            }
        })
    }

    /// Runs work for one request or connection. A panic drops what it holds, and so fails only that one.
    #[allow(clippy::disallowed_methods, reason = "every task starts here")]
    pub fn expendable<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        tokio::spawn(work)
    }

    /// Waits for a vital task to die, and returns its name.
    pub async fn death(&self) -> &'static str {
        let mut dead = self.dead.subscribe();
        dead.wait_for(Option::is_some).await.ok().and_then(|name| *name).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn a_task_has_recovered_when_it_ends_and_only_from_a_panic() {
        for panics in [true, false] {
            let (recovered, mut has_recovered) = oneshot::channel();
            let work = async move { assert!(!panics, "on purpose") };
            Tasks::recoverable(work, || recovered.send(()).unwrap()).await.unwrap();
            assert_eq!(
                has_recovered.try_recv(),
                if panics { Ok(()) } else { Err(oneshot::error::TryRecvError::Closed) }
            );
        }
    }
}
