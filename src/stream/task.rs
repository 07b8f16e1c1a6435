//! The tasks of connections, their HTTP/2 streams and tunnels, which others can cut.
//!
//! A connection and its streams are a crew: they take turns within one task of the runtime. So a frame passes from its
//! stream to the socket without a change of thread, and a client with many streams gets no more turns than one with few.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::tasks::Tasks;

#[derive(Clone)]
pub struct Task(Arc<Member>);

struct Member {
    crew: Crew,
    /// Dropping it cancels the work.
    handle: Mutex<Option<async_task::Task<()>>>,
}

/// The queue of members that have been woken. Each is in it once at most.
type Crew = UnboundedSender<async_task::Runnable>;

tokio::task_local! {
    static CURRENT: Task;
}

impl Task {
    /// Starts the first task of a new crew.
    pub fn spawn(work: impl Future<Output: Send> + Send + 'static) {
        let (crew, mut woken) = unbounded_channel();
        Self::join(crew, work);
        Tasks::expendable(async move {
            // Receiving spends the runtime's budget, so a busy crew makes way for others.
            while let Some(member) = woken.recv().await {
                member.run();
            }
        });
    }

    /// Starts a task in the crew of the current one.
    pub fn spawn_beside(work: impl Future<Output: Send> + Send + 'static) {
        Self::join(CURRENT.with(|current| current.0.crew.clone()), work);
    }

    fn join(crew: Crew, work: impl Future<Output: Send> + Send + 'static) {
        let task = Self(Arc::new(Member { crew: crew.clone(), handle: Mutex::new(None) }));
        let work = futures_util::FutureExt::map(CURRENT.scope(task.clone(), work), drop);
        // Sending fails only once the runtime has stopped. To drop a stream then could take a lock that its waker holds.
        let schedule = move |member| crew.send(member).unwrap_or_else(std::mem::forget);
        // A panic stays in the handle, and spares the rest of the crew.
        let (member, handle) = async_task::Builder::new().propagate_panic(true).spawn(|()| work, schedule);
        *task.0.handle.lock() = Some(handle);
        member.schedule();
    }

    pub fn current() -> Option<Self> {
        CURRENT.try_with(Clone::clone).ok()
    }

    /// The work is dropped at its crew's next turn.
    pub fn cut(&self) {
        let handle = self.0.handle.lock().take();
        drop(handle);
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn a_cut_or_a_panic_ends_one_member_and_the_crew_ends_with_its_last() {
        let (name, named) = oneshot::channel();
        let [(cut, was_cut), (crashed, has_crashed), (go_on, may_go_on), (done, is_done)] =
            [(); 4].map(|()| oneshot::channel::<()>());
        Task::spawn(async {
            Task::spawn_beside(async move {
                let _held = cut;
                assert!(name.send(Task::current().unwrap()).is_ok());
                pending::<()>().await;
            });
            Task::spawn_beside(async move {
                let _held = crashed;
                panic!("on purpose");
            });
            may_go_on.await.unwrap();
            done.send(()).unwrap();
        });
        named.await.unwrap().cut();
        assert!(was_cut.await.is_err() && has_crashed.await.is_err());
        go_on.send(()).unwrap();
        is_done.await.unwrap();
        tokio::task::yield_now().await;
        assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
    }

    #[tokio::test]
    async fn a_crew_that_is_never_idle_lets_others_run() {
        let (stop, mut stopped) = oneshot::channel();
        let (done, is_done) = oneshot::channel();
        Task::spawn(async move {
            std::future::poll_fn(|context| {
                context.waker().wake_by_ref();
                stopped.try_recv().map_or(std::task::Poll::Pending, std::task::Poll::<()>::Ready)
            })
            .await;
            done.send(()).unwrap();
        });
        tokio::spawn(async { stop.send(()) });
        is_done.await.unwrap();
    }
}
