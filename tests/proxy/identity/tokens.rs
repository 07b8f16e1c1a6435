//! Bearer tokens, and the identities that their reviews name.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

use anyhow::Result;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use testbed::{Rule, Subject, unique};

use super::{user_info, who_am_i};
use crate::scene::{CONFIG_MAPS, Interceptor, Scene, Verdict, config_maps, expect_status, names};

/// A token that `believe_made_up_tokens` reviews as `user`.
fn made_up_token(user: &Value) -> String {
    format!("made-up.{}", URL_SAFE_NO_PAD.encode(user.to_string()))
}

/// Plays an authentication webhook, which can name any user at all.
fn believe_made_up_tokens(_: &str, body: &[u8]) -> Verdict {
    let user = || {
        let review: Value = serde_json::from_slice(body).ok()?;
        let user = URL_SAFE_NO_PAD.decode(review["spec"]["token"].as_str()?.strip_prefix("made-up.")?).ok()?;
        serde_json::from_slice::<Value>(&user).ok()
    };
    user().map_or(Verdict::Pass, |user| Verdict::Reply(201, json!({"status": {"authenticated": true, "user": user}})))
}

#[tokio::test]
async fn a_missing_or_bad_token_is_401_and_nothing_is_forwarded() -> Result<()> {
    let scene = Scene::new().await?;
    let upstream = Interceptor::start(scene.cluster, |_, _| Verdict::Pass).await?;
    let proxy = upstream.proxy().start(scene.cluster).await?;
    let (client, token) = (proxy.endpoint().anonymous(), &scene.alice.token);
    let altered = format!("Bearer {}", &token[..token.len() - 4]);
    let credentials = ["", "Bearer", "Bearer ", "Bearer junk", "Basic YTpi", &altered, token, "Bearer \u{e9}"];

    expect_status(&client.get(&config_maps(&scene.a)).send().await?, 401)?;
    for target in [&config_maps(&scene.a), "/version"] {
        for credential in credentials {
            expect_status(&client.get(target).header("authorization", credential).send().await?, 401)?;
        }
        assert!(upstream.seen(target).is_empty());
    }
    Ok(())
}

#[tokio::test]
async fn an_identity_that_a_header_would_alter_is_refused() -> Result<()> {
    let scene = Scene::new().await?;
    let upstream = Interceptor::start(scene.cluster, believe_made_up_tokens).await?;
    let proxy = upstream.proxy().start(scene.cluster).await?;
    let mut users = vec![json!({}), json!({"username": ""}), json!({"groups": ["system:masters"]})];
    for text in ["a\rb", "a\nb", "a\0b", " a", "a ", "\ta", " "] {
        users.extend([
            json!({"username": text}),
            json!({"username": "carol", "groups": [text]}),
            json!({"username": "carol", "uid": text}),
            json!({"username": "carol", "extra": {"key": [text]}}),
        ]);
    }
    for user in users {
        let reply = proxy.client(&made_up_token(&user)).get(&config_maps(&scene.a)).send().await?;
        assert!(expect_status(&reply, 401).is_ok(), "{user}: {reply}");
    }
    assert!(upstream.seen(&scene.a).is_empty());
    Ok(())
}

#[tokio::test]
async fn every_part_of_an_identity_reaches_the_server() -> Result<()> {
    let scene = Scene::new().await?;
    let upstream = Interceptor::start(scene.cluster, believe_made_up_tokens).await?;
    let proxy = upstream.proxy().start(scene.cluster).await?;
    let user = json!({
        "username": "Zoë O'Neil <zoe@example.com>",
        "uid": "42",
        "groups": ["with, comma", "日本", "no-break\u{a0}", "system:authenticated"],
        "extra": {"example.com/a%b": ["one", "two"], "MixedCase": ["x"], "with space:é": ["a, b"]},
    });
    assert_eq!(user_info(who_am_i(&proxy.client(&made_up_token(&user)))).await?, user);
    Ok(())
}

#[tokio::test]
async fn a_user_with_300_groups_reads_and_writes() -> Result<()> {
    let scene = Scene::new().await?;
    let groups: Vec<_> = (0..300).map(|_| unique("directory:engineering-team")).collect();
    let rule = Rule::new(&["list", "create"], &["configmaps"]);
    scene.cluster.grant(Subject::Group(groups[299].clone()), Some(&scene.a), &[rule]).await?;
    let upstream = Interceptor::start(scene.cluster, believe_made_up_tokens).await?;
    let proxy = upstream.proxy().start(scene.cluster).await?;
    let client = proxy.client(&made_up_token(&json!({"username": "carol", "groups": groups})));

    client.post(&config_maps(&scene.a), &json!({"metadata": {"name": "new"}})).json().await?;
    assert_eq!(names(&client.get(CONFIG_MAPS).json().await?), ["new", "of-a"]);
    assert_eq!(user_info(who_am_i(&client)).await?["groups"][299], groups[299]);
    Ok(())
}

#[tokio::test]
async fn concurrent_and_later_requests_share_one_review() -> Result<()> {
    let scene = Scene::new().await?;
    let upstream = Interceptor::start(scene.cluster, |_, _| Verdict::Pass).await?;
    let proxy = upstream.proxy().config("authentication: {reviewInterval: 30s}").start(scene.cluster).await?;
    let clients: Vec<_> = (0..10).map(|_| proxy.client(&scene.alice.token)).collect();
    let target = format!("{}?resourceVersion=0", config_maps(&scene.a));

    try_join_all(clients.iter().cycle().take(200).map(|client| client.get(&target).json())).await?;
    proxy.client(&scene.alice.token).get(&target).json().await?;
    assert_eq!(upstream.seen("/tokenreviews").len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_review_outage_is_503_and_is_not_remembered() -> Result<()> {
    let scene = Scene::new().await?;
    let outage = Arc::new(AtomicU16::new(0));
    let code = outage.clone();
    let upstream = Interceptor::start(scene.cluster, move |target, _| match code.load(SeqCst) {
        code @ 1.. if target.contains("/tokenreviews") => Verdict::failure(code, "Outage"),
        _ => Verdict::Pass,
    })
    .await?;
    let proxy = upstream.proxy().start(scene.cluster).await?;
    let alice = proxy.client(&scene.alice.token);

    for code in [500, 503, 429, 401, 403, 404] {
        outage.store(code, SeqCst);
        let reply = alice.get(CONFIG_MAPS).send().await?;
        expect_status(&reply, 503)?;
        assert!(reply.header("retry-after").is_some());
    }
    outage.store(0, SeqCst);
    assert_eq!(names(&alice.get(CONFIG_MAPS).json().await?), ["of-a"]);
    Ok(())
}
