//! What an operator learns of tokens that are about to expire, or are refused.

use std::fs;

use anyhow::{Context, Result, ensure};
use aws_lc_rs::{
    rand::SystemRandom,
    signature::{ECDSA_P384_SHA384_FIXED_SIGNING, EcdsaKeyPair},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use testbed::{ControlPlane, Proxy, eventually};

use super::support::{CONFIG_MAPS, Team, await_metric, await_status, expect_end, follow, metric, namespaces_seen};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
const EXPIRING: &str = "expires soon";
const REFUSED: &str = "refused with 401";

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// A new token of the team's, bound to a new Secret or Pod of this name.
async fn bound_token(cluster: &ControlPlane, team: &Team, kind: &str, name: &str) -> Result<String> {
    let mut object = json!({"metadata": {"name": name}});
    if kind == "Pod" {
        object["spec"] = json!({"serviceAccountName": team.account.name, "containers": [{"name": "a", "image": "a"}]});
    }
    cluster.create(&format!("/api/v1/namespaces/{}/{}s", team.namespace, kind.to_lowercase()), &object).await?;
    let bound = json!({"apiVersion": "v1", "kind": kind, "name": name});
    let spec = json!({"boundObjectRef": bound, "expirationSeconds": 30 * DAY});
    cluster.token_with(&team.namespace, &team.account.name, &spec).await
}

/// The token with other claims, and its old signature.
fn altered(token: &str, changes: &Value) -> Result<String> {
    let parts: Vec<_> = token.split('.').collect();
    let mut claims: Value = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(parts[1])?)?;
    for (claim, value) in changes.as_object().into_iter().flatten() {
        claims[claim] = value.clone();
    }
    Ok([parts[0], &URL_SAFE_NO_PAD.encode(claims.to_string()), parts[2]].join("."))
}

/// The token as the control plane would have issued it earlier. It issues none with under 10 minutes left.
fn aged(cluster: &ControlPlane, token: &str, life: i64, expires: i64) -> Result<String> {
    let token = altered(token, &json!({"iat": expires - life, "nbf": expires - life, "exp": expires}))?;
    let (signed_part, _) = token.rsplit_once('.').context("not a JWT")?;
    let key = rcgen::KeyPair::from_pem(&fs::read_to_string(cluster.dir().join("accounts.key"))?)?;
    let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P384_SHA384_FIXED_SIGNING, key.serialized_der())?;
    Ok(format!("{signed_part}.{}", URL_SAFE_NO_PAD.encode(key.sign(&SystemRandom::new(), signed_part.as_bytes())?)))
}

fn lines(proxy: &Proxy, words: &[&str]) -> Vec<String> {
    proxy.logs().lines().filter(|line| words.iter().all(|word| line.contains(word))).map(str::to_owned).collect()
}

async fn await_line(proxy: &Proxy, words: &[&str]) -> Result<String> {
    eventually(&format!("a line with {words:?}"), || async { lines(proxy, words).pop().context("none yet") }).await
}

async fn refusals(proxy: &Proxy, token: &str, reason: &str) -> Result<i64> {
    metric(proxy, "token_refusals_total", &[("token", token), ("reason", reason)]).await
}

async fn expect_401(proxy: &Proxy, token: &str) -> Result<()> {
    let reply = proxy.client(token).get(CONFIG_MAPS).send().await?;
    ensure!(reply.status == 401, "{reply}");
    Ok(())
}

#[tokio::test]
async fn a_stored_token_is_reported_before_it_expires_and_after() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let config = json!({"tenants": [team.entry(json!({}))], "authentication": {"reviewInterval": "1s"}});
    let proxy = crate::proxy().config(&config.to_string()).start(cluster).await?;
    let (user, tenant) = (team.account.user_name(), [("tenant", &*team.namespace)]);

    let fresh = bound_token(cluster, &team, "Secret", "fresh").await?;
    let _watch = follow(&proxy.client(&fresh), CONFIG_MAPS).await?;
    let left = metric(&proxy, "stored_token_expiry_timestamp_seconds", &tenant).await? - now();
    assert!((30 * DAY - HOUR..=30 * DAY).contains(&left), "{left}");
    assert_eq!(metric(&proxy, "stored_tokens_expiring", &[]).await?, 0);

    // Once its client has another, a token is no longer reported.
    let expires = now() + DAY;
    let old = proxy.client(&aged(cluster, &fresh, 30 * DAY, expires)?);
    let watch = follow(&old, CONFIG_MAPS).await?;
    assert_eq!(metric(&proxy, "stored_tokens_expiring", &tenant).await?, 1);
    assert_eq!(metric(&proxy, "stored_token_expiry_timestamp_seconds", &tenant).await?, expires);
    await_line(&proxy, &[EXPIRING, &user, &jiff::Timestamp::from_second(expires)?.to_string()]).await?;
    drop(watch);
    let dying = aged(cluster, &fresh, 30 * DAY, now() + 5)?;
    expect_end(follow(&proxy.client(&dying), CONFIG_MAPS).await?, None).await?;
    await_metric(&proxy, "stored_tokens_expiring", &[], 0..=0).await?;
    // The first token is still in use, though only by its stream.
    assert!(metric(&proxy, "stored_token_expiry_timestamp_seconds", &tenant).await? > expires);

    // The replica has never seen the second one.
    for token in [dying, aged(cluster, &fresh, 30 * DAY, now() - DAY)?].iter().cycle().take(20) {
        expect_401(&proxy, token).await?;
    }
    assert_eq!(refusals(&proxy, "stored", "expired").await?, 20);
    await_line(&proxy, &[REFUSED, "unverified_account", &user, "stored", "expired"]).await?;
    assert_eq!((lines(&proxy, &[REFUSED]).len(), lines(&proxy, &[EXPIRING]).len()), (1, 1));
    Ok(())
}

#[tokio::test]
async fn a_revoked_stored_token_is_reported() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let token = bound_token(cluster, &team, "Secret", "revoked").await?;
    let (unaware, in_use) =
        tokio::try_join!(crate::proxy().start(cluster), crate::proxy().config("forwarding: token\n").start(cluster),)?;
    // This one learns of the revocation from the API server's answer to a request, before a review is due.
    in_use.client(&token).get(&team.secrets()).json().await?;
    cluster.admin().delete(&format!("{}/revoked", team.secrets())).json().await?;

    for proxy in [in_use, unaware] {
        await_status(&proxy.client(&token), &team.secrets(), 401).await?;
        assert_eq!(refusals(&proxy, "stored", "invalid").await?, 1);
        await_line(&proxy, &[REFUSED, &team.account.user_name(), "stored", "invalid"]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn tokens_that_rotate_are_never_taken_for_stored_ones() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let proxy = crate::proxy().start(cluster).await?;
    let of_pod = bound_token(cluster, &team, "Pod", "app").await?;

    // A kubelet's tokens last an hour, or claim a year.
    let kinds = [(&of_pod, HOUR), (&of_pod, 365 * DAY), (&team.account.token, HOUR)];
    for (token, life) in kinds {
        let nearly_over = proxy.client(&aged(cluster, token, life, now() + 300)?);
        assert_eq!(namespaces_seen(&nearly_over).await?, [&*team.namespace]);
        expect_401(&proxy, &aged(cluster, token, life, now() - 1)?).await?;
    }
    assert_eq!(refusals(&proxy, "short_lived", "expired").await?, 3);
    assert_eq!(metric(&proxy, "token_refusals_total", &[("token", "stored")]).await?, 0);
    assert_eq!(metric(&proxy, "stored_tokens_expiring", &[]).await?, 0);
    assert_eq!(metric(&proxy, "stored_token_expiry_timestamp_seconds", &[]).await?, 0);
    await_line(&proxy, &[REFUSED, "short_lived"]).await?;
    assert!(lines(&proxy, &[EXPIRING]).is_empty());
    Ok(())
}

#[tokio::test]
async fn a_claim_without_the_clusters_signature_is_held_against_nobody() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let config = json!({"tenants": [team.entry(json!({"limits": {"requestsPerSecond": 1, "burst": 1}}))]});
    let proxy = crate::proxy().config(&config.to_string()).start(cluster).await?;
    let (user, token) = (team.account.user_name(), &team.account.token);

    expect_401(&proxy, &altered(token, &json!({"exp": now() - DAY}))?).await?;
    await_line(&proxy, &[REFUSED, "unverified_account", &user, "unsigned"]).await?;
    expect_401(&proxy, &altered(token, &json!({"sub": format!("{user}\nnot-a-name")}))?).await?;
    for number in 0..10 {
        expect_401(&proxy, &altered(token, &json!({"sub": format!("{user}-{number}")}))?).await?;
    }
    assert_eq!((refusals(&proxy, "unsigned", "invalid").await?, refusals(&proxy, "other", "invalid").await?), (11, 1));
    assert_eq!(metric(&proxy, "token_refusals_total", &[("token", "stored")]).await?, 0);
    assert!(!proxy.metrics().await?.text.contains(&team.namespace));
    assert_eq!(proxy.status().await?["tenants"], json!([]));

    // Those have used up their address's lines, but neither the account's lines nor its one request.
    expect_401(&proxy, &aged(cluster, token, 30 * DAY, now() - DAY)?).await?;
    await_line(&proxy, &[REFUSED, &user, "stored", "expired"]).await?;
    assert_eq!(lines(&proxy, &[REFUSED]).len(), 5 + 1);
    assert!(!proxy.logs().contains("not-a-name"));
    assert_eq!(namespaces_seen(&team.client(&proxy)).await?, [&*team.namespace]);
    Ok(())
}
