//! A read that the model API server has been sent, and the forms of its answers.

use std::collections::BTreeMap;

use http::StatusCode;

use super::{
    cluster::{Kind, Version},
    rights::User,
};

/// A list or a watch.
pub struct Read {
    pub kind: Kind,
    /// `None` is the proxy itself.
    pub user: Option<User>,
    pub as_table: bool,
    pub namespace: String,
    pub query: BTreeMap<String, String>,
}

impl Read {
    pub fn parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    pub fn name(&self) -> &str {
        self.parameter("fieldSelector").strip_prefix("metadata.name=").unwrap_or_default()
    }

    pub fn selects(&self, version: &Version) -> bool {
        (self.namespace.is_empty() || self.namespace == version.namespace)
            && (self.name().is_empty() || self.name() == version.name)
            && self
                .parameter("labelSelector")
                .split(',')
                .filter_map(|term| term.split_once('='))
                .all(|(key, value)| value == if key == "pool" { version.traits().pool } else { version.colour() })
    }

    /// An object as a watch or a Table shows it.
    pub fn typed(&self, members: &str) -> String {
        format!(r#"{{"kind":"{:?}","apiVersion":"{}",{members}}}"#, self.kind, self.kind.api_version())
    }

    pub fn table(&self, metadata: &str, objects: impl Iterator<Item = String>) -> String {
        let rows: Vec<_> =
            objects.map(|members| format!(r#"{{"cells":[],"object":{}}}"#, self.typed(&members))).collect();
        let head = r#""kind":"Table","apiVersion":"meta.k8s.io/v1","columnDefinitions":[]"#;
        format!(r#"{{{head},"metadata":{{{metadata}}},"rows":[{}]}}"#, rows.join(","))
    }
}

pub fn status(code: StatusCode, reason: &str) -> String {
    let head = r#""kind":"Status","apiVersion":"v1","metadata":{},"status":"Failure""#;
    format!(r#"{{{head},"message":"the model says {reason}","reason":"{reason}","code":{}}}"#, code.as_u16())
}
