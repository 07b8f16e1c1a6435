//! What is wrong with a config file, and where.

use std::fmt;

/// A place in the file. Both numbers start at 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Position {
    pub line: usize,
    pub column: usize,
}

impl Position {
    /// The place of whatever follows `text`.
    pub fn after(text: &str) -> Self {
        let last_line = text.rsplit('\n').next().unwrap_or_default();
        Self { line: text.matches('\n').count() + 1, column: last_line.chars().count() + 1 }
    }

    pub fn error(self, message: impl fmt::Display) -> ConfigError {
        ConfigError { at: self, message: message.to_string() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {}, column {}: {message}", at.line, at.column)]
pub struct ConfigError {
    at: Position,
    message: String,
}

/// The candidate that `given` most resembles, if it resembles one.
pub(super) fn nearest<'a>(given: &str, candidates: &[&'a str]) -> Option<&'a str> {
    let given = given.to_lowercase();
    candidates
        .iter()
        .map(|&candidate| (strsim::jaro_winkler(&given, &candidate.to_lowercase()), candidate))
        .filter(|(likeness, _)| *likeness >= 0.75)
        .max_by(|left, right| left.0.total_cmp(&right.0))
        .map(|(_, candidate)| candidate)
}

/// Advice for a word that is none of `valid`.
pub(super) fn suggest(given: &str, valid: &[&str]) -> String {
    let all = valid.join(", ");
    match nearest(given, valid) {
        Some(nearest) => format!("did you mean {nearest:?}? (valid here: {all})"),
        None => format!("valid here: {all}"),
    }
}
