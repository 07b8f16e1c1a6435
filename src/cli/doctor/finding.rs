//! What a check has found.

use std::fmt::Display;

use super::command::Kubectl;

/// More names than these would bury the sentence that they stand in.
const MAX_NAMED: usize = 8;

pub struct Finding {
    /// Otherwise it is a note, which leaves the exit code alone.
    pub is_problem: bool,
    pub message: String,
    pub cure: String,
    /// Carries out the cure.
    pub command: Option<Kubectl>,
}

impl Finding {
    pub fn problem(message: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { is_problem: true, message: message.into(), cure: cure.into(), command: None }
    }

    pub fn note(message: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { is_problem: false, ..Self::problem(message, cure) }
    }

    pub fn with(self, command: impl Into<Option<Kubectl>>) -> Self {
        Self { command: command.into(), ..self }
    }
}

/// `a, b, c`, or the first few and how many more there are.
pub fn some_of(names: impl IntoIterator<Item = impl Display>) -> String {
    let mut names = names.into_iter();
    let first = names.by_ref().take(MAX_NAMED).map(|name| name.to_string()).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}
