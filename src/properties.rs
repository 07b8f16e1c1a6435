//! Property tests that try the same cases on every run.

use std::fmt::Debug;

use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed, TestRunner},
};

const CASES: u32 = 1000;

/// Fails with the smallest input for which `check` panics.
pub fn for_all<T: Debug>(inputs: impl Strategy<Value = T>, check: impl Fn(T)) {
    let config = Config { cases: CASES, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&inputs, |input| {
        check(input);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

/// Text made of a grammar's own words gets much further into its parser than random bytes do.
pub fn words(words: &'static [&'static str], separator: &'static str, most: usize) -> impl Strategy<Value = String> {
    vec(select(words), 0..=most).prop_map(move |words| words.join(separator))
}
