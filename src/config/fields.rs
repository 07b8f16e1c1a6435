//! Reads mappings, lists and text out of nodes, with errors that name the setting.

use std::fmt::Display;

use super::{
    error::{ConfigError, suggest},
    yaml::{Entry, Node, Value},
};

impl Node {
    pub fn error(&self, message: impl Display) -> ConfigError {
        self.at.error(self.about(message))
    }

    /// An error that points at one of this mapping's keys.
    pub fn key_error(&self, entry: &Entry, message: impl Display) -> ConfigError {
        entry.at.error(self.about(message))
    }

    fn about(&self, message: impl Display) -> String {
        if self.path.is_empty() { message.to_string() } else { format!("{}: {message}", self.path) }
    }

    pub fn expected(&self, wanted: &str) -> ConfigError {
        self.error(match &self.value {
            Value::Null => format!("has no value; give it {wanted}, or remove it"),
            Value::Text(text) if text.len() > 80 => format!("expected {wanted}, found a long text"),
            Value::Text(text) => format!("expected {wanted}, found {text:?}"),
            Value::List(_) => format!("expected {wanted}, found a list"),
            Value::Map(_) => format!("expected {wanted}, found a mapping"),
        })
    }

    pub fn entries(&self) -> Result<&[Entry], ConfigError> {
        match &self.value {
            Value::Map(entries) => Ok(entries),
            _ => Err(self.expected("a mapping of keys to values")),
        }
    }

    /// This mapping, which may have only the `valid` keys.
    pub fn fields(&self, valid: &[&str]) -> Result<Fields<'_>, ConfigError> {
        let entries = self.entries()?;
        if let Some(entry) = entries.iter().find(|entry| !valid.contains(&entry.key.as_str())) {
            return Err(self.key_error(entry, format!("unknown key {:?}; {}", entry.key, suggest(&entry.key, valid))));
        }
        Ok(Fields { node: self, entries })
    }

    pub fn list<T>(&self, read: impl FnMut(&Self) -> Result<T, ConfigError>) -> Result<Vec<T>, ConfigError> {
        match &self.value {
            Value::List(items) => items.iter().map(read).collect(),
            _ => Err(self.expected("a list, such as [a, b]")),
        }
    }

    /// The scalar as `parse` reads it. `wanted` describes what that accepts.
    pub fn scalar<T>(&self, wanted: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T, ConfigError> {
        match &self.value {
            Value::Text(text) => parse(text),
            _ => None,
        }
        .ok_or_else(|| self.expected(wanted))
    }

    pub fn text(&self) -> Result<String, ConfigError> {
        self.scalar("text", |text| Some(text.to_owned()))
    }

    /// Text that is compared exactly, where a stray space would make it match nothing.
    pub fn name(&self) -> Result<String, ConfigError> {
        self.scalar("a name without outer spaces or control characters", |text| {
            let invisible = |c: char| c.is_control() || matches!(c, '\u{200b}' | '\u{feff}');
            (!text.is_empty() && text.trim() == text && !text.contains(invisible)).then(|| text.to_owned())
        })
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, ConfigError> {
        let words: Vec<&str> = choices.iter().map(|(word, _)| *word).collect();
        let given = self.scalar(&format!("one of {}", words.join(", ")), |text| Some(text.to_owned()))?;
        let chosen = choices.iter().find(|(word, _)| *word == given).map(|(_, value)| *value);
        chosen.ok_or_else(|| self.error(format!("unknown value {given:?}; {}", suggest(&given, &words))))
    }
}

/// A mapping whose keys are all known.
pub(super) struct Fields<'a> {
    node: &'a Node,
    entries: &'a [Entry],
}

impl<'a> Fields<'a> {
    pub fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&'a Node) -> Result<T, ConfigError>,
    ) -> Result<Option<T>, ConfigError> {
        self.entries.iter().find(|entry| entry.key == key).map(|entry| read(&entry.node)).transpose()
    }

    pub fn required<T>(
        &self,
        key: &str,
        read: impl FnOnce(&'a Node) -> Result<T, ConfigError>,
    ) -> Result<T, ConfigError> {
        self.optional(key, read)?.ok_or_else(|| self.node.error(format!("the key {key:?} is missing")))
    }
}
