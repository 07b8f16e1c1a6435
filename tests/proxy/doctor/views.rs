//! Rules with the verb `tenantmux:view`.

use anyhow::Result;
use serde_json::json;
use testbed::{ControlPlane, Rule, unique};

use super::{Report, cure};
use crate::tenants::support::Team;

const CHECK: &str = "unusable-views";

#[tokio::test]
async fn views_that_grant_nothing_or_cannot_be_served_are_named() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let viewing = |names| [Rule::new(&["tenantmux:view"], &["nodes"]).names(names)];
    let role =
        cluster.grant(&team.account, None, &viewing(&["labels:pool=a", "labels:pool>=4", "claimed"])).await?.name;
    let config = json!({"tenants": [team.entry(json!({}))]});
    let proxy = format!("--proxy-user={}", unique("proxy"));

    let report = Report::with_config(cluster, &config, &[&proxy]).await?;
    for (view, why) in [("labels:pool>=4", "its selector does not parse"), ("claimed", "it is only for")] {
        report.problem(CHECK, &format!("{view:?} of the ClusterRole {role} grants nothing, because {why}"))?;
    }
    report.expect_none(CHECK, "labels:pool=a")?;
    cure(cluster, report.problem(CHECK, "The proxy may not read nodes")?).await?;
    testbed::eventually("the cure to apply", || async {
        Report::with_config(cluster, &config, &[&proxy]).await?.expect_none(CHECK, "The proxy may not read")
    })
    .await
}
