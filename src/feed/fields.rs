//! The fields that each type can be selected by, and reading them from an object.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::field_numbers;
use crate::api::{
    Encoding, TypeKey,
    protobuf::{self, Malformed},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    /// What a selector calls it. Empty for one that only the proxy reads.
    pub(super) label: String,
    /// Dotted paths into the object. The first with a value wins.
    paths: Vec<String>,
    /// The same paths in protobuf.
    numbers: Vec<Vec<u32>>,
    unset: &'static str,
}

impl Field {
    pub(super) fn at(path: &str) -> Self {
        Self::new(path, &[path], "")
    }

    pub(super) fn is_selectable(&self) -> bool {
        !self.label.is_empty()
    }

    fn new(label: &str, paths: &[&str], unset: &'static str) -> Self {
        let paths = paths.iter().map(|path| (*path).to_owned()).collect();
        Self { label: label.to_owned(), paths, numbers: Vec::new(), unset }
    }

    /// `None` if the proxy could not find it in that encoding.
    pub(super) fn in_encoding(&self, key: &TypeKey, encoding: Encoding) -> Option<Self> {
        let paths = self.paths.iter().filter(|_| encoding == Encoding::Protobuf);
        let numbers = paths.map(|path| field_numbers::numbers(key, path)).collect::<Option<_>>()?;
        Some(Self { numbers, ..self.clone() })
    }

    pub(super) fn value_in_protobuf(&self, object: &[u8]) -> Result<Box<str>, Malformed> {
        for (last, parents) in self.numbers.iter().filter_map(|numbers| numbers.split_last()) {
            let parent = parents.iter().try_fold(object, |message, number| protobuf::content(message, *number))?;
            match protobuf::field(parent, *last)?.map(|field| (field.integer, field.content)) {
                None | Some((None | Some(0), [])) => {}
                // The wire does not tell a boolean from a count.
                Some((Some(_), _)) if self.unset == "false" => return Ok("true".into()),
                Some((Some(count), _)) => return Ok(count.cast_signed().to_string().into()),
                Some((None, text)) => return Ok(protobuf::text(text).into()),
            }
        }
        Ok(self.unset.into())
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
        // In the order that `Object::bound_in` expects.
        ("", "persistentvolumes") => {
            (vec![], ["status.phase", "spec.claimRef.namespace"].map(|path| Field::new("", &[path], "")).into())
        }
        ("batch", "jobs") => (vec![], vec![Field::new("status.successful", &["status.succeeded"], "0")]),
        ("certificates.k8s.io", "certificatesigningrequests" | "clustertrustbundles") => {
            (plain(&["spec.signerName"]), vec![])
        }
        ("resource.k8s.io", "resourceslices") => (plain(&["spec.nodeName", "spec.driver"]), vec![]),
        _ => (vec![], vec![]),
    };
    [plain, special].concat()
}

/// Fields that only newer API servers can select by.
pub(super) fn recent_fields(key: &TypeKey) -> &'static [&'static str] {
    match (key.group.as_str(), key.resource.as_str()) {
        ("resource.k8s.io", "resourceslices") => &["spec.pool.name"],
        ("certificates.k8s.io", "podcertificaterequests") => &["spec.signerName", "spec.podName", "spec.nodeName"],
        _ => &[],
    }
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
