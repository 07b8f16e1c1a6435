//! The options of a list or a watch, validated by the server's rules.

use std::time::Duration;

use super::{ContinueToken, FieldSelector, IncludeObject, LabelSelector, Query, RequestInfo, Status};

/// Selectors are tested against every event in scope, so their cost needs a bound.
const MAX_SELECTOR_BYTES: usize = 8 * 1024;

const KNOWN_PARAMETERS: [&str; 13] = [
    "allowWatchBookmarks",
    "continue",
    "fieldSelector",
    "includeObject",
    "labelSelector",
    "limit",
    "pretty",
    "resourceVersion",
    "resourceVersionMatch",
    "sendInitialEvents",
    "timeout",
    "timeoutSeconds",
    "watch",
];

#[derive(Clone, Debug)]
pub struct ReadOptions {
    pub labels: LabelSelector,
    pub label_text: String,
    pub fields: FieldSelector,
    pub include_object: IncludeObject,
    /// Parameters that a newer server may act on.
    pub unknown: Vec<(String, String)>,
    pub limit: Option<usize>,
    pub freshness: ListFreshness,
    /// The resourceVersion for an aggregated API, which need not be a number.
    pub opaque_revision: String,
    pub start: WatchStart,
    /// Whether `sendInitialEvents=true` asks for the objects, as an informer does in place of a list.
    pub is_streaming_list: bool,
    pub bookmarks: bool,
    /// Whether a bookmark follows the initial events.
    pub closing_bookmark: bool,
    pub timeout: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ListFreshness {
    /// No resourceVersion: every write that finished before the request is included.
    Consistent,
    /// Zero means any state.
    AtLeast(u64),
    /// `implied` if it came from a `limit` beside the resourceVersion, as in a paging informer's relist.
    Exactly {
        revision: u64,
        implied: bool,
    },
    NextPage(ContinueToken),
    ServersNextPage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchStart {
    /// The objects first, as ADDED events, from a state with the `freshness` of a list.
    WithState,
    /// Changes only, from a moment with the `freshness` of a list.
    FromNow,
    After(u64),
}

impl ReadOptions {
    pub fn parse(request: &RequestInfo, query: &Query<'_>) -> Result<Self, Status> {
        Self::read(request, query, query.get("resourceVersion").unwrap_or_default())
    }

    /// For a type whose revisions mean nothing to the proxy. Any state is read as the current one.
    pub fn parse_opaque(request: &RequestInfo, query: &Query<'_>) -> Result<Self, Status> {
        let revision = query.get("resourceVersion").unwrap_or_default();
        if matches!(revision, "" | "0") || query.get("resourceVersionMatch") == Some("Exact") {
            return Self::parse(request, query);
        }
        let mut options = Self::read(request, query, "0")?;
        if request.attributes.verb == "watch" && !options.is_streaming_list {
            (options.start, options.opaque_revision) = (WatchStart::After(0), revision.to_owned());
        }
        Ok(options)
    }

    fn read(request: &RequestInfo, query: &Query<'_>, revision: &str) -> Result<Self, Status> {
        if query.malformed {
            return Err(Status::bad_request("the query has a raw ';' or an invalid escape"));
        }
        let label_text = selector_text(query, "labelSelector")?;
        let mut fields = FieldSelector::parse(selector_text(query, "fieldSelector")?).map_err(Status::bad_request)?;
        let name = &request.attributes.name;
        if request.legacy_watch && !name.is_empty() {
            if fields.terms.is_empty() {
                fields.require("metadata.name", name);
            } else if fields.required("metadata.name") != Some(name) {
                return Err(Status::bad_request("fieldSelector metadata.name doesn't match requested name"));
            }
        }
        let include_object = match query.get("includeObject").unwrap_or_default() {
            "" | "Metadata" => IncludeObject::Metadata,
            "Object" => IncludeObject::Object,
            "None" => IncludeObject::None,
            other => {
                return Err(Status::bad_request(format!("includeObject {other:?} is not Metadata, Object or None")));
            }
        };
        let unknown = query.pairs().filter(|(key, _)| !KNOWN_PARAMETERS.contains(key));
        let bookmarks = query.flag("allowWatchBookmarks") == Some(true);
        let mut options = Self {
            labels: LabelSelector::parse(label_text).map_err(Status::bad_request)?,
            label_text: label_text.to_owned(),
            fields,
            include_object,
            unknown: unknown.map(|(key, value)| (key.to_owned(), value.to_owned())).collect(),
            limit: integer(query, "limit")?.and_then(|limit| usize::try_from(limit).ok()).filter(|limit| *limit > 0),
            freshness: ListFreshness::Consistent,
            opaque_revision: String::new(),
            start: WatchStart::WithState,
            is_streaming_list: query.flag("sendInitialEvents") == Some(true),
            bookmarks,
            closing_bookmark: bookmarks && query.flag("watch") == Some(true),
            timeout: integer(query, "timeoutSeconds")?
                .filter(|seconds| *seconds != 0)
                .map(|seconds| Duration::from_secs(seconds.clamp(0, u32::MAX.into()).unsigned_abs())),
        };
        let revision = match revision {
            "" => None,
            text => Some(parse_revision(text)?),
        };
        // The server goes by the parameter here, even on a `/watch/` path.
        if query.get("sendInitialEvents").is_some() && query.flag("watch") != Some(true) {
            return Err(Status::invalid("sendInitialEvents is forbidden for list"));
        }
        if request.attributes.verb == "watch" {
            options.read_watch_start(query, revision)?;
        } else {
            options.read_list_freshness(query, revision)?;
        }
        Ok(options)
    }

    /// Whether the watch keeps a list up to date, so that it must cover all that its caller may list.
    pub fn follows_list(&self) -> bool {
        self.start != WatchStart::WithState || self.is_streaming_list
    }

    fn read_list_freshness(&mut self, query: &Query<'_>, revision: Option<u64>) -> Result<(), Status> {
        if let Some(timeout) = query.get("timeout").filter(|text| !text.is_empty() && !is_go_duration(text)) {
            return Err(Status::bad_request(format!("timeout {timeout:?} is not a duration")));
        }
        let token = query.get("continue").unwrap_or_default();
        self.freshness = match (token, query.get("resourceVersionMatch").unwrap_or_default(), revision) {
            ("", "", None) => ListFreshness::Consistent,
            ("", "" | "NotOlderThan", Some(0)) => {
                self.limit = None;
                ListFreshness::AtLeast(0)
            }
            ("", "", Some(revision)) if self.limit.is_some() => ListFreshness::Exactly { revision, implied: true },
            ("", "" | "NotOlderThan", Some(revision)) => ListFreshness::AtLeast(revision),
            ("", "Exact", Some(revision @ 1..)) => ListFreshness::Exactly { revision, implied: false },
            (_, "", None | Some(0)) => match ContinueToken::decode(token) {
                Some(token) => ListFreshness::NextPage(token),
                None if ContinueToken::is_servers(token) => ListFreshness::ServersNextPage,
                None => return Err(Status::bad_request("invalid continue token")),
            },
            (_, "", Some(_)) => {
                return Err(Status::bad_request("specifying resource version is not allowed when using continue"));
            }
            (_, rule, _) => {
                return Err(Status::invalid(format!(
                    "resourceVersionMatch {rule:?} is unknown, or does not go with this resourceVersion and continue"
                )));
            }
        };
        Ok(())
    }

    fn read_watch_start(&mut self, query: &Query<'_>, revision: Option<u64>) -> Result<(), Status> {
        let rule = query.get("resourceVersionMatch").unwrap_or_default();
        let send_state = query.flag("sendInitialEvents");
        if rule != if send_state.is_some() { "NotOlderThan" } else { "" } {
            return Err(Status::invalid("sendInitialEvents and resourceVersionMatch=NotOlderThan need each other"));
        }
        if query.get("continue").is_some_and(|token| !token.is_empty()) {
            return Err(Status::invalid("continue is forbidden for watch"));
        }
        self.limit = None;
        self.freshness = revision.map_or(ListFreshness::Consistent, ListFreshness::AtLeast);
        self.start = match (send_state, revision) {
            (Some(true), _) | (None, None | Some(0)) => WatchStart::WithState,
            (Some(false), None | Some(0)) => WatchStart::FromNow,
            (Some(false) | None, Some(revision)) => WatchStart::After(revision),
        };
        Ok(())
    }
}

fn selector_text<'a>(query: &'a Query<'_>, key: &str) -> Result<&'a str, Status> {
    match query.get(key).unwrap_or_default() {
        text if text.len() <= MAX_SELECTOR_BYTES => Ok(text),
        _ => Err(Status::bad_request(format!("{key} is longer than the proxy's limit of {MAX_SELECTOR_BYTES} bytes"))),
    }
}

fn integer(query: &Query<'_>, key: &str) -> Result<Option<i64>, Status> {
    let parse = |text: &str| text.parse().map_err(|_| Status::bad_request(format!("{key} {text:?} is not an integer")));
    query.get(key).map(parse).transpose()
}

/// Numbers with units, such as `1m30.5s`.
fn is_go_duration(text: &str) -> bool {
    let text = text.strip_prefix(['+', '-']).unwrap_or(text);
    let is_numeric = |character: char| character.is_ascii_digit() || character == '.';
    let mut numbers = text.split(|character| !is_numeric(character)).filter(|number| !number.is_empty());
    let mut units = text.split(is_numeric).filter(|unit| !unit.is_empty());
    text == "0"
        || (text.starts_with(is_numeric)
            && !text.ends_with(is_numeric)
            && numbers.all(|number| number.parse::<f64>().is_ok())
            && units.all(|unit| ["ns", "us", "µs", "μs", "ms", "s", "m", "h"].contains(&unit)))
}

/// etcd's revisions fit an `i64`, which leaves room to add one. The server tells `00` from `0`, so that is refused.
fn parse_revision(text: &str) -> Result<u64, Status> {
    let revision = text.parse::<i64>().ok().filter(|revision| *revision >= 0 && revision.to_string() == text);
    revision.map(i64::unsigned_abs).ok_or_else(|| Status::bad_request(format!("invalid resource version {text:?}")))
}
