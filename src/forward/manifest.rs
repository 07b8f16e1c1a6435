//! The little that a dry run needs of a Role or RoleBinding in JSON or YAML.

use std::borrow::Cow;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};

use super::mending::with_field;

/// Far above any real Role. Larger manifests are only forwarded.
const MAX_BYTES: usize = 128 * 1024;
/// With aliases expanded. A rule takes about 15.
const MAX_YAML_NODES: usize = 5000;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Manifest {
    pub metadata: Metadata,
    pub role_ref: RoleRef,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Metadata {
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct RoleRef {
    pub kind: String,
    pub name: String,
}

impl Manifest {
    pub fn read(body: &[u8]) -> Option<Self> {
        serde_json::from_slice(&as_json(body)?).ok()
    }
}

/// A manifest as a JSON object.
pub(super) fn as_json(body: &[u8]) -> Option<Cow<'_, [u8]>> {
    if body.len() > MAX_BYTES {
        return None;
    }
    let is_json = serde_json::from_slice::<IgnoredAny>(body).is_ok();
    let json: Cow<'_, [u8]> = if is_json { body.into() } else { from_yaml(body)?.to_string().into_bytes().into() };
    // serde would also fill a struct from an array, such as a JSON patch.
    json.trim_ascii_start().starts_with(b"{").then_some(json)
}

fn from_yaml(body: &[u8]) -> Option<Value> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_nodes: MAX_YAML_NODES,
            max_total_scalar_bytes: MAX_BYTES,
            max_recorded_anchor_events: 2 * MAX_YAML_NODES,
            max_recorded_anchor_bytes: MAX_BYTES,
        },
    };
    serde_saphyr::from_slice_with_options(body, options).ok()
}

/// A binding in JSON, with another role.
pub(super) fn with_role(binding: &[u8], kind: &str, name: &str) -> Option<String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Binding<'a> {
        #[serde(borrow)]
        role_ref: &'a RawValue,
    }
    let Binding { role_ref } = serde_json::from_slice(binding).ok()?;
    let role_ref = with_field(role_ref.get().as_bytes(), "kind", &kind)?;
    let role_ref = with_field(role_ref.get().as_bytes(), "name", &name)?;
    Some(format!("{}\n", with_field(binding, "roleRef", &role_ref)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    const BINDING: &str = "metadata: {name: &name app}\nroleRef: {apiGroup: rbac, kind: Role, name: *name}\n";

    #[test]
    fn only_the_role_of_a_binding_is_changed() {
        let Manifest { metadata, role_ref } = Manifest::read(BINDING.as_bytes()).unwrap();
        assert_eq!([metadata.name, role_ref.kind, role_ref.name], ["app", "Role", "app"]);
        let changed = with_role(&as_json(BINDING.as_bytes()).unwrap(), "ClusterRole", "other").unwrap();
        let role_ref = r#""roleRef":{"apiGroup":"rbac","kind":"ClusterRole","name":"other"}"#;
        assert_eq!(changed, format!("{{\"metadata\":{{\"name\":\"app\"}},{role_ref}}}\n"));
        assert!(with_role(br#"{"a": [1.0, 1e999], "roleRef": {}}"#, "", "").unwrap().contains("[1.0, 1e999]"));
    }

    #[test]
    fn what_is_large_or_no_object_is_not_read() {
        let repeated = |anchored: &str| format!("{BINDING}a: &a {anchored}\nb: [{}]\n", ["*a"; 20].join(","));
        assert!(Manifest::read(repeated("[0, 0]").as_bytes()).is_some());
        for (body, why) in [
            (repeated(&"x".repeat(10_000)), "aliases of a long text"),
            (repeated(&format!("{:?}", [0; 1000])), "aliases of many nodes"),
            (format!("{BINDING}a: {:?}", vec![0; MAX_YAML_NODES]), "many nodes"),
            (format!("{{\"a\": {:?}}}", "x".repeat(MAX_BYTES)), "many bytes"),
            (r#"[{"op": "remove", "path": "/subjects"}]"#.to_owned(), "a JSON patch"),
        ] {
            assert!(Manifest::read(body.as_bytes()).is_none(), "{why}");
        }
    }
}
