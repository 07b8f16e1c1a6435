//! Leaving an API server that has lost etcd. It still answers pings, and its watches just fall silent.

use std::{
    future::pending,
    sync::{Arc, Weak},
    time::Duration,
};

use arc_swap::ArcSwap;
use http::Method;
use tokio::time::{Instant, sleep, timeout};

use super::{
    connection::Connection,
    mandate::Party,
    own_request,
    settings::{Dial, Settings},
    upload::Upload,
};
use crate::api::{empty_body, read_body};

/// Also the shortest life of a connection to a sick server.
const TICK: Duration = Duration::from_millis(500);
const MIN_SPACING: Duration = Duration::from_secs(1);
/// Between the checks of a connection with watches, unless a feed's probe has vouched for it.
const MIN_ROUTINE: Duration = Duration::from_secs(5);
/// The server gives each of its two checks of etcd 2 s, and one is enough.
const TARGET: &str = "/readyz?exclude=etcd-readiness";
const CHECK_TIMEOUT: Duration = Duration::from_secs(4);
/// The server repeats its last verdict on etcd for a moment.
const RECOVERY: Duration = Duration::from_secs(2);

/// What a connection carries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cargo {
    /// A sick server shows in their answers.
    Calls,
    /// They leave a retired connection by themselves.
    Feeds,
    /// They have to be cut, so that their clients come again.
    Streams,
}

enum Verdict {
    Healthy,
    Sick,
    Unknown,
}

/// Returns only if the connection is to be closed. Unless it `is_own`, it lacks any client certificate of the proxy's.
pub(super) async fn look_after(
    connection: Weak<Connection>,
    cargo: Cargo,
    is_own: bool,
    settings: Arc<ArcSwap<Settings>>,
) {
    let opened = Instant::now();
    let mut checked: Option<Instant> = None;
    // When this server was found sick, and when another was first seen healthy after that.
    let mut illness: Option<(Instant, Option<Instant>)> = None;
    loop {
        sleep(TICK).await;
        let is_needed = |it: &Arc<Connection>| it.is_in_service() || (cargo == Cargo::Streams && it.has_downloads());
        let Some(connection) = connection.upgrade().filter(is_needed) else { return pending().await };
        let (link, now) = (&connection.link, Instant::now());
        if checked.is_some_and(|checked| now < checked + MIN_SPACING) {
            continue;
        }
        // The server would end the connection after an anonymous check, so a suspicion has to do.
        if !is_own && !settings.load_full().needs_no_certificate().await {
            if *link.sightings().sick.lock() > Some(opened) || (cargo == Cargo::Calls && link.take_doubt()) {
                link.retire();
            }
            continue;
        }
        let has_watches = cargo != Cargo::Calls && connection.has_downloads();
        let routine = MIN_ROUTINE.max(*link.sightings().life.lock());
        let is_due = link.take_doubt()
            || illness.is_some()
            || checked.is_none()
            || *link.sightings().sick.lock() > checked
            || (has_watches && checked.max(link.vouched()).is_some_and(|known| now > known + routine));
        if !is_due {
            continue;
        }
        let verdict = timeout(CHECK_TIMEOUT, check(&connection, &settings)).await;
        checked = Some(now);
        match verdict.ok().flatten().unwrap_or(Verdict::Unknown) {
            Verdict::Healthy => {
                *link.sightings().healthy.lock() = Some(now);
                illness = None;
            }
            Verdict::Sick => {
                let (since, alternative) = illness.get_or_insert_with(|| {
                    tracing::debug!("an API server has lost etcd, so new requests take another connection");
                    link.retire();
                    (*link.sightings().sick.lock().insert(Instant::now()), None)
                });
                // If all servers are in trouble, a stream has nowhere better to go.
                if alternative.is_some_and(|seen| now > seen + RECOVERY) {
                    return tracing::warn!("an API server has lost etcd, so its streams are cut");
                }
                *alternative = alternative.or(link.sightings().healthy.lock().filter(|seen| seen > since));
            }
            Verdict::Unknown => {}
        }
    }
}

async fn check(connection: &Arc<Connection>, settings: &ArcSwap<Settings>) -> Option<Verdict> {
    let request = own_request(Method::GET, TARGET, "*/*", empty_body()).ok()?;
    let (head, body) = settings.load_full().prepare(request, Party::Proxy, Dial::Http2).await.ok()?.into_parts();
    let response = connection.send(head, &mut Upload::new(body, None)).await.ok()?;
    // Its own slowness or failure is no reason for the next check.
    connection.link.take_doubt();
    if response.status().is_success() {
        return Some(Verdict::Healthy);
    }
    let report = read_body(response.into_body(), 64 * 1024).await.ok()?;
    memchr::memmem::find(&report, b"[-]etcd failed").map(|_| Verdict::Sick)
}
