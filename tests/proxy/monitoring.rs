//! The alert rules, the dashboard and the manual agree with the metrics that a running proxy exports.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testbed::{ControlPlane, Metrics, Rule, repository, scratch_dir};

/// Prometheus adds these when it scrapes.
const TARGET_LABELS: [&str; 2] = ["job", "instance"];

fn file(name: &str) -> PathBuf {
    repository().join("deploy/helm/tenantmux/monitoring").join(name)
}

fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    let (stdout, stderr) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    ensure!(output.status.success(), "{command:?} failed:\n{stdout}{stderr}");
    Ok(stdout)
}

fn promtool(arguments: [&str; 2], file: &Path) -> Result<String> {
    static PROGRAM: LazyLock<Result<String>> =
        LazyLock::new(|| output_of(Command::new(repository().join("scripts/install-tool")).arg("promtool")));
    let program = PROGRAM.as_ref().map_err(|error| anyhow::anyhow!("{error:#}"))?;
    output_of(Command::new(program.trim_end()).args(arguments).arg(file))
}

/// The text under `key`, at any depth. JSON is YAML, so this reads the dashboard too.
fn values_in(name: &str, key: &str) -> Result<Vec<String>> {
    let mut pending = vec![serde_saphyr::from_str::<Value>(&fs::read_to_string(file(name))?)?];
    let mut found = Vec::new();
    while let Some(value) = pending.pop() {
        found.extend(value[key].as_str().map(str::to_owned));
        match value {
            Value::Array(items) => pending.extend(items),
            Value::Object(fields) => pending.extend(fields.into_values()),
            _ => {}
        }
    }
    ensure!(!found.is_empty(), "{name} has no {key}");
    Ok(found)
}

fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The labels that a query matches or groups by.
fn labels_in(query: &str) -> Vec<&str> {
    let matchers = query.split(['{', '}']).skip(1).step_by(2).flat_map(|inside| inside.split(','));
    let groups = [" by (", " without ("].into_iter().flat_map(|keyword| query.split(keyword).skip(1));
    let grouped = groups.flat_map(|rest| words(rest.split(')').next().unwrap_or_default()));
    matchers.filter_map(|matcher| words(matcher).next()).chain(grouped).collect()
}

/// A scrape of a proxy that has served one watch.
async fn scrape() -> Result<Metrics> {
    let cluster = ControlPlane::shared().await?;
    let namespace = cluster.namespace("monitoring").await?;
    let account = cluster.service_account(&namespace, "reader").await?;
    cluster.grant(&account, Some(&namespace), &[Rule::read(&["configmaps"])]).await?;
    let proxy = crate::proxy().start(cluster).await?;
    let _watch = proxy.client(&account.token).watch("/api/v1/configmaps?watch=1&resourceVersion=0").await?;
    proxy.metrics().await
}

#[test]
fn every_alert_fires_in_a_rule_test() -> Result<()> {
    promtool(["check", "rules"], &file("alerts.yaml"))?;
    promtool(["test", "rules"], &file("alerts.test.yaml"))?;
    let tested = BTreeSet::from_iter(values_in("alerts.test.yaml", "alertname")?);
    assert_eq!(BTreeSet::from_iter(values_in("alerts.yaml", "alert")?), tested);
    Ok(())
}

#[test]
fn dashboard_queries_are_valid_promql() -> Result<()> {
    let queries = values_in("dashboard.json", "expr")?.into_iter().enumerate();
    let rules: Vec<_> = queries
        .map(|(n, query)| json!({"record": format!("query_{n}"), "expr": query.replace("$__rate_interval", "1m")}))
        .collect();
    let dir = scratch_dir("dashboard")?;
    let path = dir.path().join("rules.json");
    fs::write(&path, json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string())?;
    promtool(["check", "rules"], &path).map(drop)
}

#[tokio::test]
async fn queries_name_only_metrics_and_labels_that_exist() -> Result<()> {
    let samples: Vec<_> = scrape().await?.samples("").collect();
    let sources = [("alerts.yaml", "expr"), ("dashboard.json", "expr"), ("dashboard.json", "query")];
    for (name, key) in sources {
        for query in values_in(name, key)? {
            let mut labels = BTreeSet::from(TARGET_LABELS);
            for metric in words(&query).filter(|word| word.starts_with("tenantmux")) {
                let sample = samples.iter().find(|sample| sample.name == metric);
                let sample = sample.with_context(|| format!("{name} names {metric}, which the proxy lacks"))?;
                labels.extend(sample.labels.keys().map(String::as_str));
            }
            for label in labels_in(&query) {
                assert!(labels.contains(label), "{name}: no metric of `{query}` has the label {label}");
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_manual_lists_every_metric_and_alert() -> Result<()> {
    let manual = fs::read_to_string(repository().join("docs/monitoring.md"))?;
    let documented: BTreeSet<_> = words(&manual).collect();
    let metrics = scrape().await?;
    let families = metrics.text.lines().filter_map(|line| line.strip_prefix("# TYPE tenantmux_")?.split_once(' '));
    let mut names: Vec<_> = families
        .map(|(name, kind)| if kind == "counter" { format!("{name}_total") } else { name.to_owned() })
        .collect();
    assert!(!names.is_empty(), "{}", metrics.text);
    names.extend(values_in("alerts.yaml", "alert")?);
    names.retain(|name| !documented.contains(name.as_str()));
    assert!(names.is_empty(), "docs/monitoring.md lacks {names:?}");
    Ok(())
}
