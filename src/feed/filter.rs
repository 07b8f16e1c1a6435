//! The fields that each type can be selected by, and selectors bound to a type.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::{Object, ResourceType};
use crate::api::{LabelSelector, ReadOptions, TypeKey};

/// Each term is tested for each event and watcher while the feed is locked.
const MAX_TERMS: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    label: String,
    /// Dotted paths into the object. The first with a value wins.
    paths: Vec<String>,
    unset: &'static str,
}

impl Field {
    pub(super) fn at(path: &str) -> Self {
        Self::new(path, &[path], "")
    }

    fn new(label: &str, paths: &[&str], unset: &'static str) -> Self {
        Self { label: label.to_owned(), paths: paths.iter().map(|path| (*path).to_owned()).collect(), unset }
    }
}

pub(super) fn built_in_fields(key: &TypeKey) -> Vec<Field> {
    let plain = |paths: &[&str]| paths.iter().map(|path| Field::at(path)).collect::<Vec<_>>();
    let with_default = |path, unset| Field::new(path, &[path], unset);
    let of_event = |reference: &str| {
        let parts = ["kind", "namespace", "name", "uid", "apiVersion", "resourceVersion", "fieldPath"];
        [parts.map(|part| Field::at(&format!("{reference}.{part}"))).to_vec(), plain(&["reason", "type"])].concat()
    };
    let (plain, special) = match (key.group.as_str(), key.resource.as_str()) {
        ("", "pods") => (
            plain(&[
                "spec.nodeName",
                "spec.restartPolicy",
                "spec.schedulerName",
                "spec.serviceAccountName",
                "status.phase",
                "status.podIP",
                "status.nominatedNodeName",
            ]),
            vec![
                with_default("spec.hostNetwork", "false"),
                Field::new("spec.host", &["spec.nodeName"], ""),
                // The server accepts this one and never fills it in.
                Field::new("status.podIPs", &[], ""),
            ],
        ),
        ("", "events") => (
            of_event("involvedObject"),
            vec![
                Field::at("reportingComponent"),
                Field::new("source", &["source.component", "reportingComponent"], ""),
            ],
        ),
        ("events.k8s.io", "events") => (of_event("regarding"), plain(&["reportingController"])),
        ("", "secrets") => (plain(&["type"]), vec![]),
        ("", "services") => (plain(&["spec.type", "spec.clusterIP"]), vec![]),
        ("", "replicationcontrollers") => (vec![], vec![with_default("status.replicas", "0")]),
        ("", "namespaces") => (plain(&["status.phase"]), vec![]),
        ("", "nodes") => (vec![], vec![with_default("spec.unschedulable", "false")]),
        ("batch", "jobs") => (vec![], vec![Field::new("status.successful", &["status.succeeded"], "0")]),
        ("certificates.k8s.io", "certificatesigningrequests" | "clustertrustbundles") => {
            (plain(&["spec.signerName"]), vec![])
        }
        ("resource.k8s.io", "resourceslices") => (plain(&["spec.nodeName", "spec.driver"]), vec![]),
        _ => (vec![], vec![]),
    };
    [plain, special].concat()
}

/// An object's members by path, each level parsed at most once.
struct Members<'a>(BTreeMap<&'a str, BTreeMap<String, &'a RawValue>>);

impl<'a> Members<'a> {
    fn get(&mut self, json: &'a str, path: &'a str) -> Option<&'a str> {
        let (parent, name) = path.rsplit_once('.').unwrap_or(("", path));
        if !self.0.contains_key(parent) {
            let text = if parent.is_empty() { json } else { self.get(json, parent)? };
            self.0.insert(parent, serde_json::from_str(text).unwrap_or_default());
        }
        self.0.get(parent)?.get(name).map(|raw| raw.get())
    }
}

pub(super) fn field_values(fields: &[Field], json: &str) -> Box<[Box<str>]> {
    let mut members = Members(BTreeMap::new());
    let values = fields.iter().map(|field| {
        let found =
            field.paths.iter().filter_map(|path| members.get(json, path)).find(|raw| !["null", "\"\""].contains(raw));
        // Numbers and booleans compare as they are written.
        found.map_or_else(|| field.unset.into(), |raw| serde_json::from_str(raw).unwrap_or_else(|_| raw.into()))
    });
    values.collect()
}

#[derive(Clone, Copy)]
enum Source {
    Name,
    Namespace,
    Field(usize),
}

/// A request's selectors, ready to test objects of one type.
#[derive(Clone, Default)]
pub struct Filter {
    labels: LabelSelector,
    fields: Box<[(Source, Box<str>, bool)]>,
}

impl Filter {
    /// Fails, naming the part, if the proxy cannot evaluate all of the request. Nothing is ever ignored.
    pub fn new(kind: &ResourceType, options: &ReadOptions) -> Result<Self, String> {
        if let Some((parameter, _)) = options.unknown.first() {
            return Err(format!("the proxy does not know the parameter {parameter:?}"));
        }
        if options.labels.len() + options.fields.terms.len() > MAX_TERMS {
            return Err(format!("the proxy evaluates selectors of at most {MAX_TERMS} terms"));
        }
        // Among cluster-scoped types, only built-in ones with no fields of their own take this one.
        let has_namespace = kind.namespaced || (kind.definition.is_none() && kind.fields.is_empty());
        let fields = options.fields.terms.iter().map(|term| {
            let source = match term.field.as_str() {
                "metadata.name" => Some(Source::Name),
                "metadata.namespace" => has_namespace.then_some(Source::Namespace),
                label => kind.fields.iter().position(|field| field.label == label).map(Source::Field),
            };
            let source = source.ok_or_else(|| format!("field label not supported: {}", term.field))?;
            Ok((source, term.value.as_str().into(), term.equal))
        });
        Ok(Self { labels: options.labels.clone(), fields: fields.collect::<Result<_, String>>()? })
    }

    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.fields.is_empty()
    }

    pub(super) fn matches(&self, object: &Object) -> bool {
        let holds = |(source, wanted, equal): &(Source, Box<str>, bool)| {
            let value = match source {
                Source::Name => object.name(),
                Source::Namespace => object.namespace(),
                Source::Field(index) => &object.fields[*index],
            };
            (value == &**wanted) == *equal
        };
        self.fields.iter().all(holds) && self.labels.matches(|key| object.label(key))
    }
}
