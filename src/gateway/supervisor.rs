//! Looks at every open response and upload once a second, for what the response cannot notice by itself:
//! a credential that has lapsed, its timeout, a client that has stopped reading, and the proxy's shutdown.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use dashmap::DashMap;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    access::{Access, Lease},
    authn::{Authenticator, Session},
    config::SharedConfig,
    feed::{Feeds, Seat},
    stream::{Activity, Control, Ending, Task, ViewState},
    tasks::Tasks,
};

const TICK: Duration = Duration::from_secs(1);
/// A drain spreads its endings over finer ticks.
const DRAIN_TICK: Duration = Duration::from_millis(100);
const STALL_LIMIT: Duration = Duration::from_secs(30);
/// How long a client that is not reading gets to read its stream's ending.
const LAST_WORDS: Duration = Duration::from_secs(3);

pub(super) struct Supervised {
    control: Arc<Control>,
    /// False for logs and tunnels, which a person may well pause.
    must_be_read: bool,
    stalled_since: Option<Instant>,
    ended_at: Option<Instant>,
    /// When in a drain it ends, from 0 to 1.
    turn: f32,
    pub is_watch: bool,
    /// Only streams have one.
    pub session: Option<Arc<Session>>,
    pub leases: Box<[Arc<Lease>]>,
    pub seat: Option<Arc<Seat>>,
    pub deadline: Option<Instant>,
    pub task: Option<Task>,
}

impl Supervised {
    pub fn new(control: Arc<Control>, must_be_read: bool) -> Self {
        Self {
            control,
            must_be_read,
            stalled_since: None,
            ended_at: None,
            turn: fastrand::f32(),
            is_watch: false,
            session: None,
            leases: Box::default(),
            seat: None,
            deadline: None,
            task: None,
        }
    }

    /// A watch gets its timer only now, since each delivery would have to touch one in its body.
    fn time_out_if_near(&mut self, now: Instant, tasks: &Tasks) {
        if let Some(deadline) = self.deadline.take_if(|deadline| *deadline <= now + 2 * TICK) {
            let (seat, control) = (self.seat.clone(), self.control.clone());
            tasks.vital("the timeout of a watch", async move {
                sleep_until(deadline).await;
                // Its client could not resume from before a transition.
                while control.view() == ViewState::Changing
                    && control.ending().is_none()
                    && deadline.elapsed() < STALL_LIMIT
                {
                    sleep(DRAIN_TICK).await;
                }
                finish(seat.as_deref(), &control, Ending::Timeout);
            });
        }
    }
}

fn finish(seat: Option<&Seat>, control: &Control, ending: Ending) {
    match seat {
        Some(seat) => seat.finish(ending),
        None => control.end(ending),
    }
}

/// What holds for every response in one pass.
struct Pass {
    now: Instant,
    review_interval: Duration,
    confirm: bool,
    rbac_holds: bool,
    /// How far the drain has got, from 0 to 1.
    drained: Option<f32>,
}

pub(super) struct Supervisor {
    access: Arc<Access>,
    authenticator: Arc<Authenticator>,
    config: SharedConfig,
    tasks: Tasks,
    open: DashMap<u64, Box<Supervised>>,
    last_id: AtomicU64,
    /// When the drain began, and its period.
    drain: OnceLock<(Instant, Duration)>,
}

impl Supervisor {
    pub fn start(
        access: Arc<Access>,
        authenticator: Arc<Authenticator>,
        config: SharedConfig,
        tasks: &Tasks,
    ) -> Arc<Self> {
        let (open, last_id, drain) = Default::default();
        let supervisor = Arc::new(Self { access, authenticator, config, tasks: tasks.clone(), open, last_id, drain });
        tasks.vital("the supervisor of open responses", supervisor.clone().supervise());
        supervisor
    }

    pub fn add(&self, mut response: Supervised) -> u64 {
        response.time_out_if_near(Instant::now(), &self.tasks);
        let id = self.last_id.fetch_add(1, Relaxed);
        self.open.insert(id, Box::new(response));
        id
    }

    pub fn remove(&self, id: u64) {
        self.open.remove(&id);
    }

    async fn supervise(self: Arc<Self>) {
        loop {
            let drain = self.drain.get();
            sleep(if drain.is_some() { DRAIN_TICK } else { TICK }).await;
            let config = self.config.load();
            let pass = Pass {
                now: Instant::now(),
                review_interval: config.authentication.review_interval,
                confirm: config.authorization.confirm,
                rbac_holds: self.access.is_holding(),
                drained: drain.map(|(began, period)| began.elapsed().div_duration_f32((*period).max(DRAIN_TICK))),
            };
            self.open.iter_mut().for_each(|mut response| self.look_at(&mut response, &pass));
        }
    }

    fn look_at(&self, response: &mut Supervised, pass: &Pass) {
        let Pass { now, review_interval, confirm, rbac_holds, drained } = *pass;
        response.time_out_if_near(now, &self.tasks);
        let activity = response.control.look();
        response.stalled_since = (activity == Activity::Stalled).then(|| response.stalled_since.unwrap_or(now));
        let stalled_for = response.stalled_since.map_or(Duration::ZERO, |since| now - since);
        let control = &response.control;

        if let Some(session) = &response.session {
            let mut held = self.authenticator.keep_reviewed(session, review_interval, now).unwrap_or_else(|ending| {
                control.end(ending);
                false
            });
            for lease in &response.leases {
                held |= self.access.keep_reviewed(lease, confirm, review_interval, now);
            }
            control.set_held(held);
            if activity == Activity::Held && !held && !rbac_holds {
                control.wake();
            }
        }
        if control.ending().is_some() {
            let ended_at = *response.ended_at.get_or_insert(now);
            if stalled_for > LAST_WORDS || now - ended_at > STALL_LIMIT {
                response.task.take().inspect(Task::cut);
            }
        } else if response.must_be_read && stalled_for > STALL_LIMIT {
            control.end(Ending::SlowReader);
        } else if let Some(drained) = drained.filter(|_| response.session.is_some()) {
            // Watches resume elsewhere. Logs and tunnels cannot, so they get the whole period.
            if drained >= if response.is_watch { response.turn } else { 1.0 } {
                finish(response.seat.as_deref(), control, Ending::Draining);
            }
        }
    }

    /// Ends every stream, spread over `period`, and keeps their last bookmarks current. It never returns.
    ///
    /// A replica that has just started can resume a watch only from a revision after its own start.
    pub async fn drain(&self, feeds: &Feeds, period: Duration) {
        loop {
            let feeds = feeds.running();
            let barriers = join_all(feeds.iter().filter(|feed| feed.stats().watchers > 0).map(|feed| feed.catch_up()));
            let _ = tokio::time::timeout(LAST_WORDS, barriers).await;
            self.drain.get_or_init(|| (Instant::now(), period));
            sleep(DRAIN_TICK).await;
        }
    }
}
