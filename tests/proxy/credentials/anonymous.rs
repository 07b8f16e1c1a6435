//! Requests without a credential, which the API server must see as just that.

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use http::Method;
use serde_json::json;
use testbed::{ControlPlane, Request, eventually, unique};

use super::{PROXY_USER, holder_of, plugin_output, plugin_user, proxy_as};
use crate::{
    scene::{Interceptor, Verdict, expect_status},
    tenants::support::{expect_retry, metric},
};

fn posing_as_admin(request: Request) -> Request {
    let headers = [
        ("impersonate-user", "admin"),
        ("impersonate-group", "system:masters"),
        ("impersonate-extra-scopes", "all"),
        ("x-remote-user", "admin"),
        ("x-remote-group", "system:masters"),
        ("x-forwarded-for", "192.0.2.1"),
        ("proxy-authorization", "Basic YTpi"),
        ("cookie", "session=admin"),
    ];
    headers.into_iter().fold(request, |request, (name, value)| request.header(name, value))
}

#[tokio::test]
async fn the_api_server_sees_nobody_whatever_the_proxys_own_credential_is() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (own, token) = (cluster.ca().client(PROXY_USER, &[])?, cluster.token("tenantmux", "tenantmux").await?);
    let both = plugin_output(&json!({"token": token, "clientCertificateData": own.cert, "clientKeyData": own.key}));
    let version = cluster.endpoint().anonymous().get("/version").send().await?.ok()?.text();

    for user in [holder_of(&own), json!({"token": token}), plugin_user()] {
        let proxy = proxy_as(cluster, &user).file("last.json", &both).start(cluster).await?;
        // The proxy now has connections, and TLS sessions, of its own.
        proxy.client(cluster.admin_token()).get("/version").json().await?;
        let stranger = proxy.endpoint().anonymous();
        for (client, target, body) in [
            (&stranger, "/version?timeout=32s", &*version),
            (&stranger, "/t/team/version", &version),
            (&stranger.http1(), "/healthz", "ok"),
            (&stranger, "/livez", "ok"),
            (&stranger, "/readyz", "ok"),
        ] {
            let id = unique("anonymous");
            let reply = posing_as_admin(client.get(target)).header("audit-id", &id).send().await?.ok()?;
            assert_eq!(reply.text(), body);
            let logged = || async { cluster.audit_events(&id)?.pop().context("not logged yet") };
            let event = eventually("the cluster's audit event", logged).await?;
            assert_eq!(event["user"], json!({"username": "system:anonymous", "groups": ["system:unauthenticated"]}));
            assert!(event["impersonatedUser"].is_null(), "{event}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn only_a_bare_get_of_the_four_paths_is_passed_on_and_the_servers_refusal_comes_back() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let judge = |target: &str, _: &[u8]| match target {
        "/version" => Verdict::Reply(401, json!("the server's own words")),
        _ => Verdict::Pass,
    };
    let upstream = Interceptor::start(cluster, judge).await?;
    let proxy = upstream.proxy().start(cluster).await?;
    let stranger = proxy.endpoint().anonymous();

    let others = ["/version/", "//version", "/%76ersion", "/version/../api", "/healthz/etcd", "/metrics", "/api", "/"];
    let methods = [Method::POST, Method::DELETE, Method::OPTIONS].map(|method| stranger.request(method, "/version"));
    let bad_tokens = [
        stranger.with_token("junk").get("/version"),
        stranger.get("/version").header("sec-websocket-protocol", "base64url.bearer.authorization.k8s.io.anVuaw"),
    ];
    for request in others.map(|target| stranger.get(target)).into_iter().chain(methods).chain(bad_tokens) {
        expect_status(&request.send().await?, 401)?;
    }
    assert_eq!(metric(&proxy, "forwarded_total", &[]).await?, 0);

    let request = posing_as_admin(stranger.get("/version")).accept("*/*").header("user-agent", "probe");
    let reply = request.body("text/plain", "a body").send().await?;
    assert_eq!((reply.status, reply.json()?), (401, json!("the server's own words")));
    let seen = upstream.seen("/version");
    let mut headers: Vec<_> = seen.iter().flat_map(|head| head.headers.keys()).map(http::HeaderName::as_str).collect();
    headers.sort_unstable();
    assert_eq!(headers, ["accept", "audit-id", "host", "user-agent", "x-forwarded-for"]);
    assert_eq!(seen[0].headers["x-forwarded-for"], "127.0.0.1");
    assert_eq!(metric(&proxy, "upstream_credential_refusals_total", &[]).await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_flood_is_limited_and_costs_tenants_nothing() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let proxy = crate::proxy().start(cluster).await?;
    let stranger = proxy.endpoint().anonymous();

    let replies = try_join_all((0..500).map(|_| stranger.get("/livez").send())).await?;
    let (passed, limited): (Vec<_>, Vec<_>) = replies.iter().partition(|reply| reply.status == 200);
    limited.iter().try_for_each(|reply| expect_retry(reply, 429, "without a credential"))?;
    assert!(passed.len() >= 20 && !limited.is_empty(), "{} passed", passed.len());
    assert_eq!(metric(&proxy, "forwarded_total", &[("reason", "anonymous")]).await?, i64::try_from(passed.len())?);
    stranger.with_token(cluster.admin_token()).get("/livez").send().await?.ok().map(drop)
}
