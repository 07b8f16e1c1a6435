//! What is the same in every run.

use std::time::Duration;

pub const STALENESS_BOUND: Duration = Duration::from_secs(10);
/// As keys these sort `a-b/`, `a/`, `b/`, unlike the names themselves.
pub const NAMESPACES: [&str; 3] = ["a", "a-b", "b"];
pub const NAMES: [&str; 2] = ["x", "y"];
pub const COLOURS: [&str; 2] = ["red", "blue"];
pub const VOLUMES: [&str; 3] = ["x", "y", "z"];
pub const POOLS: [&str; 3] = ["fast", "slow", "spare"];
pub const GROUP: &str = "team";
