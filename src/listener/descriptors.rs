//! The process's limit on open files, which connections must not use up.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// For the admin port's connections, those to the API server, and files.
const RESERVE: u64 = 512;
/// A tunnel has a connection of its own to the API server.
const PER_CONNECTION: u64 = 2;

/// Raises the soft limit, and returns how many of the `wanted` connections fit under it.
pub fn make_room_for(wanted: usize) -> usize {
    let needed = (wanted as u64).saturating_mul(PER_CONNECTION).saturating_add(RESERVE);
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    // macOS has no hard limit, but refuses a soft one without a bound.
    let raised = Some(maximum.unwrap_or(needed));
    if current.is_some() && current < raised {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: raised, maximum });
    }
    let Some(limit) = getrlimit(Resource::Nofile).current.filter(|limit| *limit < needed) else { return wanted };
    let fitting = ((limit - RESERVE.min(limit / 2)) / PER_CONNECTION).max(1);
    let fitting = usize::try_from(fitting).map_or(wanted, |fitting| fitting.min(wanted));
    if fitting < wanted {
        tracing::warn!(
            "--max-connections is lowered from {wanted} to {fitting}: it needs {needed} open files, and the limit is {limit}"
        );
    }
    fitting
}
