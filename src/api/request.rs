//! What the API server's authorizer would take a request to be.

use std::fmt::{self, Display};

use http::Method;
use percent_encoding::percent_decode_str;

use super::{FieldSelector, Query, escape, query::escapes_are_valid};

/// A resource type at one version. Displays as `deployments.apps`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TypeKey {
    pub group: String,
    pub version: String,
    pub resource: String,
}

impl TypeKey {
    pub fn new(group: &str, version: &str, resource: &str) -> Self {
        Self { group: group.to_owned(), version: version.to_owned(), resource: resource.to_owned() }
    }

    pub fn is(&self, group: &str, resource: &str) -> bool {
        self.group == group && self.resource == resource
    }

    pub fn is_namespaces(&self) -> bool {
        self.is("", "namespaces")
    }

    pub fn is_volumes(&self) -> bool {
        self.is("", "persistentvolumes")
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.clone() } else { format!("{}/{}", self.group, self.version) }
    }

    pub fn discovery_path(&self) -> String {
        match self.group.as_str() {
            "" => format!("/api/{}", escape(&self.version)),
            group => format!("/apis/{}/{}", escape(group), escape(&self.version)),
        }
    }

    /// The collection in `namespace`, or in all of them if that is empty.
    pub fn path(&self, namespace: &str) -> String {
        let (root, resource) = (self.discovery_path(), escape(&self.resource));
        match namespace {
            "" => format!("{root}/{resource}"),
            namespace => format!("{root}/namespaces/{}/{resource}", escape(namespace)),
        }
    }
}

impl Display for TypeKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.group.is_empty() { "" } else { "." };
        write!(formatter, "{}{dot}{}", self.resource, self.group)
    }
}

/// What is authorized. As in Kubernetes, an absent part is empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attributes {
    pub verb: &'static str,
    pub kind: TypeKey,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
}

impl Attributes {
    pub fn new(verb: &'static str, kind: TypeKey) -> Self {
        Self { verb, kind, subresource: String::new(), namespace: String::new(), name: String::new() }
    }

    /// Without `info`, a request for something that is no resource, such as discovery.
    pub fn of_request(method: &Method, path: &str, info: Option<&RequestInfo>) -> Self {
        if let Some(info) = info {
            return info.attributes.clone();
        }
        let name = percent_decode_str(path).decode_utf8_lossy().into_owned();
        Self { name, ..Self::new(non_resource_verb(method), TypeKey::new("", "", "")) }
    }

    /// Only for what is no resource. No segment of a resource's path can hold a slash.
    pub fn path(&self) -> Option<&str> {
        (self.kind.resource.is_empty() && self.name.starts_with('/')).then_some(&self.name)
    }

    /// All that its caller has chosen.
    pub fn texts(&self) -> [&str; 6] {
        let Self { kind, subresource, namespace, name, .. } = self;
        [&kind.group, &kind.version, &kind.resource, subresource, namespace, name]
    }

    /// Whether a pod, service or node answers, not the API server.
    pub fn reaches_workload(&self) -> bool {
        self.subresource == "proxy"
    }

    pub fn with_verb(&self, verb: &'static str) -> Self {
        Self { verb, ..self.clone() }
    }
}

#[derive(Debug)]
pub struct RequestInfo {
    pub attributes: Attributes,
    /// A `/watch/` path, which takes its name from the path and never from a selector.
    pub legacy_watch: bool,
    /// The path has one possible reading: no escaped slash, no odd segment and nothing after the name.
    pub plain_path: bool,
}

impl RequestInfo {
    /// `None` for what is not a resource request, such as discovery.
    pub fn classify(method: &Method, path: &str, query: &Query<'_>) -> Option<Self> {
        let decoded = percent_decode_str(path).decode_utf8_lossy();
        let segments: Vec<&str> = decoded.trim_matches('/').split('/').collect();
        let (("api", group, [version, rest @ ..]) | ("apis", group, [_, version, rest @ ..])) =
            (segments[0], if segments[0] == "apis" { *segments.get(1)? } else { "" }, &segments[1..])
        else {
            return None;
        };
        let (verb, rest) = match rest {
            [] | ["watch" | "proxy"] => return None,
            ["watch", rest @ ..] => ("watch", rest),
            ["proxy", rest @ ..] => ("proxy", rest),
            rest => (verb_of(method), rest),
        };
        // It has the attributes of a Namespace's own path, but no route.
        let is_nested = group.is_empty() && matches!(rest, ["namespaces", _, "namespaces", _]);
        let (namespace, rest) = match rest {
            ["namespaces", namespace] | ["namespaces", namespace, "status" | "finalize", ..] => (*namespace, rest),
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            rest => ("", rest),
        };
        let part = |index: usize| rest.get(index).copied().unwrap_or_default().to_owned();
        let mut attributes = Attributes {
            verb,
            kind: TypeKey::new(group, version, rest.first()?),
            subresource: if verb == "proxy" { String::new() } else { part(2) },
            namespace: namespace.to_owned(),
            name: part(1),
        };
        if attributes.name.is_empty() && verb == "delete" {
            attributes.verb = "deletecollection";
        }
        if attributes.name.is_empty() && verb == "get" {
            attributes.verb = if query.flag("watch") == Some(true) { "watch" } else { "list" };
            let selector = query.get("fieldSelector").and_then(|selector| FieldSelector::parse(selector).ok());
            let name = selector.as_ref().and_then(|selector| selector.required("metadata.name"));
            name.filter(|name| Self::is_object_name(name)).unwrap_or_default().clone_into(&mut attributes.name);
        }
        let plain_path = rest.len() <= 2 && !is_nested && Self::is_plain_path(path);
        Some(Self { attributes, legacy_watch: verb == "watch", plain_path })
    }

    /// Above any name in practice. A longer one is left to the server, so that it never becomes a cache key.
    pub const MAX_NAME_BYTES: usize = 512;

    /// Whether an object could have this name.
    pub fn is_object_name(name: &str) -> bool {
        !matches!(name, "" | "." | "..") && !name.contains(['/', '%', char::REPLACEMENT_CHARACTER])
    }

    /// Whether `text` stays one segment of a path. Escaping does not see to that, as the server decodes before it splits.
    pub fn is_segment(text: &str) -> bool {
        text.len() <= Self::MAX_NAME_BYTES && Self::is_object_name(text)
    }

    /// Whether the server finds the same segments in `path` as are spelled there.
    pub fn is_plain_path(path: &str) -> bool {
        let is_plain = |segment| Self::is_segment(&percent_decode_str(segment).decode_utf8_lossy());
        escapes_are_valid(path) && path.strip_prefix('/').is_some_and(|path| path.split_terminator('/').all(is_plain))
    }

    pub fn is_collection_read(&self) -> bool {
        matches!(self.attributes.verb, "list" | "watch")
    }

    /// Whether the API server lets the response run without a time limit.
    pub fn is_long_running(&self) -> bool {
        matches!(self.attributes.verb, "watch" | "proxy")
            || matches!(&*self.attributes.subresource, "attach" | "exec" | "log" | "portforward" | "proxy")
    }
}

pub fn non_resource_verb(method: &Method) -> &'static str {
    let verbs = ["get", "head", "post", "put", "patch", "delete", "options"];
    verbs.into_iter().find(|verb| method.as_str().eq_ignore_ascii_case(verb)).unwrap_or_default()
}

fn verb_of(method: &Method) -> &'static str {
    match *method {
        Method::GET | Method::HEAD => "get",
        Method::POST => "create",
        Method::PUT => "update",
        Method::PATCH => "patch",
        Method::DELETE => "delete",
        _ => "",
    }
}
