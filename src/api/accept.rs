//! Content negotiation. The proxy speaks JSON only, which clients that prefer protobuf also accept.

use http::{HeaderMap, HeaderName, header};

/// How objects are presented.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Object,
    Metadata(MetaVersion),
    Table(MetaVersion, IncludeObject),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetaVersion {
    V1,
    V1Beta1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IncludeObject {
    None,
    Metadata,
    Object,
}

impl Form {
    pub fn is_table(self) -> bool {
        matches!(self, Self::Table(..))
    }
}

impl MetaVersion {
    pub fn api_version(self) -> &'static str {
        match self {
            Self::V1 => "meta.k8s.io/v1",
            Self::V1Beta1 => "meta.k8s.io/v1beta1",
        }
    }
}

struct Clause<'a> {
    media_type: &'a str,
    parameters: &'a str,
    quality: f32,
}

impl<'a> Clause<'a> {
    fn parse(clause: &'a str) -> Self {
        let (media_type, parameters) = clause.split_once(';').unwrap_or((clause, ""));
        let mut clause = Self { media_type: media_type.trim(), parameters, quality: 1.0 };
        if let Some(quality) = clause.parameter("q") {
            clause.quality = quality.parse().unwrap_or(0.0);
        }
        clause
    }

    fn parameter(&self, name: &str) -> Option<&'a str> {
        let pairs = self.parameters.rsplit(';').filter_map(|pair| pair.split_once('='));
        pairs.filter(|(key, _)| key.trim() == name).map(|(_, value)| value.trim()).next()
    }

    fn allows_json(&self) -> bool {
        matches!(self.media_type, "application/json" | "application/*" | "*/*" | "*")
    }

    /// The kind, group and version that objects are to be converted to.
    fn conversion(&self) -> [Option<&'a str>; 3] {
        ["as", "g", "v"].map(|name| self.parameter(name))
    }
}

/// The clauses, most wanted first. The server reads only the first `Accept` header.
fn clauses(headers: &HeaderMap) -> Vec<Clause<'_>> {
    let accept = headers.get(header::ACCEPT).map_or("", |accept| accept.to_str().unwrap_or("unreadable"));
    let mut clauses: Vec<_> = if accept.is_empty() { "*/*" } else { accept }.split(',').map(Clause::parse).collect();
    let wildcards = |clause: &Clause<'_>| clause.media_type.matches('*').count();
    clauses.sort_by(|left, right| right.quality.total_cmp(&left.quality).then(wildcards(left).cmp(&wildcards(right))));
    clauses
}

/// The form in which to answer a list or a watch, or `None` if only the server can answer as asked.
pub fn negotiate(headers: &HeaderMap, watch: bool, include: IncludeObject) -> Option<Form> {
    for clause in clauses(headers) {
        if clause.media_type == "application/yaml" {
            return None;
        }
        if !clause.allows_json() || clause.parameter("stream").is_some_and(|stream| stream != "watch") {
            continue;
        }
        let (kind, version) = match clause.conversion() {
            [None, None, None] => return Some(Form::Object),
            [Some(kind), Some("meta.k8s.io"), Some("v1")] => (kind, MetaVersion::V1),
            [Some(kind), Some("meta.k8s.io"), Some("v1beta1")] => (kind, MetaVersion::V1Beta1),
            _ => continue,
        };
        match (kind, watch) {
            ("Table", _) => return Some(Form::Table(version, include)),
            ("PartialObjectMetadata", true) | ("PartialObjectMetadataList", false) => {
                return Some(Form::Metadata(version));
            }
            ("PartialObjectMetadata" | "PartialObjectMetadataList", _) => return None,
            _ => {}
        }
    }
    None
}

/// Whether plain JSON is a fair answer, at most in place of a binary encoding.
pub fn accepts_json(headers: &HeaderMap) -> bool {
    negotiate(headers, false, IncludeObject::None) == Some(Form::Object)
}

/// The server ignores weights here: `gzip;q=1` is not `gzip`.
pub fn accepts_gzip(headers: &HeaderMap) -> bool {
    let encodings = headers.get(header::ACCEPT_ENCODING).and_then(|value| value.to_str().ok());
    encodings.is_some_and(|encodings| encodings.split(',').any(|encoding| encoding.trim() == "gzip"))
}

/// The comma-separated items of all headers with this name.
pub fn header_items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lists = headers.get_all(name).into_iter();
    lists.flat_map(|list| list.as_bytes().split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
}
