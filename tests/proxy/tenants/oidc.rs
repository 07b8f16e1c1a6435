//! JWTs of issuers that the API server has never heard of.

use anyhow::Result;
use serde_json::json;
use testbed::ControlPlane;

use super::issuer::{Issuer, now, team_with_group};
use super::support::{
    CONFIG_MAPS, await_endings, await_status, expect_end, follow, metric, namespaces_seen, reconfigure, who_am_i,
};

#[tokio::test]
async fn each_issuer_maps_its_own_claims_and_bad_tokens_are_refused() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (team, prefixed, bare) = (team_with_group(cluster).await?, Issuer::new()?, Issuer::new()?);
    let config = json!({"authentication": {"jwt": [prefixed.entry("oidc:"), bare.entry("")]}});
    let proxy = crate::proxy().config(&config.to_string()).start(cluster).await?;

    let ann = proxy.client(&prefixed.token(&team.namespace, &json!({})));
    let groups = [&format!("oidc:{}", team.namespace), "system:authenticated"];
    assert_eq!(who_am_i(&ann).await?, json!({"username": "oidc:ann", "groups": groups}));
    assert_eq!(namespaces_seen(&ann).await?, [&*team.namespace]);
    ann.post(&team.config_maps(), &json!({"metadata": {"name": "written"}})).json().await?;

    let pasted = proxy.client(&prefixed.token("pasted\u{a0}", &json!({})));
    for client in [pasted.http1(), pasted] {
        assert_eq!(who_am_i(&client).await?["groups"][0], "oidc:pasted\u{a0}");
    }

    let namesake = proxy.client(&bare.token(&team.namespace, &json!({})));
    assert_eq!(who_am_i(&namesake).await?["username"], "ann");
    assert_eq!(namesake.get(CONFIG_MAPS).send().await?.status, 403);

    for changes in [
        json!({"aud": "another"}),
        json!({"exp": now() - 5}),
        json!({"iss": prefixed.url}),
        json!({"sub": team.account.user_name()}),
        json!({"groups": ["system:masters"]}),
    ] {
        let reply = proxy.client(&bare.token("staff", &changes)).get(CONFIG_MAPS).send().await?;
        assert_eq!(reply.status, 401, "{changes}");
    }
    assert_eq!(metric(&proxy, "token_reviews_total", &[]).await?, 0);
    Ok(())
}

#[tokio::test]
async fn served_and_forwarded_streams_end_when_their_token_expires() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (team, issuer) = (team_with_group(cluster).await?, Issuer::new()?);
    let config =
        json!({"authentication": {"jwt": [issuer.entry("oidc:")]}, "resources": {"secrets": {"cache": "forward"}}});
    let proxy = crate::proxy().config(&config.to_string()).start(cluster).await?;
    let mut lasting = follow(&proxy.client(&issuer.token(&team.namespace, &json!({}))), CONFIG_MAPS).await?;

    let expiry = now() + 6;
    let brief = proxy.client(&issuer.token(&team.namespace, &json!({"exp": expiry})));
    let secrets = team.secrets();
    let (served, forwarded) = tokio::try_join!(follow(&brief, CONFIG_MAPS), follow(&brief, &secrets))?;
    tokio::try_join!(expect_end(served, None), expect_end(forwarded, None))?;

    assert!((expiry..expiry + 15).contains(&now()), "they ended {} s after the expiry", now() - expiry);
    await_endings(&proxy, "credential_expired", 2).await?;
    assert_eq!(brief.get(CONFIG_MAPS).send().await?.status, 401);
    team.expect_delivery(cluster, &mut lasting).await
}

#[tokio::test]
async fn withdrawing_a_key_or_an_issuer_ends_its_streams() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (team, mut issuer) = (team_with_group(cluster).await?, Issuer::new()?);
    let config = json!({"authentication": {"jwt": [issuer.entry("oidc:")], "reviewInterval": "1s"}});
    let proxy = crate::proxy().config(&config.to_string()).start(cluster).await?;
    let old = proxy.client(&issuer.token(&team.namespace, &json!({})));
    let watch = follow(&old, CONFIG_MAPS).await?;

    issuer.rotate()?;
    expect_end(watch, None).await?;
    assert_eq!(old.get(CONFIG_MAPS).send().await?.status, 401);
    let new = proxy.client(&issuer.token(&team.namespace, &json!({})));
    let watch = follow(&new, CONFIG_MAPS).await?;

    reconfigure(&proxy, &json!({"authentication": {"reviewInterval": "1s"}})).await?;
    expect_end(watch, None).await?;
    await_status(&new, CONFIG_MAPS, 401).await?;
    await_endings(&proxy, "credential_revoked", 2).await
}
