//! Several of a tenant's namespaces go at once, so that its share changes while its lists are being read.

use std::cell::Cell;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use serde_json::Value;
use testbed::{Client, Grant, Rule};

use crate::scene::{CONFIG_MAPS, Scene, TABLE, elements, escape};
use crate::tenants::support::{in_busy_cluster, text};

/// Few enough for the proxy to list them one by one.
const NAMESPACES: usize = 14;
const JSON: &str = "application/json";
/// Each list's query, and what it accepts.
const LISTS: [(&str, &str); 5] =
    [("resourceVersion=0", JSON), ("", JSON), ("", TABLE), ("limit=8", JSON), ("limit=500", TABLE)];

#[tokio::test]
async fn merged_lists_succeed_while_namespaces_go() -> Result<()> {
    let scene = Scene::new().await?;
    let (cluster, proxy) = (scene.cluster, scene.proxy().await?);
    let alice = proxy.client(&scene.alice.token);
    let namespaces = try_join_all((0..NAMESPACES).map(async |_| {
        let namespace = cluster.namespace("lent").await?;
        cluster.config_map(&namespace, "lent").await.map(|_| namespace)
    }))
    .await?;

    // The namespace controller works on several at a time, and gets to their bindings at different moments.
    for at_once in [NAMESPACES, 3, 1] {
        let lend = async |namespace: &String| cluster.grant(&scene.alice, Some(namespace), &[rule()]).await;
        let grants: Vec<Grant> = try_join_all(namespaces.iter().map(lend)).await?;
        scene.rbac_reaches(&proxy).await?;

        let gone = Cell::new(false);
        let readers = LISTS.map(async |(query, accept)| {
            loop {
                let is_last = gone.get();
                let seen = list(&alice, query, accept).await.with_context(|| format!("{query:?} as {accept}"))?;
                let is_known = |namespace: &String| *namespace == scene.a || !is_last && namespaces.contains(namespace);
                ensure!(seen.contains(&scene.a) && seen.iter().all(is_known), "{query:?} as {accept} got {seen:?}");
                if is_last {
                    return Ok(());
                }
            }
        });
        let offboarding = async {
            for batch in grants.chunks(at_once) {
                try_join_all(batch.iter().map(|grant| cluster.revoke(grant))).await?;
            }
            scene.rbac_reaches(&proxy).await.map(|()| gone.set(true))
        };
        in_busy_cluster(cluster, async { tokio::try_join!(try_join_all(readers), offboarding) }).await?;
    }
    Ok(())
}

fn rule() -> Rule {
    Rule::read(&["configmaps"])
}

/// The namespaces of all pages' objects. As client-go's pager does, it starts again if its continue token expires.
async fn list(client: &Client, query: &str, accept: &str) -> Result<Vec<String>> {
    let (mut seen, mut token) = (Vec::new(), String::new());
    loop {
        let target = format!("{CONFIG_MAPS}?{query}&continue={}", escape(&token));
        let reply = client.get(&target).accept(accept).send().await?;
        if reply.status == 410 && !token.is_empty() {
            (seen, token) = Default::default();
            continue;
        }
        let page = reply.ok()?.json()?;
        let objects = elements(&page["items"]).iter().chain(elements(&page["rows"]).iter().map(|row| &row["object"]));
        seen.extend(objects.map(|object: &Value| text(&object["metadata"]["namespace"]).to_owned()));
        text(&page["metadata"]["continue"]).clone_into(&mut token);
        if token.is_empty() {
            return Ok(seen);
        }
    }
}
