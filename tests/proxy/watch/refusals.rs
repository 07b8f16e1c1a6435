//! A merged watch that has to be refused is counted, since its client may go on looking healthy.

use anyhow::Result;
use serde_json::json;
use testbed::Rule;

use crate::{
    scene::{CONFIG_MAPS, Scene, expect_status},
    tenants::support::{SECRETS, metric},
};

const REFUSALS: &str = "merged_watch_refusals_total";

#[tokio::test]
async fn refusals_are_counted_by_tenant_type_and_reason() -> Result<()> {
    let scene = Scene::new().await?;
    let Scene { cluster, a, b, alice, bob, .. } = &scene;
    for namespace in [a, b] {
        scene.let_alice_read(namespace, &["secrets", "services"]).await?;
    }
    let names: Vec<_> = (0..500).map(|number| format!("listed-{number}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    cluster.grant(bob, Some(a), &[Rule::new(&["list"], &["configmaps"]).names(&names)]).await?;
    let own = cluster.service_account(a, "proxy").await?;
    let rights = [
        Rule::read(&["*.rbac.authorization.k8s.io", "*.apiregistration.k8s.io", "namespaces", "configmaps"]),
        Rule::new(&["create", "impersonate"], &["*.authentication.k8s.io", "*.authorization.k8s.io"]),
        Rule::new(&["impersonate"], &["users", "groups", "serviceaccounts"]),
    ];
    cluster.grant(&own, None, &rights).await?;
    // No feed is tried for Secrets, so only their relay can find out that the proxy may not read them.
    let config = json!({
        "tenants": [{"name": "shop", "match": {"users": [alice.user_name()]}}],
        "resources": {"secrets": {"cache": "forward"}},
    });
    let proxy = crate::proxy().config(&config.to_string()).token(&own.token).start(cluster).await?;

    for (account, collection, [tenant, resource, reason], words) in [
        (alice, "/api/v1/services", ["shop", "services", "proxy_rights"], "may not read it"),
        (alice, SECRETS, ["shop", "secrets", "proxy_rights"], "may not read it"),
        (bob, CONFIG_MAPS, ["other", "configmaps", "list_only"], r#""shortened":true}, so this watch would miss"#),
    ] {
        let client = proxy.client(&account.token);
        let revision = crate::scene::revision(&client.get(collection).json().await?)?;
        let reply = client.get(&format!("{collection}?watch=1&resourceVersion={revision}")).send().await?;
        assert!(expect_status(&reply, 403)?.contains(words), "{reply}");
        let labels = [("tenant", tenant), ("resource", resource), ("reason", reason)];
        assert_eq!(metric(&proxy, REFUSALS, &labels).await?, 1, "{labels:?}");
    }

    // Without a share there is nothing to miss.
    expect_status(&proxy.client(&bob.token).get(&format!("{SECRETS}?watch=1")).send().await?, 403)?;
    assert_eq!(metric(&proxy, REFUSALS, &[]).await?, 3);
    Ok(())
}
