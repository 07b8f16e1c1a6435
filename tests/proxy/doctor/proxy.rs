//! The proxy's own rights, and the cluster's authorizers.

use anyhow::Result;
use serde_json::json;
use testbed::{ControlPlane, Rule, eventually};

use super::{PROXY, Report, cure};
use crate::tenants::{
    support::{CONFIG_MAPS, SECRETS, Team, follow, text},
    webhook::{self, Verdict},
};

#[tokio::test]
async fn the_cures_turn_an_account_without_rights_into_a_working_proxy() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (team, second) = (Team::onboard(cluster).await?, cluster.namespace("second").await?);
    cluster.grant(&team.account, Some(&second), &[Rule::read(&["configmaps"])]).await?;
    let account = cluster.service_account(&cluster.namespace("bare").await?, "proxy").await?;
    let flags = [&*format!("--proxy-user={}", account.user_name()), "--skip=stored-tokens,argocd-projects"];
    let people = json!({"name": "people", "match": {"users": ["o'hara $(id)"], "groups": ["on call"]}});
    let mut config =
        json!({"tenants": [team.entry(json!({})), people], "resources": {"jobs.batch": {"cache": "warm"}}});

    let report = Report::with_config(cluster, &config, &flags).await?;
    let own = report.problem("missing-rights", "create subjectaccessreviews, tokenreviews; get apiservices")?;
    let warm = report.problem("missing-rights", "may not list jobs; watch jobs")?;
    let forwarding = report.problem("missing-rights", "to forward")?;
    assert!(text(&forwarding["message"]).contains(r#"group "on call", group "system:authenticated""#));
    let types = report.problem("unreadable-types", &format!("several places: {}/robot.", team.namespace))?;
    assert!(text(&types["message"]).starts_with("The proxy may not list and watch configmaps."), "{types}");
    assert_eq!(report.find("notes", "unreadable-types", "secrets").len(), 1, "{:#}", report.0);

    config["forwarding"] = json!("token");
    Report::with_config(cluster, &config, &flags).await?.expect_none("missing-rights", "impersonate")?;
    config["forwarding"] = json!("impersonate");

    tokio::try_join!(cure(cluster, own), cure(cluster, warm), cure(cluster, forwarding), cure(cluster, types))?;
    let report = Report::with_config(cluster, &config, &flags).await?;
    report.expect_none("missing-rights", "")?;
    report.expect_none("unreadable-types", &team.namespace)?;
    let proxy = crate::proxy().token(&account.token).config(&config.to_string()).start(cluster).await?;
    let client = team.client(&proxy);
    eventually("a write", || async {
        client.post(&team.config_maps(), &json!({"metadata": {"name": "a"}})).json().await
    })
    .await?;
    team.expect_delivery(cluster, &mut follow(&client, CONFIG_MAPS).await?).await?;
    follow(&client, SECRETS).await.map(drop)
}

#[tokio::test]
async fn a_webhook_is_a_problem_until_reads_are_confirmed_and_its_grants_count() -> Result<()> {
    let cluster = webhook::cluster().await?;
    let report = Report::with_config(cluster, &json!({}), &[PROXY]).await?;
    assert!(text(&report.problem("other-authorizer", "webhook")?["cure"]).contains("authorization.confirm"));
    let skipped = Report::with_config(cluster, &json!({}), &[PROXY, "--skip=other-authorizer"]).await?.0;
    assert_eq!((&skipped["problems"], &skipped["skipped"]), (&json!([]), &json!(["other-authorizer"])));

    let account = cluster.service_account(&cluster.namespace("hooked").await?, "proxy").await?;
    webhook::decide(&account, "", Verdict::Allow);
    let flags = [&*format!("--proxy-user={}", account.user_name())];
    let confirmed = Report::with_config(cluster, &json!({"authorization": {"confirm": true}}), &flags).await?;
    assert_eq!(confirmed.0["problems"], json!([]));
    assert_eq!(confirmed.find("notes", "other-authorizer", "").len(), 1);
    Ok(())
}
