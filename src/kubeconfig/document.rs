//! From kubeconfig files to one context's cluster and user.
//!
//! Go cannot tell an empty field from an absent one, and kube-client's types can. So the YAML is tidied before it
//! becomes those types, and only the entries in use do, since a fault in another is none to kubectl.

use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use kube_client::config::{AuthInfo, Cluster};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::files;

const BOOLEANS: [&str; 3] = ["insecure-skip-tls-verify", "disable-compression", "provideClusterInfo"];
const PATHS: [&str; 4] = ["certificate-authority", "client-certificate", "client-key", "tokenFile"];
const BASE64: [&str; 3] = ["certificate-authority-data", "client-certificate-data", "client-key-data"];

/// The first document to have a setting or a name wins.
#[derive(Default)]
pub(super) struct Documents(Vec<Value>);

impl Documents {
    /// Relative paths in the file start at `folder`.
    pub fn add(&mut self, file: &[u8], folder: &Path) -> anyhow::Result<()> {
        // A snippet would put the lines around an error, and so credentials, into the log.
        let options = serde_saphyr::options! {
            with_snippet: false,
            strict_booleans: true,
            leading_zero_numbers_as_strings: true,
            underscored_numbers_as_strings: true,
        };
        let documents = serde_saphyr::from_multiple_with_options::<Value>(&files::text(file), options);
        for mut document in documents.map_err(|error| anyhow!("bad YAML: {error}"))? {
            ensure!(document.is_object() || document.is_null(), "it is not a mapping of keys to values");
            tidy("", &mut document, folder);
            self.0.push(document);
        }
        Ok(())
    }

    pub fn select(&self, context: Option<&str>) -> anyhow::Result<(Cluster, AuthInfo)> {
        let current = || self.0.iter().find_map(|document| document["current-context"].as_str());
        let is_fraction = self.0.iter().any(|document| document["current-context"].is_number());
        let missing = if is_fraction { "its current-context needs quotes" } else { "it has no current-context" };
        let name = context.or_else(current).context(missing)?;
        let context = self.entry("context", name).with_context(|| format!("it has no context {name:?}"))?;
        let [cluster, user] = ["cluster", "user"].map(|kind| context[kind].as_str().unwrap_or_default());
        let found = self.entry("cluster", cluster).with_context(|| format!("it has no cluster {cluster:?}"))?;
        let found = typed(found).with_context(|| format!("the cluster {cluster:?}"))?;
        let credentials = self.entry("user", user).map(typed).transpose();
        Ok((found, credentials.with_context(|| format!("the user {user:?}"))?.unwrap_or_default()))
    }

    fn entry(&self, kind: &str, name: &str) -> Option<&Value> {
        let list = format!("{kind}s");
        let mut entries = self.0.iter().filter_map(|document| document[&list].as_array()).flatten();
        entries.find(|entry| entry["name"].as_str().unwrap_or_default() == name)?.get(kind)
    }
}

/// serde's message quotes what it did not expect, which may be a credential.
fn typed<T: DeserializeOwned>(entry: &Value) -> anyhow::Result<T> {
    T::deserialize(entry).map_err(|error| {
        let message = error.to_string();
        match message.split_once('"').zip(message.rsplit_once('"')) {
            Some(((before, _), (_, after))) => anyhow!("{}{after}", before.trim_end()),
            None if message.contains("floating point") => anyhow!("{message}; put it in quotes"),
            None => anyhow!(message),
        }
    })
}

fn tidy(key: &str, value: &mut Value, folder: &Path) {
    match value {
        // It belongs to a plugin.
        _ if key == "extension" => {}
        Value::Object(fields) => fields.retain(|name, field| {
            tidy(name, field, folder);
            // A variable that is set to nothing is not an absent one.
            if key == "env" && field.is_null() {
                *field = "".into();
            }
            key == "env" || name == "extension" || !is_empty(field)
        }),
        Value::Array(items) => items.iter_mut().for_each(|item| tidy(key, item, folder)),
        Value::String(text) if text.is_empty() => {}
        Value::String(text) if BOOLEANS.contains(&key) => match &*text.to_lowercase() {
            "true" | "yes" | "y" | "on" => *value = true.into(),
            "false" | "no" | "n" | "off" => *value = false.into(),
            _ => {}
        },
        Value::String(text) if BASE64.contains(&key) => text.retain(|letter| !letter.is_ascii_whitespace()),
        // A bare command is looked up in $PATH.
        Value::String(text) if PATHS.contains(&key) || (key == "command" && text.contains('/')) => {
            *text = folder.join(&*text).to_string_lossy().into_owned();
        }
        // Such as a port among a plugin's arguments. A fraction would lose its spelling, so it has to be quoted.
        Value::Bool(_) | Value::Number(_) if !BOOLEANS.contains(&key) && !value.is_f64() => {
            *value = value.to_string().into();
        }
        _ => {}
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}
