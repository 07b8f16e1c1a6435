//! 401s, which are the callers', and a server that stops.

use std::sync::{
    Arc, OnceLock, Weak,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use serde_json::json;
use testbed::{Relay, Request, eventually};

use super::{CONFIG, unprivileged_account, unprivileged_proxy};
use crate::{
    credentials::{plugin_output, plugin_user},
    identity::who_am_i,
    scene::{CONFIG_MAPS, Interceptor, Scene, TABLE, Verdict, config_maps, expect_status, list_and_watch},
    tenants::support::{SECRETS, expect_added, expect_end, expect_retry, metric},
};

#[tokio::test]
async fn a_revoked_token_gets_401_and_costs_neither_the_proxy_nor_a_neighbour_anything() -> Result<()> {
    let scene = Scene::new().await?;
    let Scene { cluster, a, b, .. } = &scene;
    scene.let_alice_read(a, &["secrets"]).await?;
    let [anchor, bobs_anchor] = [a, b].map(|namespace| format!("/api/v1/namespaces/{namespace}/secrets"));
    for secrets in [&anchor, &bobs_anchor] {
        cluster.create(secrets, &json!({"metadata": {"name": "anchor"}})).await?;
    }
    let bound = json!({"boundObjectRef": {"apiVersion": "v1", "kind": "Secret", "name": "anchor"}});
    let mut tokens = try_join_all((0..6).map(|_| cluster.token_with(a, "alice", &bound))).await?;
    tokens.push(cluster.token_with(b, &scene.bob.name, &bound).await?);
    let relay = Relay::start(cluster.address()).await?;
    let server = json!({"server": format!("https://{}", relay.address()), "certificate-authority": cluster.ca_file()});
    let login = plugin_output(&json!({"token": unprivileged_account(cluster).await?.token}));
    let proxy = crate::proxy().kubeconfig(&server, &plugin_user()).file("last.json", &login);
    let config = format!("{CONFIG}authentication: {{reviewInterval: 5m}}\n");
    let proxy = proxy.config(&config).flags(["--log-level=trace"]).start(cluster).await?;
    let (clients, bob) =
        (tokens.iter().map(|token| proxy.client(token)).collect::<Vec<_>>(), proxy.client(&scene.bob.token));
    try_join_all(clients.iter().chain([&bob]).map(|client| who_am_i(client).json())).await?;
    let (_, watch) = list_and_watch(&clients[0], CONFIG_MAPS).await?;

    for secrets in [&anchor, &bobs_anchor] {
        cluster.admin().delete(&format!("{secrets}/anchor")).json().await?;
    }
    for token in &tokens {
        eventually("the server's cache to forget the token", || async {
            ensure!(who_am_i(&cluster.client(token).http1()).send().await?.status == 401);
            Ok(())
        })
        .await?;
    }
    let rush = try_join_all((0..100).map(|_| who_am_i(&clients[0]).send())).await?;
    rush.iter().try_for_each(|reply| expect_status(reply, 401).map(drop))?;
    expect_end(watch, None).await?;
    who_am_i(&bob).json().await?;

    let expect_bob_undisturbed_by = async |request: Request| {
        assert_eq!(expect_status(&request.send().await?, 401)?, "Unauthorized");
        let connections = relay.accepted();
        who_am_i(&bob).json().await?;
        ensure!(relay.accepted() == connections, "the server's GOAWAY has ended Bob's connection");
        Ok(())
    };
    for request in [
        who_am_i(&clients[1]),
        clients[2].get(CONFIG_MAPS).accept(TABLE),
        clients[3].get(&format!("{SECRETS}?watch=1")),
        clients[4].get(&format!("{anchor}?watch=1")),
    ] {
        expect_bob_undisturbed_by(request).await?;
    }
    // Any tenant has a 401 now and then, as when one of its pods is deleted.
    expect_status(&who_am_i(&clients[6]).send().await?, 401)?;
    who_am_i(&bob).json().await?;
    expect_bob_undisturbed_by(who_am_i(&clients[5])).await.context("after a 401 of Bob's own")?;

    assert_eq!(metric(&proxy, "upstream_credential_refusals_total", &[]).await?, 0);
    assert_eq!(std::fs::read(proxy.dir().join("runs"))?.len(), 1, "the plugin was run again");
    let logs = proxy.logs();
    assert!(tokens.iter().filter_map(|token| token.rsplit('.').next()).all(|signature| !logs.contains(signature)));
    Ok(())
}

#[tokio::test]
async fn a_401_for_a_good_token_is_an_outage_unless_it_is_a_workloads() -> Result<()> {
    let Scene { cluster, a, alice, .. } = &Scene::new().await?;
    let in_a = format!("/namespaces/{a}/");
    let judge = move |target: &str, _: &[u8]| {
        if target.contains(&in_a) { Verdict::failure(401, "Who are you?") } else { Verdict::Pass }
    };
    let upstream = Interceptor::start(cluster, judge).await?;
    let proxy = unprivileged_proxy(cluster).await?.upstream(upstream.server.address).start(cluster).await?;
    let client = proxy.client(&alice.token);

    for request in [client.post(&config_maps(a), &json!({})), client.get(CONFIG_MAPS).accept(TABLE)] {
        expect_retry(&request.send().await?, 503, "your token")?;
    }
    let workload = format!("/api/v1/namespaces/{a}/pods/p/proxy/");
    for reply in try_join_all((0..100).map(|_| client.get(&workload).send())).await? {
        assert_eq!(expect_status(&reply, 401)?, "Who are you?");
    }
    assert!(metric(&proxy, "token_reviews_total", &[]).await? < 30, "each 401 has its own review");
    assert_eq!(metric(&proxy, "upstream_credential_refusals_total", &[]).await?, 0);
    Ok(())
}

/// For some seconds after its start, a server that is ready says this of every token of an OIDC issuer.
#[tokio::test]
async fn a_server_that_has_not_reached_its_issuer_yet_logs_nobody_out() -> Result<()> {
    let Scene { cluster, a, alice, bob, .. } = &Scene::new().await?;
    let is_starting = Arc::new(AtomicBool::new(false));
    let starting = is_starting.clone();
    let review = json!({"status": {"error": "[invalid bearer token, oidc: authenticator not initialized]"}});
    let judge = move |target: &str, _: &[u8]| match starting.load(SeqCst) {
        true if target.contains("/tokenreviews") => Verdict::Reply(201, review.clone()),
        true if target.contains("/selfsubjectreviews") => Verdict::failure(401, "Unauthorized"),
        _ => Verdict::Pass,
    };
    let upstream = Interceptor::start(cluster, judge).await?;
    let proxy = unprivileged_proxy(cluster).await?.upstream(upstream.server.address).start(cluster).await?;
    let (known, new) = (proxy.client(&alice.token), proxy.client(&bob.token));
    let (_, mut watch) = list_and_watch(&known, CONFIG_MAPS).await?;

    is_starting.store(true, SeqCst);
    for client in [&known, &new] {
        expect_retry(&who_am_i(client).send().await?, 503, "token")?;
    }
    is_starting.store(false, SeqCst);
    who_am_i(&new).json().await?;
    cluster.config_map(a, "afterwards").await?;
    expect_added(&mut watch, "afterwards").await.map(drop)
}

/// The proxy repeats its own reviews at a server that is stopping, and they too have no `Impersonate-User`.
#[tokio::test]
async fn a_write_that_a_stopping_server_answers_is_not_sent_again() -> Result<()> {
    let Scene { cluster, a, alice, .. } = &Scene::new().await?;
    let handle = Arc::new(OnceLock::<Weak<Interceptor>>::new());
    let stopping = handle.clone();
    let judge = move |target: &str, _: &[u8]| match stopping.get().and_then(Weak::upgrade) {
        Some(upstream) if target.contains("marker") => {
            upstream.server.go_away();
            Verdict::failure(503, "ServiceUnavailable")
        }
        _ => Verdict::Pass,
    };
    let upstream = Arc::new(Interceptor::start(cluster, judge).await?);
    handle.get_or_init(|| Arc::downgrade(&upstream));
    let proxy = unprivileged_proxy(cluster).await?.upstream(upstream.server.address).start(cluster).await?;

    let write = proxy.client(&alice.token).post(&format!("{}?marker", config_maps(a)), &json!({}));
    expect_status(&write.send().await?, 503)?;
    let [seen] = &upstream.seen("marker")[..] else { panic!("not sent exactly once") };
    assert_eq!(seen.headers["authorization"], format!("Bearer {}", alice.token));
    Ok(())
}
