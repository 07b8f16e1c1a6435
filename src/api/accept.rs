//! Content negotiation. Any form can be had in JSON, and a built-in type's objects and metadata in protobuf too.

use http::{HeaderMap, HeaderName, header};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encoding {
    #[default]
    Json,
    Protobuf,
}

impl Encoding {
    pub const ALL: [Self; 2] = [Self::Json, Self::Protobuf];

    /// That of a response.
    pub fn of(headers: &HeaderMap) -> Self {
        let content_type = headers.get(header::CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
        if content_type.starts_with(Self::Protobuf.media_type().as_bytes()) { Self::Protobuf } else { Self::Json }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Json => "JSON",
            Self::Protobuf => "protobuf",
        }
    }

    pub fn media_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Protobuf => "application/vnd.kubernetes.protobuf",
        }
    }

    pub fn content_type(self, watch: bool) -> &'static str {
        if self == Self::Protobuf && watch {
            "application/vnd.kubernetes.protobuf;stream=watch"
        } else {
            self.media_type()
        }
    }
}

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

    fn encoding(&self) -> Option<Encoding> {
        match self.media_type {
            "application/*" | "*/*" | "*" => Some(Encoding::Json),
            named => Encoding::ALL.into_iter().find(|encoding| encoding.media_type() == named),
        }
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

/// The form in which to answer a list or a watch in JSON, or `None` if only the server can answer as asked.
pub fn negotiate(headers: &HeaderMap, watch: bool, include: IncludeObject) -> Option<Form> {
    most_wanted(headers, &[Encoding::Json], watch, include).map(|(_, form)| form)
}

/// The form in which to answer in protobuf, if that is what the client prefers.
pub fn negotiate_protobuf(headers: &HeaderMap, watch: bool) -> Option<Form> {
    let (encoding, form) = most_wanted(headers, &Encoding::ALL, watch, IncludeObject::None)?;
    // The beta version's list has other field numbers, and no client asks for it.
    (encoding == Encoding::Protobuf && form != Form::Metadata(MetaVersion::V1Beta1)).then_some(form)
}

fn most_wanted(
    headers: &HeaderMap,
    offered: &[Encoding],
    watch: bool,
    include: IncludeObject,
) -> Option<(Encoding, Form)> {
    for clause in clauses(headers) {
        if clause.media_type == "application/yaml" {
            return None;
        }
        let Some(encoding) = clause.encoding().filter(|encoding| offered.contains(encoding)) else { continue };
        if clause.parameter("stream").is_some_and(|stream| stream != "watch") {
            continue;
        }
        let (kind, version) = match clause.conversion() {
            [None, None, None] => return Some((encoding, Form::Object)),
            [Some(kind), Some("meta.k8s.io"), Some("v1")] => (kind, MetaVersion::V1),
            [Some(kind), Some("meta.k8s.io"), Some("v1beta1")] => (kind, MetaVersion::V1Beta1),
            _ => continue,
        };
        match (kind, watch) {
            ("Table", _) if encoding == Encoding::Json => return Some((encoding, Form::Table(version, include))),
            ("PartialObjectMetadata", true) | ("PartialObjectMetadataList", false) => {
                return Some((encoding, Form::Metadata(version)));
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
