//! The types and objects that the load is made of.

use std::fmt::Write;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use memchr::memmem::{self, Finder};
use serde_json::{Map, Value, json};

/// Each sized ConfigMap holds this once, so that objects can be counted in JSON and protobuf alike.
const MARKER: &str = "loadtest-marker";

/// A namespaced type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    pub group: &'static str,
    pub resource: &'static str,
    /// The least that a valid object needs beside its metadata.
    fields: &'static str,
}

pub const CONFIG_MAPS: Kind = Kind::new("", "configmaps", "{}");
pub const SECRETS: Kind = Kind::new("", "secrets", "{}");
pub const PODS: Kind = Kind::new("", "pods", r#"{"spec": {"containers": [{"name": "a", "image": "a"}]}}"#);

/// Types whose objects no controller acts on, so that every event on them is the benchmark's own.
pub const TEN_KINDS: [Kind; 10] = [
    CONFIG_MAPS,
    SECRETS,
    Kind::new("", "serviceaccounts", "{}"),
    Kind::new("", "endpoints", "{}"),
    Kind::new("", "limitranges", "{}"),
    Kind::new("", "podtemplates", r#"{"template": {"spec": {"containers": [{"name": "a", "image": "a"}]}}}"#),
    Kind::new("apps", "controllerrevisions", r#"{"revision": 1, "data": {}}"#),
    Kind::new("coordination.k8s.io", "leases", "{}"),
    Kind::new("discovery.k8s.io", "endpointslices", r#"{"addressType": "IPv4", "endpoints": []}"#),
    Kind::new("networking.k8s.io", "networkpolicies", "{}"),
];

impl Kind {
    const fn new(group: &'static str, resource: &'static str, fields: &'static str) -> Self {
        Self { group, resource, fields }
    }

    pub fn path(self, namespace: &str) -> String {
        format!("{}/namespaces/{namespace}/{}", self.prefix(), self.resource)
    }

    pub fn cluster_wide_path(self) -> String {
        format!("{}/{}", self.prefix(), self.resource)
    }

    fn prefix(self) -> String {
        if self.group.is_empty() { "/api/v1".to_owned() } else { format!("/apis/{}/v1", self.group) }
    }

    /// A small object with a new name.
    pub fn minimal(self) -> Result<Value> {
        let mut object: Value = serde_json::from_str(self.fields)?;
        object["metadata"] = json!({"name": testbed::unique("probe")});
        Ok(object)
    }
}

pub fn object_name(index: usize) -> String {
    format!("object-{index:06}")
}

/// A ConfigMap that the API server serves as about 2.4 KB of JSON. Its text compresses as settings do.
pub fn config_map(index: usize) -> Value {
    const WORDS: [&str; 8] = ["timeout", "replicas", "endpoint", "retries", "region", "bucket", "queue", "level"];
    let mut random = fastrand::Rng::with_seed(index as u64);
    let mut data = Map::new();
    for file in 0..4 {
        let mut text = String::new();
        while text.len() < 395 {
            let [section, key] = [(); 2].map(|()| WORDS[random.usize(..WORDS.len())]);
            let _ = writeln!(text, "{section}.{key} = {}", random.u32(..100_000));
        }
        data.insert(format!("settings-{file}.conf"), text.into());
    }
    data.insert("marker".to_owned(), MARKER.into());
    data.insert("change".to_owned(), testbed::unique("change").into());
    json!({"metadata": {"name": object_name(index), "labels": {"app": "loadtest", "tier": "backend"}}, "data": data})
}

/// A merge patch that changes a [`config_map`] and keeps its size.
pub fn change() -> Value {
    json!({"data": {"change": testbed::unique("change")}})
}

/// A Pod as a small web service would have.
pub fn pod(index: usize) -> Value {
    let env: Vec<_> =
        (0..6).map(|n| json!({"name": format!("SETTING_{n}"), "value": format!("{index}-{n}")})).collect();
    let probe = json!({"httpGet": {"path": "/healthz", "port": 8080}});
    json!({
        "metadata": {"name": object_name(index), "labels": {"app": "loadtest", "tier": "backend"}},
        "spec": {"containers": [{
            "name": "web",
            "image": "example.com/web:1.2.3",
            "env": env,
            "ports": [{"containerPort": 8080}],
            "readinessProbe": probe,
            "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
        }]},
    })
}

/// How many [`config_map`]s an uncompressed response holds.
pub fn count_config_maps(body: &[u8]) -> usize {
    memmem::find_iter(body, MARKER).count()
}

/// The first resourceVersion in a JSON list, object or event. Parsing all of each would make the client the bottleneck.
pub fn resource_version(json: &[u8]) -> Result<u64> {
    static KEY: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#""resourceVersion":""#));
    let version = string_after(&KEY, json).and_then(|digits| digits.parse().ok());
    version.with_context(|| format!("no resourceVersion in {:.300}", String::from_utf8_lossy(json)))
}

/// The first namespace in a JSON object or event.
pub fn namespace(json: &[u8]) -> Option<&str> {
    static KEY: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#""namespace":""#));
    string_after(&KEY, json)
}

fn string_after<'a>(key: &Finder, json: &'a [u8]) -> Option<&'a str> {
    let rest = &json[key.find(json)? + key.needle().len()..];
    str::from_utf8(&rest[..memchr::memchr(b'"', rest)?]).ok()
}
