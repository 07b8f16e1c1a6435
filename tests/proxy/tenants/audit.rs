//! The proxy's own audit log.

use std::fs;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use testbed::{ControlPlane, Proxy, Reply, Rule, Signal, eventually};

use super::support::{CONFIG_MAPS, Team, expect_end, follow, reloading, resume, revision, text};

pub const LOG: &str = "audit.jsonl";

pub async fn audited(cluster: &ControlPlane) -> Result<Proxy> {
    crate::proxy().flags(["--audit-log", LOG, "--log-level", "trace"]).start(cluster).await
}

pub async fn logged(proxy: &Proxy, id: Option<&str>, stage: &str) -> Result<Value> {
    let id = id.context("the response has no Audit-ID")?;
    eventually(&format!("{stage} of {id}"), || async {
        let log = fs::read_to_string(proxy.dir().join(LOG))?;
        let events = log.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
        events.into_iter().find(|event| event["auditID"] == id && event["stage"] == stage).context("not logged")
    })
    .await
}

/// The debug log must name the plan beside the response's audit ID.
async fn expect_plan(proxy: &Proxy, reply: &Reply, plan: &str) -> Result<()> {
    let id = reply.header("audit-id").context("the response has no Audit-ID")?;
    let (id, plan) = (format!("audit_id={id:?}"), format!("plan={plan}"));
    eventually(&format!("a line with {id} and {plan}"), || async {
        proxy.logs().lines().find(|line| line.contains(&id) && line.contains(&plan)).map(drop).context("not logged")
    })
    .await
}

#[tokio::test]
async fn read_from_memory_is_logged_with_its_caller_identity_and_scope() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let agent = cluster.service_account(&team.namespace, "agent").await?;
    cluster.grant(&agent, Some(&team.namespace), &[Rule::new(&["impersonate"], &["serviceaccounts"])]).await?;
    let proxy = audited(cluster).await?;

    let (target, user_agent) = (format!("{CONFIG_MAPS}?resourceVersion=0"), r#"probe "quoted"} \n"#);
    let request = proxy.client(&agent.token).get(&target).header("user-agent", user_agent);
    let reply = request.header("impersonate-user", team.account.user_name()).send().await?.ok()?;
    let event = logged(&proxy, reply.header("audit-id"), "ResponseComplete").await?;

    for (pointer, expected) in [
        ("/apiVersion", json!("audit.k8s.io/v1")),
        ("/kind", json!("Event")),
        ("/level", json!("Metadata")),
        ("/verb", json!("list")),
        ("/requestURI", json!(target)),
        ("/userAgent", json!(user_agent)),
        ("/sourceIPs", json!(["127.0.0.1"])),
        ("/user/username", json!(agent.user_name())),
        ("/impersonatedUser/username", json!(team.account.user_name())),
        ("/objectRef", json!({"resource": "configmaps", "apiVersion": "v1"})),
        ("/responseStatus/code", json!(200)),
        ("/annotations/tenantmux~1source", json!("memory")),
        ("/annotations/tenantmux~1tenant", json!(format!("namespace:{}", team.namespace))),
    ] {
        assert_eq!(event.pointer(pointer), Some(&expected), "{pointer} of {event}");
    }
    let scope: Value = serde_json::from_str(text(&event["annotations"]["tenantmux/scope"]))?;
    assert_eq!(scope, json!({"namespaces": {&team.namespace: "*"}}));
    let time = |field: &str| text(&event[field]).parse::<jiff::Timestamp>();
    assert!(time("requestReceivedTimestamp")? <= time("stageTimestamp")?);
    assert_eq!(event["annotations"].get("tenantmux/forwarded-because"), None);
    expect_plan(&proxy, &reply, "list: [").await
}

#[tokio::test]
async fn forwarded_request_shares_its_id_with_the_cluster_and_no_secret_is_logged() -> Result<()> {
    const PASSWORD: &str = "correct-horse";
    const WRONG_TOKEN: &str = "battery-staple";
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let proxy = audited(cluster).await?;
    let client = team.client(&proxy);

    let object = json!({"metadata": {"name": "login"}, "data": {"password": PASSWORD}});
    let reply = client.post(&team.config_maps(), &object).send().await?.ok()?;
    let own = logged(&proxy, reply.header("audit-id"), "ResponseComplete").await?;
    let clusters = eventually("the cluster's event", || async {
        cluster.audit_events(text(&own["auditID"]))?.pop().context("not logged")
    });
    let clusters = clusters.await?;
    assert_eq!((&own["verb"], &own["responseStatus"]["code"]), (&json!("create"), &json!(201)));
    assert_eq!(clusters["impersonatedUser"]["username"], own["user"]["username"]);
    assert_eq!(clusters["requestURI"], own["requestURI"]);
    assert_eq!(own["annotations"]["tenantmux/forwarded-because"], "not_a_read");
    expect_plan(&proxy, &reply, r#""forward: not_a_read""#).await?;

    let denied = client.get("/api/v1/namespaces/default/configmaps").send().await?;
    let event = logged(&proxy, denied.header("audit-id"), "ResponseComplete").await?;
    assert_eq!(event["annotations"]["tenantmux/forwarded-because"], "not_allowed");
    expect_plan(&proxy, &denied, "forward: not_allowed").await?;

    assert!(client.get(&format!("{CONFIG_MAPS}?resourceVersion=0")).send().await?.ok()?.text().contains("first"));
    let refused = proxy.client(WRONG_TOKEN).get(CONFIG_MAPS).send().await?;
    let event = logged(&proxy, refused.header("audit-id"), "ResponseComplete").await?;
    assert_eq!((&event["user"], &event["responseStatus"]["code"]), (&json!({}), &json!(401)));

    let written = fs::read_to_string(proxy.dir().join(LOG))? + &proxy.logs();
    let own_token = fs::read_to_string(proxy.dir().join("token"))?;
    for secret in [PASSWORD, WRONG_TOKEN, &team.account.token, &own_token] {
        assert!(!written.contains(secret), "{secret} was logged");
    }
    Ok(())
}

#[tokio::test]
async fn each_watch_is_logged_with_the_true_reason_for_its_end() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (team, other) = Team::pair(cluster).await?;
    let proxy = crate::proxy().flags(["--audit-log", LOG, "--drain-period=1s"]).start(cluster).await?;
    let client = team.client(&proxy);
    // The first watch starts the feed, whose history begins after this write.
    let before_history = revision(&cluster.config_map(&other.namespace, "early").await?)?;
    cluster.config_map(&other.namespace, "later").await?;
    let watches = [
        ("timeout", client.watch(&format!("{CONFIG_MAPS}?watch=1&timeoutSeconds=1")).await?),
        ("too_old", resume(&client, CONFIG_MAPS, before_history).await?),
        ("client_gone", follow(&client, CONFIG_MAPS).await?),
        ("scope_changed", follow(&client, CONFIG_MAPS).await?),
        ("draining", follow(&other.client(&proxy), CONFIG_MAPS).await?),
    ];
    for (reason, watch) in watches {
        let id = watch.header("audit-id").map(str::to_owned);
        assert_eq!(logged(&proxy, id.as_deref(), "ResponseStarted").await?["verb"], "watch");
        match reason {
            "client_gone" => drop(watch),
            "scope_changed" => {
                cluster.revoke(&team.grant).await?;
                expect_end(watch, Some(410)).await?;
            }
            "draining" => {
                proxy.signal(Signal::Term)?;
                proxy.wait_exit().await?;
            }
            _ => drop(watch.finish().await?),
        }
        let event = logged(&proxy, id.as_deref(), "ResponseComplete").await?;
        assert_eq!(event["annotations"]["tenantmux/ended"], reason);
    }
    Ok(())
}

#[tokio::test]
async fn sighup_starts_a_new_file_after_rotation() -> Result<()> {
    let proxy = audited(ControlPlane::shared().await?).await?;
    fs::rename(proxy.dir().join(LOG), proxy.dir().join("rotated"))?;
    reloading(&proxy, "tls", "ok", || proxy.signal(Signal::Hup)).await?;
    let reply = proxy.endpoint().anonymous().get(CONFIG_MAPS).send().await?;
    logged(&proxy, reply.header("audit-id"), "ResponseComplete").await.map(drop)
}
