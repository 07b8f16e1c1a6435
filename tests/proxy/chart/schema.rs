//! The chart's schema and the proxy agree on the keys of the config.

use std::{collections::BTreeSet, fs};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use testbed::{ControlPlane, Output, repository, scratch_dir};

use super::release::{CHART, helm, text};
use crate::tenants::support::tenantmux;

/// A valid config. The test below fails until it has every key.
const EVERY_KEY: &str = r#"
forwarding: token
tenants:
  - name: shop
    match: {users: [alice], groups: [shop]}
    namespaces: [shop]
    unreadable: empty
    shareChanges: relist
    limits: &limits {watches: 1, requestsPerSecond: 1, burst: "1", concurrentLists: 1, bufferedBytes: 1Gi}
defaults: {unreadable: forbidden, shareChanges: live, limits: *limits}
resources:
  pods: {cache: warm}
cache: {maxTypes: 9, maxBytes: 3000000000, idleTimeout: 5m, historyBytes: 1Mi, watchBacklogBytes: 1Mi}
authorization: {confirm: true, stalenessBound: 10s, maxEntriesPerNamespace: 100}
authentication:
  audience: proxy
  reviewInterval: 10s
  jwt:
    - issuer:
        url: https://login.example.com
        audiences: [proxy]
        audienceMatchPolicy: MatchAny
        discoveryURL: ""
        certificateAuthority: ""
        jwksFile: ""
        egressSelectorType: ""
      claimValidationRules:
        - {claim: hd, requiredValue: example.com, expression: "", message: ""}
      claimMappings:
        username: {claim: sub, prefix: "oidc:", expression: ""}
        groups: {claim: groups, prefix: "oidc:", expression: ""}
        uid: {claim: sub, expression: ""}
        extra: []
      userValidationRules: []
"#;

fn schema() -> Result<Value> {
    Ok(serde_json::from_str(&fs::read_to_string(repository().join(CHART).join("values.schema.json"))?)?)
}

async fn check(config: &str) -> Result<Output> {
    let dir = scratch_dir("config")?;
    let file = dir.path().join("config.yaml");
    fs::write(&file, config)?;
    tenantmux(&["check", &format!("--config={}", file.display())]).await
}

async fn template(config: &Value) -> Result<Output> {
    let values = json!({"config": config, "tls": {"source": "secret"}});
    let only = ["--show-only", "templates/config.yaml"];
    helm(ControlPlane::shared().await?, "template", "edge", &values).args(only).output().await
}

fn keys(mapping: &Value) -> BTreeSet<&str> {
    mapping.as_object().into_iter().flatten().map(|(key, _)| key.as_str()).collect()
}

/// The JSON pointer of each mapping in `config` that has fixed keys, with the schema's keys for it.
fn mappings<'a>(config: &Value, schema: &'a Value) -> Vec<(String, BTreeSet<&'a str>)> {
    let (mut pending, mut found) = (vec![(String::new(), config, &schema["properties"]["config"])], Vec::new());
    while let Some((pointer, value, rule)) = pending.pop() {
        let rule = rule["$ref"].as_str().and_then(|name| schema.pointer(&name[1..])).unwrap_or(rule);
        if let Some(item) = value.get(0) {
            pending.push((format!("{pointer}/0"), item, &rule["items"]));
        }
        for key in keys(value) {
            let of_key = rule["properties"].get(key).unwrap_or(&rule["additionalProperties"]);
            pending.push((format!("{pointer}/{key}"), &value[key], of_key));
        }
        if value.is_object() && rule["propertyNames"].is_null() {
            found.push((pointer, keys(&rule["properties"])));
        }
    }
    found
}

#[tokio::test]
async fn the_schema_has_the_proxys_keys_and_refuses_others_at_any_depth() -> Result<()> {
    let (config, schema): (Value, _) = (serde_saphyr::from_str(EVERY_KEY)?, schema()?);
    let rendered = template(&config).await?;
    assert!(rendered.status.success(), "{}", rendered.stderr);
    let checked = check(text(&serde_saphyr::from_str::<Value>(&rendered.stdout)?["data"]["config.yaml"])).await?;
    assert!(checked.status.success(), "{}", checked.stderr);

    let (mut with_all_slips, mut slips) = (config.clone(), Vec::new());
    for (pointer, in_schema) in mappings(&config, &schema) {
        assert_eq!(keys(config.pointer(&pointer).context("no mapping")?), in_schema, "at {pointer:?}");
        let (mut with_slip, slip) = (config.clone(), format!("slip{}x", slips.len()));
        for config in [&mut with_slip, &mut with_all_slips] {
            config.pointer_mut(&pointer).context("no mapping")?[&slip] = json!(1);
        }
        let complaint = check(&with_slip.to_string()).await?.stderr;
        let (_, valid) = complaint.split_once("valid here: ").with_context(|| format!("{pointer:?}: {complaint}"))?;
        for key in valid.trim_end_matches([')', '\n']).split(", ") {
            assert!(in_schema.contains(key), "the schema lacks {pointer}/{key}");
        }
        slips.push(slip);
    }
    let refused = template(&with_all_slips).await?;
    slips.retain(|slip| !refused.stderr.contains(slip));
    assert!(!refused.status.success() && slips.is_empty(), "{slips:?} passed: {}", refused.stderr);
    Ok(())
}

#[tokio::test]
async fn the_schema_takes_the_names_of_types_that_the_proxy_takes() -> Result<()> {
    let config = |names: &[&str]| json!({"resources": names.iter().map(|name| (*name, json!({"cache": "forward"}))).collect::<Value>()});
    let built_in = super::built_in_types(ControlPlane::shared().await?).await?;
    let mut good = vec!["*", "widgets.example.com", "widgets.v1.example.com"];
    good.extend(built_in.iter().map(String::as_str));
    for output in [template(&config(&good)).await?, check(&config(&good).to_string()).await?] {
        assert!(output.status.success(), "{}", output.stderr);
    }

    let bad = ["secret", "Pods", "deployments", "jobs.v1.batch", "leases.v1.coordination.k8s.io", "*.apps", "v1/pods"];
    let refused = template(&config(&bad)).await?;
    for name in bad {
        assert!(!refused.status.success() && refused.stderr.contains(name), "{name}: {}", refused.stderr);
        assert!(!check(&config(&[name]).to_string()).await?.status.success(), "{name}");
    }
    Ok(())
}

#[tokio::test]
async fn released_and_example_configs_render_as_values() -> Result<()> {
    let released = ["defaults", "oidc", "tenants"].map(|name| format!("tests/released/1/config-{name}.yaml"));
    let mut files = released.map(|file| repository().join(file)).to_vec();
    for entry in fs::read_dir(repository().join("config"))? {
        files.push(entry?.path());
    }
    for file in files {
        let output = template(&serde_saphyr::from_str(&fs::read_to_string(&file)?)?).await?;
        assert!(output.status.success(), "{}: {}", file.display(), output.stderr);
    }
    Ok(())
}
