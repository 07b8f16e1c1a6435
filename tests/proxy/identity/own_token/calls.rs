//! Every kind of call that is made for a caller, as the API server's audit log has it.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use futures_util::future::try_join_all;
use http::Method;
use serde_json::{Value, json};
use testbed::{Account, Proxy, Rule, Subject, eventually};

use super::{CONFIG, unprivileged_account};
use crate::{
    content::websocket,
    credentials::{holder_of, plugin_output, plugin_user, proxy_as},
    identity::{
        prefix::{Agency, under},
        user_info, who_am_i,
    },
    scene::{CONFIG_MAPS, Scene, TABLE, config_maps, expect_status, names},
    tenants::support::{SECRETS, expect_added, metric, text},
};

const RBAC: &str = "rbac.authorization.k8s.io";

/// Makes each kind of call as Alice, with `token` and under `prefix`.
async fn make_every_call(scene: &Scene, proxy: &Proxy, token: &str, prefix: &str) -> Result<()> {
    let (a, client) = (&scene.a, proxy.client(token));
    let at = |target: &str| format!("{prefix}{target}");
    let secrets = at(&format!("/api/v1/namespaces/{a}/secrets"));

    client.get(&at("/apis")).json().await?;
    client.post(&secrets, &json!({"metadata": {"name": "key"}})).json().await?;
    client.http1().get(&format!("{secrets}/key")).json().await?;
    // The proxy's account could read these.
    expect_status(&client.get(&at(&config_maps(&scene.b))).send().await?, 403)?;
    expect_status(&client.get(&at(&format!("{}?watch=1", config_maps(&scene.b)))).send().await?, 403)?;

    let question = json!({"spec": {"resourceAttributes": {"verb": "list", "resource": "nodes"}}});
    let review = client.post(&at("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"), &question).json().await?;
    assert_eq!(review["status"]["allowed"], false);

    assert_eq!(names(&client.get(&at(CONFIG_MAPS)).accept(TABLE).json().await?), ["of-a"]);
    assert_eq!(names(&client.get(&at(SECRETS)).json().await?), ["key"]);
    expect_added(&mut client.watch(&at(&format!("{SECRETS}?watch=1"))).await?, "key").await?;
    expect_status(&client.get(&at(&format!("{CONFIG_MAPS}?labelSelector=((("))).send().await?, 400)?;

    let protocols = format!("base64url.bearer.authorization.k8s.io.{}, other", URL_SAFE_NO_PAD.encode(token));
    let headers = [websocket::ORIGIN, ("sec-websocket-protocol", &protocols)];
    let opened = websocket::open(&proxy.endpoint(), &format!("{secrets}?watch=1"), &headers).await?;
    let (mut socket, _) = opened.ok().context("no upgrade")?;
    assert_eq!(websocket::next(&mut socket).await?["object"]["metadata"]["name"], "key");

    let dry_run = |resource: &str, object: &Value| {
        client.post(&at(&format!("/apis/{RBAC}/v1/namespaces/{a}/{resource}?dryRun=All")), object).json()
    };
    let rules: Vec<_> = Rule::read(&["configmaps"]).to_json().collect();
    dry_run("roles", &json!({"metadata": {"name": "new"}, "rules": rules})).await?;
    let (role, subject) = (json!({"kind": "Role", "name": "new"}), Subject::from(&scene.bob).to_json());
    dry_run("rolebindings", &json!({"metadata": {"name": "new"}, "roleRef": role, "subjects": [subject]})).await?;

    client.request(Method::DELETE, &secrets).json().await.map(drop)
}

/// What `make_every_call` must leave in the audit log.
const CALLS: [&str; 13] = [
    "create rolebindings 201",
    "create rolebindings 404",
    "create roles 201",
    "create secrets 201",
    "deletecollection secrets 200",
    "get rolebindings 404",
    "get secrets 200",
    "list configmaps 200",
    "list configmaps 400",
    "list configmaps 403",
    "list secrets 200",
    "watch configmaps 403",
    "watch secrets 200",
];

/// Checks who the server took every request in the scene's namespaces for.
async fn expect_all_from(scene: &Scene, holder: &Account, impersonated: Option<&Account>) -> Result<()> {
    let in_scene = |event: &Value| {
        event["user"]["username"] != "admin"
            && [&scene.a, &scene.b].iter().any(|it| event["objectRef"]["namespace"] == **it)
    };
    let events = eventually("every call to be audited", || async {
        let mut events = [scene.cluster.audit_events(&scene.a)?, scene.cluster.audit_events(&scene.b)?].concat();
        events.retain(|event| in_scene(event) && event["user"]["username"] != "system:apiserver");
        let summary = |event: &Value| {
            let (resource, code) = (text(&event["objectRef"]["resource"]), &event["responseStatus"]["code"]);
            format!("{} {resource} {code}", text(&event["verb"]))
        };
        let seen: BTreeSet<_> = events.iter().map(summary).collect();
        ensure!(CALLS.iter().all(|call| seen.contains(*call)), "only {seen:?}");
        Ok(events)
    });
    for event in events.await? {
        assert_eq!(event["user"]["username"], holder.user_name(), "{event}");
        assert_eq!(event["impersonatedUser"]["username"], json!(impersonated.map(Account::user_name)), "{event}");
    }
    Ok(())
}

#[tokio::test]
async fn nothing_runs_as_the_proxy_whatever_its_own_credential_is() -> Result<()> {
    let cluster = testbed::ControlPlane::shared().await?;
    let own = unprivileged_account(cluster).await?;
    let certificate = cluster.ca().client(&own.user_name(), &[])?;
    let mut with_both = holder_of(&certificate);
    with_both["token"] = json!(own.token);
    let issued = json!({"clientCertificateData": certificate.cert, "clientKeyData": certificate.key});
    let logins = [
        (holder_of(&certificate), json!({})),
        (with_both, json!({})),
        (json!({"token": own.token}), json!({})),
        (json!({"tokenFile": "token"}), json!({})),
        (plugin_user(), json!({"token": own.token})),
        (plugin_user(), issued),
    ];

    let check = async |(user, output): &(Value, Value)| {
        let scene = Scene::new().await?;
        let_alice_write(&scene).await?;
        let proxy = proxy_as(cluster, user).token(&own.token).file("last.json", &plugin_output(output));
        let proxy = proxy.config(CONFIG).flags(["--log-level=trace"]).start(cluster).await?;
        let token = &scene.alice.token;

        let expected = user_info(who_am_i(&cluster.client(token))).await?;
        for (name, value) in [("connection", "Authorization"), ("impersonate-user", ""), ("x-remote-user", "admin")] {
            assert_eq!(user_info(who_am_i(&proxy.client(token).http1()).header(name, value)).await?, expected);
        }
        make_every_call(&scene, &proxy, token, "").await?;
        expect_all_from(&scene, &scene.alice, None).await?;

        assert_eq!(metric(&proxy, "upstream_credential_refusals_total", &[]).await?, 0);
        let signature = token.rsplit('.').next().unwrap_or_default();
        for output in [proxy.logs(), proxy.metrics().await?.text, proxy.status().await?.to_string()] {
            assert!(!output.contains(signature), "the token shows in {output}");
        }
        anyhow::Ok(())
    };
    try_join_all(logins.iter().map(|login| Box::pin(check(login)))).await.map(drop)
}

#[tokio::test]
async fn every_call_of_one_who_impersonates_has_its_token_and_its_header() -> Result<()> {
    let Agency { scene, agent, .. } = &Agency::new().await?;
    let_alice_write(scene).await?;
    let certificate = scene.cluster.ca().client(&unprivileged_account(scene.cluster).await?.user_name(), &[])?;
    let proxy = proxy_as(scene.cluster, &holder_of(&certificate)).config(CONFIG).start(scene.cluster).await?;
    Box::pin(make_every_call(scene, &proxy, &agent.token, &under(&scene.alice, ""))).await?;
    expect_all_from(scene, agent, Some(&scene.alice)).await
}

async fn let_alice_write(scene: &Scene) -> Result<()> {
    let roles = Rule::new(&["get", "create"], &[&format!("roles.{RBAC}"), &format!("rolebindings.{RBAC}")]);
    scene.cluster.grant(&scene.alice, Some(&scene.a), &[Rule::new(&["*"], &["secrets"]), roles]).await.map(drop)
}
