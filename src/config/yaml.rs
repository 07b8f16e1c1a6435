//! From bytes to a tree of YAML nodes that know their position.
//!
//! Scalars stay text, so a group called `007` or `no` is read as written, and a key without a value stays distinct
//! from a missing key. Deserializing with serde would lose both.

use std::collections::{HashMap, HashSet};

use serde_saphyr::granit_parser::{Event, Marker, Parser, ScalarStyle, StrInput};

use super::error::{ConfigError, Position};

/// The deepest setting is at level 7.
const MAX_DEPTH: usize = 32;
/// Bounds the bytes that anchors and aliases may copy.
const MAX_COPIED_BYTES: usize = 64 << 20;

#[derive(Clone, Debug)]
pub(super) struct Node {
    pub at: Position,
    /// Such as `tenants[0].match`; empty for the root.
    pub path: String,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub(super) enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub key: String,
    pub at: Position,
    pub node: Node,
}

impl Node {
    /// Roughly the memory that a copy takes.
    fn size(&self) -> usize {
        let content = match &self.value {
            Value::Null => 0,
            Value::Text(text) => text.len(),
            Value::List(items) => items.iter().map(Self::size).sum(),
            Value::Map(entries) => entries.iter().map(|entry| entry.key.len() + entry.node.size()).sum(),
        };
        size_of::<Entry>() + self.path.len() + content
    }

    fn depth(&self) -> usize {
        let deepest = match &self.value {
            Value::Null | Value::Text(_) => None,
            Value::List(items) => items.iter().map(Self::depth).max(),
            Value::Map(entries) => entries.iter().map(|entry| entry.node.depth()).max(),
        };
        1 + deepest.unwrap_or(0)
    }
}

/// The file's text with `\n` line ends, from UTF-8 or from the UTF-16 that PowerShell writes.
pub(super) fn decode(bytes: &[u8]) -> Result<String, ConfigError> {
    let (text, encoding, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    if is_damaged {
        let valid = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        return Err(
            Position::after(valid).error(format!("this is not {} text; save the file as UTF-8", encoding.name()))
        );
    }
    match text.find('\0') {
        Some(offset) => Err(Position::after(&text[..offset]).error("a NUL byte: the file is damaged or is not UTF-8")),
        None => Ok(text),
    }
}

/// A no-break space, as pasted from a web page, where YAML needs a plain one. The parser's own error would mislead.
pub(super) fn misplaced_no_break_space(text: &str) -> Option<ConfigError> {
    text.lines().enumerate().find_map(|(index, line)| {
        let (before, _) = line.split_once('\u{a0}')?;
        let is_syntax = !before.contains('#') && (before.trim().is_empty() || before.ends_with([':', '-']));
        let at = Position { line: index + 1, column: before.chars().count() + 1 };
        is_syntax.then(|| at.error("this is a no-break space; type a plain space instead"))
    })
}

/// The file's one document. Empty documents, as a stray `---` makes, do not count.
pub(super) fn parse(text: &str) -> Result<Node, ConfigError> {
    let mut reader = Reader { events: Parser::new_from_str(text), anchors: HashMap::new(), copied_bytes: 0 };
    let mut root = None;
    loop {
        let (event, at) = reader.next()?;
        match event {
            Event::StreamEnd => break,
            Event::StreamStart | Event::DocumentStart(..) | Event::DocumentEnd => {}
            event => {
                let node = reader.node(event, at, String::new(), 0)?;
                if !matches!(node.value, Value::Null) && root.replace(node).is_some() {
                    return Err(at.error("a second YAML document starts here; the config is a single document"));
                }
            }
        }
    }
    root.ok_or_else(|| Position::after("").error("the file is empty or holds only comments; write {} for the defaults"))
}

struct Reader<'a> {
    events: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    copied_bytes: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Position), ConfigError> {
        let position = |marker: &Marker| Position { line: marker.line(), column: marker.col() + 1 };
        loop {
            match self.events.next() {
                Some(Ok((Event::Comment(..) | Event::Anchor(..), _))) => {}
                Some(Ok((event, span))) => return Ok((event, position(&span.start))),
                Some(Err(error)) => return Err(position(error.marker()).error(format!("bad YAML: {}", error.info()))),
                None => return Ok((Event::StreamEnd, Position::after(""))),
            }
        }
    }

    fn node(&mut self, event: Event<'a>, at: Position, path: String, depth: usize) -> Result<Node, ConfigError> {
        if let Some(tag) = event.tag().filter(|tag| !tag.is_yaml_core_schema()) {
            return Err(at.error(format!("the YAML tag {:?} is not supported", tag.original())));
        }
        let anchor = event.anchor_id();
        let value = match event {
            _ if depth > MAX_DEPTH => return Err(at.error("this is nested too deeply")),
            Event::Scalar(text, ScalarStyle::Plain, ..) if matches!(&*text, "" | "~" | "null" | "Null" | "NULL") => {
                Value::Null
            }
            Event::Scalar(text, ..) => Value::Text(text.into_owned()),
            Event::SequenceStart(..) => Value::List(self.items(&path, depth + 1)?),
            Event::MappingStart(..) => Value::Map(self.entries(&path, depth + 1)?),
            Event::Alias(id) => self.alias(id, at, depth)?,
            _ => return Err(at.error("bad YAML: expected a value")),
        };
        let node = Node { at, path, value };
        if let Some(id) = anchor {
            self.count_copy(node.size(), at)?;
            self.anchors.insert(id, node.clone());
        }
        Ok(node)
    }

    fn alias(&mut self, id: usize, at: Position, depth: usize) -> Result<Value, ConfigError> {
        let anchored = self.anchors.get(&id).ok_or_else(|| at.error("an alias cannot be inside its own anchor"))?;
        if depth + anchored.depth() > MAX_DEPTH {
            return Err(at.error("this is nested too deeply"));
        }
        let (size, value) = (anchored.size(), anchored.value.clone());
        self.count_copy(size, at)?;
        Ok(value)
    }

    fn count_copy(&mut self, bytes: usize, at: Position) -> Result<(), ConfigError> {
        self.copied_bytes += bytes;
        if self.copied_bytes > MAX_COPIED_BYTES {
            return Err(at.error("the aliases expand to too much data"));
        }
        Ok(())
    }

    fn items(&mut self, path: &str, depth: usize) -> Result<Vec<Node>, ConfigError> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(items),
                (event, at) => items.push(self.node(event, at, format!("{path}[{}]", items.len()), depth)?),
            }
        }
    }

    fn entries(&mut self, path: &str, depth: usize) -> Result<Vec<Entry>, ConfigError> {
        let (mut entries, mut merged, mut keys) = (Vec::new(), Vec::new(), HashSet::new());
        loop {
            let (key, at) = match self.next()? {
                (Event::MappingEnd, _) => break,
                (Event::Scalar(key, ..), at) => (key.into_owned(), at),
                (_, at) => return Err(at.error("a key must be plain text; is this an unrendered template?")),
            };
            if !keys.insert(key.clone()) {
                return Err(at.error(format!("duplicate key {key:?}")));
            }
            let (event, value_at) = self.next()?;
            let child_path =
                format!("{path}{}{:.253}", if path.is_empty() { "" } else { "." }, key.escape_debug().to_string());
            let mut node = self.node(event, value_at, child_path, depth)?;
            if matches!(node.value, Value::Null) {
                // The parser places a missing value at whatever comes next, which may be lines away.
                node.at = at;
            }
            if key == "<<" {
                merged = merged_entries(node)?;
            } else {
                entries.push(Entry { key, at, node });
            }
        }
        entries.extend(merged.into_iter().filter(|entry: &Entry| keys.insert(entry.key.clone())));
        Ok(entries)
    }
}

fn merged_entries(source: Node) -> Result<Vec<Entry>, ConfigError> {
    match source.value {
        Value::Map(entries) => Ok(entries),
        Value::List(sources) => Ok(sources.into_iter().map(merged_entries).collect::<Result<Vec<_>, _>>()?.concat()),
        Value::Null | Value::Text(_) => Err(source.at.error("`<<` merges a mapping or a list of mappings")),
    }
}
