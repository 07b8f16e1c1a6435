//! Booleans, counts, sizes and durations as the config spells them.

use std::{num::NonZeroU32, ops::RangeInclusive, time::Duration};

use super::{error::ConfigError, yaml::Node};

/// Far above any use, and low enough that a rate is at least a nanosecond per request.
const MAX_COUNT: u32 = 1_000_000_000;
/// Leaves room to add sizes up without overflow.
const MAX_BYTES: u128 = 1 << 50;

const SIZE_UNITS: [(&str, u128); 9] = [
    ("", 1),
    ("Ki", 1 << 10),
    ("Mi", 1 << 20),
    ("Gi", 1 << 30),
    ("Ti", 1 << 40),
    ("k", 1_000),
    ("M", 1_000_000),
    ("G", 1_000_000_000),
    ("T", 1_000_000_000_000),
];

impl Node {
    /// Takes the YAML 1.1 words too, as Kubernetes does.
    pub fn boolean(&self) -> Result<bool, ConfigError> {
        self.scalar("true or false", |text| match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => None,
        })
    }

    pub fn positive(&self) -> Result<NonZeroU32, ConfigError> {
        self.scalar(&format!("a whole number from 1 to {MAX_COUNT}"), |text| {
            // YAML versions disagree on whether a leading zero means octal.
            text.parse::<NonZeroU32>().ok().filter(|number| number.get() <= MAX_COUNT && !text.starts_with('0'))
        })
    }

    pub fn count(&self) -> Result<usize, ConfigError> {
        self.positive().map(|number| number.get() as usize)
    }

    pub fn bytes(&self) -> Result<usize, ConfigError> {
        self.scalar("a size above zero, such as 65536, 512Ki, 256Mi or 1.5Gi", parse_size)
    }

    pub fn duration(&self, range: RangeInclusive<Duration>) -> Result<Duration, ConfigError> {
        let [shortest, longest] = [range.start(), range.end()].map(|end| humantime::format_duration(*end));
        self.scalar(&format!("a duration with a unit, from {shortest} to {longest}"), |text| {
            humantime::parse_duration(text).ok().filter(|duration| range.contains(duration))
        })
    }
}

fn parse_size(text: &str) -> Option<usize> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let (_, unit) = SIZE_UNITS.iter().find(|(suffix, _)| *suffix == &text[number.len()..])?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if *unit == 1 && !fraction.is_empty() {
        return None;
    }
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let bytes = digits.checked_mul(*unit)? / 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
    usize::try_from(bytes).ok().filter(|_| (1..=MAX_BYTES).contains(&bytes))
}
