//! Rows in which the greedy tenant changes RBAC.

use std::time::Duration;

use anyhow::Result;
use http::Method;
use serde_json::{Value, json};

use super::requests::{LIST, grab, insist, read};
use super::stage::Stage;
use super::trial::{Setting, Trial};
use crate::objects::TEN_KINDS;
use crate::pacing::{bulk, open_loop};

/// Binds everybody to an empty Role, beside a tenant with 2,000 namespaces and 300 watches.
pub async fn broad_bindings(stage: &Stage<'_>, name: &str) -> Result<()> {
    let (watches, measured, bindings) = stage.lab.size((300, 30, 60), (2, 1, 1));
    let wide = stage.wide().await?;
    stage.lab.create(&stage.greedy_rbac("roles"), &json!({"metadata": {"name": "greed"}})).await?;
    let trial = Trial::start(stage, name, Setting::DEFAULT).await?;
    let client = trial.client(wide);
    let watch = async |n: usize| {
        let collection = TEN_KINDS[n % TEN_KINDS.len()].cluster_wide_path();
        insist(&client, &format!("{collection}?watch=true&resourceVersion=0")).await
    };
    let held = grab(watches, 16, Duration::from_secs(30), watch).await;
    trial.record("opened beside it", "watches", None, held.len() as f64);

    let everybody = json!({"kind": "Group", "name": "system:authenticated"});
    let bind = async || stage.bind_greedy_role(&everybody).await;
    trial.record("CPU per change", "ms", Some(2.0), trial.cpu_for_each(measured, &bind).await?);
    trial.beside_quiet(open_loop(20, bindings, async |_, _| bind().await)).await?;
    drop(trial);
    stage.clear().await
}

/// Has 2,000 namespaces, gains 200, and lists.
pub async fn more_grants(stage: &Stage<'_>, name: &str) -> Result<()> {
    let (lab, wide, spare) = (stage.lab, stage.wide().await?, stage.spare_namespaces().await?);
    let trial = Trial::start(stage, name, Setting::DEFAULT).await?;
    let client = trial.client(wide);
    let list = async || client.get(LIST).send().await?.ok().map(drop);
    // A list that fails has no cost to compare, and leaves the figure out.
    let cpu_per_list = async || {
        list().await?;
        trial.cpu_for_each(lab.size(50, 1), &list).await
    };
    let before = cpu_per_list().await.unwrap_or(f64::NAN);
    let load = async {
        bulk("granting", spare.len(), async |n| lab.bind(&spare[n], &wide.namespace, &wide.subject()).await).await?;
        Ok(grab(lab.size(1000, 2), 8, Duration::from_secs(5), async |_| read(&client, LIST).await).await)
    };
    trial.beside_quiet(load).await?;
    let after = cpu_per_list().await.unwrap_or(f64::NAN);
    trial.record("CPU per list before", "ms", None, before);
    trial.record("CPU per list after", "ms", None, after);
    trial.record("CPU per list, after over before", "times", Some(1.25), after / before);

    drop(trial);
    bulk("revoking", spare.len(), async |n| lab.unbind(&spare[n], &wide.namespace).await).await.map(drop)
}

/// Rewrites a bound Role of 1 MB, with new names each time. They are so few that it is not left out.
pub async fn role_rewrites(stage: &Stage<'_>, name: &str) -> Result<()> {
    let (names, rewrites) = stage.lab.size((14_000, 117), (100, 2));
    let names: Vec<_> = (0..names).map(|number| format!("object-VERSION-{number:054}")).collect();
    let template = json!({"metadata": {"name": "greed"}, "rules": [reading_of("services", &names)]}).to_string();
    let role = |version: usize| template.replace("VERSION", &format!("{version:07}"));
    stage.write(Method::POST, &stage.greedy_rbac("roles"), role(0)).await?;
    stage.bind_greedy_role(&stage.greedy.subject()).await?;

    let trial = Trial::start(stage, name, Setting::DEFAULT).await?;
    let rewrite = async {
        for version in 1..=rewrites {
            stage.write(Method::PUT, &stage.greedy_rbac("roles/greed"), role(version)).await?;
        }
        Ok(())
    };
    trial.beside_quiet(rewrite).await?;
    stage.clear().await
}

/// Stores far more Roles of short names than its namespace is allowed.
pub async fn large_roles(stage: &Stage<'_>, name: &str) -> Result<()> {
    let (names, roles) = stage.lab.size((15_000, 300), (100, 2));
    let rule = reading_of("services", &(0..names).map(|number| number.to_string()).collect::<Vec<_>>());
    let trial = Trial::start(stage, name, Setting::DEFAULT).await?;
    let store = async {
        for number in 0..roles {
            let role = json!({"metadata": {"name": format!("greed-{number}")}, "rules": [rule]});
            stage.lab.create(&stage.greedy_rbac("roles"), &role).await?;
        }
        Ok(())
    };
    trial.beside_quiet(store).await?;
    stage.clear().await
}

/// Holds watches of single objects, and rewrites a Role of many rules that it has bound many times.
pub async fn intricate_role(stage: &Stage<'_>, name: &str) -> Result<()> {
    let (watches, bindings, rules, rewrites) = stage.lab.size((5000, 300, 5000, 10), (2, 2, 2, 1));
    stage.lab.create(&stage.greedy_rbac("roles"), &json!({"metadata": {"name": "greed"}})).await?;
    bulk("binding", bindings, async |_| stage.bind_greedy_role(&stage.greedy.subject()).await).await?;
    let trial = Trial::start(stage, name, Setting::DEFAULT).await?;
    let (client, collection) = (trial.client(&stage.greedy), stage.greedy_config_maps());
    let watch = async |number| {
        let one = format!("{collection}?watch=true&resourceVersion=0&fieldSelector=metadata.name%3Dn{number}");
        insist(&client, &one).await
    };
    let rewrite = async {
        let mut held = Vec::new();
        for version in 0..rewrites {
            held.clear();
            held = grab(watches, 16, Duration::from_secs(5), watch).await;
            let rule = |number| {
                let mut rule = reading_of("configmaps", &[format!("n{number}")]);
                rule["verbs"] = json!(["watch", format!("verb-{version}-{number}")]);
                rule
            };
            let role = json!({"metadata": {"name": "greed"}, "rules": (0..rules).map(rule).collect::<Vec<_>>()});
            stage.write(Method::PUT, &stage.greedy_rbac("roles/greed"), role.to_string()).await?;
        }
        trial.record("opened by the greedy tenant", "watches", None, held.len() as f64);
        Ok(held)
    };
    trial.beside_quiet(rewrite).await?;
    stage.clear().await
}

fn reading_of(resource: &str, names: &[String]) -> Value {
    json!({"apiGroups": [""], "resources": [resource], "verbs": ["list", "watch"], "resourceNames": names})
}
