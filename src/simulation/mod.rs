//! A seeded simulation on a paused clock: two real replicas between a model API server and model informers.
//!
//! Whatever the writes and faults, each informer must converge on exactly its share, see rising revisions outside of
//! transitions, and never be sent an object that it had no right to within the staleness bound. The replicas must stay
//! within their bounds in bytes. In every fifth seed the shares are views of volumes, by their labels and claims.
//!
//! `SIMULATION_SEEDS=17` runs one seed and prints its story. `SIMULATION_SEEDS=0..50000` runs a range.

/// Adds a line to the story of a seed that runs alone.
macro_rules! note {
    ($($text:tt)*) => {
        if let Some(began) = $crate::simulation::STORY_BEGAN.get() {
            eprintln!("{:8.3} {}", began.elapsed().as_secs_f64(), format_args!($($text)*));
        }
    };
}

mod bounds;
mod client;
mod cluster;
mod disturbance;
mod handovers;
mod informer;
mod interest;
mod interleavings;
mod network;
mod quiet;
mod read;
mod rights;
mod scenario;
mod server;
mod setting;
mod watch;

use std::{
    cell::Cell,
    ops::Range,
    panic,
    sync::{
        Once,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
};

use tokio::time::Instant;

use self::scenario::Tally;
use crate::{
    access::RESUME_CHECK,
    feed::{COMPARISON, Change, OMITTED_CHANGE, SHOWS_STATE_LEFT},
};

const SEEDS: Range<u64> = 0..1000;
const SEEDS_VARIABLE: &str = "SIMULATION_SEEDS";

thread_local! {
    static STORY_BEGAN: Cell<Option<Instant>> = const { Cell::new(None) };
    static PANICKED: Cell<bool> = const { Cell::new(false) };
}

/// tokio swallows the panic of a task, which must still fail its seed.
fn notice_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            PANICKED.set(true);
            report(panic);
        }));
    });
}

fn run(seed: u64, tell_story: bool) -> Result<Tally, String> {
    notice_panics();
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let task = runtime.spawn(async move {
        STORY_BEGAN.set(tell_story.then(Instant::now));
        scenario::run(seed).await
    });
    let outcome = runtime.block_on(task);
    drop(runtime);
    outcome.ok().filter(|_| !PANICKED.take()).unwrap_or_else(|| Err("a task panicked".into()))
}

fn chosen_seeds() -> Range<u64> {
    let Ok(text) = std::env::var(SEEDS_VARIABLE) else { return SEEDS };
    let number = |text: &str| text.parse().unwrap_or_else(|_| panic!("{SEEDS_VARIABLE} is not like 17 or 0..5000"));
    text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(start, end)| number(start)..number(end))
}

#[test]
fn informers_converge_on_their_share_and_get_nothing_foreign() {
    let seeds = chosen_seeds();
    let (next, alone) = (AtomicU64::new(seeds.start), seeds.end == seeds.start + 1);
    let work = || {
        let mine = std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|seed| seeds.contains(seed));
        mine.map(|seed| (seed, run(seed, alone))).collect::<Vec<_>>()
    };
    let mut outcomes: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> = (0..thread::available_parallelism().unwrap().get()).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    outcomes.sort();
    let failures: Vec<_> = outcomes
        .iter()
        .filter_map(|(seed, outcome)| Some(format!("{SEEDS_VARIABLE}={seed}: {}", outcome.as_ref().err()?)))
        .collect();
    assert!(failures.is_empty(), "{} of {} seeds failed:\n{}", failures.len(), outcomes.len(), failures.join("\n"));
    let tallies = || outcomes.iter().flat_map(|(_, tally)| tally);
    let events: usize = tallies().map(|tally| tally.events).sum();
    let transitions: u64 = tallies().map(|tally| tally.transitions).sum();
    eprintln!("{} seeds passed, with {events} events and {transitions} transitions", outcomes.len());
    assert!(alone || events > 10 * outcomes.len(), "the informers got too few events to prove anything");
    assert!(alone || 4 * transitions > outcomes.len() as u64, "too few watches adopted a share to prove anything");
}

#[test]
fn a_missing_resume_check_is_caught() {
    RESUME_CHECK.set(false);
    let caught = SEEDS.take(100).find_map(|seed| Some((seed, run(seed, false).err()?)));
    let (seed, failure) = caught.expect("no seed failed without the resume check");
    assert!(failure.contains("did not converge"), "seed {seed}: {failure}");
    RESUME_CHECK.set(true);
    run(seed, false).expect("the same seed passes with the check");
}

#[test]
fn a_transition_that_leaves_out_an_object_is_caught() {
    for change in [Change::Added, Change::Deleted] {
        OMITTED_CHANGE.set(Some(change));
        let caught = SEEDS.take(200).find(|seed| run(*seed, false).is_err());
        OMITTED_CHANGE.set(None);
        run(caught.expect("no seed failed with a broken transition"), false)
            .expect("the same seed passes with a whole one");
    }
}

#[test]
fn an_event_that_shows_what_an_object_became_outside_a_view_is_caught() {
    SHOWS_STATE_LEFT.set(false);
    let caught = SEEDS
        .take(200)
        .filter(|seed| seed % 5 == 4)
        .find(|seed| run(*seed, false).is_err_and(|failure| failure.contains("was sent the foreign object")));
    SHOWS_STATE_LEFT.set(true);
    run(caught.expect("no seed failed with the new state"), false).expect("the same seed passes with the old one");
}

#[test]
fn a_fresh_read_that_compares_nothing_is_caught() {
    COMPARISON.set(false);
    let caught = SEEDS.take(300).find(|seed| run(*seed, false).is_err());
    COMPARISON.set(true);
    run(caught.expect("no seed failed without the comparison"), false).expect("the same seed passes with it");
}
