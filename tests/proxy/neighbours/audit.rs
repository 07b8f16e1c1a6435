//! Audit events are bounded, and a tenant that floods the log loses only its own.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{ControlPlane, Proxy, Rule};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::pipe::Pipe;
use crate::tenants::support::{CONFIG_MAPS, Team, await_status, metric, text};

#[tokio::test]
async fn long_scope_uri_and_groups_are_shortened_and_say_so() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (team, mut log) = (Team::onboard(cluster).await?, Pipe::new()?);
    let names: Vec<_> = (0..500).map(|number| format!("a-secret-with-a-long-name-{number:03}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    cluster.grant(&team.account, Some(&team.namespace), &[Rule::read(&["endpoints"]).names(&names)]).await?;
    let proxy = crate::proxy().flags(["--audit-log".as_ref(), log.path.as_os_str()]).start(cluster).await?;
    await_status(&team.client(&proxy), "/api/v1/endpoints", 200).await?;

    let padding = "x".repeat(10_000);
    let request = proxy.client(cluster.admin_token()).get(&format!("/api/v1/endpoints?padding={padding}"));
    let request = request.header("audit-id", "wide").header("user-agent", &padding);
    let request = request.header("impersonate-user", team.account.user_name());
    let request = names[..300].iter().fold(request, |request, group| request.header("impersonate-group", group));
    request.send().await?.ok()?;

    let line = log.find(r#""auditID":"wide""#).await?;
    assert!(line.len() < 10_000, "{} bytes", line.len());
    let event: Value = serde_json::from_str(&line)?;
    assert!(text(&event["requestURI"]).starts_with("/api/v1/endpoints?padding=xxx"));
    for value in [&event["requestURI"], &event["userAgent"], &event["impersonatedUser"]["groups"]] {
        assert!(value.to_string().contains("...(shortened"), "{value}");
    }
    let scope: Value = serde_json::from_str(text(&event["annotations"]["tenantmux/scope"]))?;
    assert!(scope["shortened"] == true && scope["namespaces"][&team.namespace][0] == names[0], "{scope}");
    Ok(())
}

/// Makes 500 large events. Pipelined HTTP/1.1 is by far the cheapest way in a debug build.
async fn flood(proxy: &Proxy, token: &str) -> Result<()> {
    let padding = "x".repeat(2048);
    let head =
        format!("GET /{padding} HTTP/1.1\r\nHost: proxy\r\nUser-Agent: {padding}\r\nAuthorization: Bearer {token}");
    let requests = format!("{head}\r\n\r\n").repeat(499) + &head + "\r\nConnection: close\r\n\r\n";
    let (mut reader, mut writer) = tokio::io::split(proxy.endpoint().anonymous().http1().connect().await?);
    let send = async {
        writer.write_all(requests.as_bytes()).await?;
        writer.flush().await
    };
    let mut replies = Vec::new();
    tokio::try_join!(send, reader.read_to_end(&mut replies))?;
    Ok(())
}

#[tokio::test]
async fn blocked_log_loses_the_events_of_whoever_filled_it() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let ((greedy, quiet), mut log) = (Team::pair(cluster).await?, Pipe::new()?);
    let config = json!({"tenants": [greedy.entry(json!({"limits": {"requestsPerSecond": 1}}))]});
    let proxy = crate::proxy().config(&config.to_string()).flags(["--audit-log".as_ref(), log.path.as_os_str()]);
    let proxy = proxy.start(cluster).await?;
    let (quiet, stranger, mut ids) = (quiet.client(&proxy), proxy.endpoint().anonymous(), Vec::new());

    while metric(&proxy, "audit_dropped_total", &[]).await? < 500 {
        assert!(ids.len() < 100, "nothing is dropped");
        // Most of these are refused for their rate, and are the greedy tenant's all the same.
        flood(&proxy, &greedy.account.token).await?;
        for (client, code) in [(&quiet, 200), (&stranger, 401)] {
            ids.push(format!("quiet-{}", ids.len()));
            assert_eq!(client.get(CONFIG_MAPS).header("audit-id", &ids[ids.len() - 1]).send().await?.status, code);
        }
    }
    while !ids.is_empty() {
        let event: Value = serde_json::from_str(&log.find(r#""auditID":"quiet-"#).await?)?;
        ids.retain(|id| event["auditID"] != *id);
    }
    Ok(())
}
