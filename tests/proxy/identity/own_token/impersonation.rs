//! A caller's own impersonation, which the API server authorizes too.

use anyhow::Result;
use serde_json::json;
use testbed::{Client, Rule};

use super::{servers_event, unprivileged_proxy};
use crate::{
    identity::{
        WHO_AM_I,
        prefix::{Agency, allow, under},
        user_info, who_am_i,
    },
    scene::{CONFIG_MAPS, Scene, expect_status},
    tenants::support::{expect_added, expect_end},
};

#[tokio::test]
async fn headers_take_no_more_rights_than_on_the_server() -> Result<()> {
    let scene = Scene::new().await?;
    let Scene { cluster, alice, .. } = &scene;
    let parts = ["users", "groups", "uids.authentication.k8s.io"];
    let mut rules = vec![Rule::new(&["impersonate"], &parts).names(&["ann", "devs", "7"])];
    rules.push(Rule::new(&["impersonate"], &["*.authentication.k8s.io"]).names(&["blue"]));
    cluster.grant(alice, None, &rules).await?;
    let proxy = unprivileged_proxy(cluster).await?.start(cluster).await?;

    let all = [("user", "ann"), ("group", "devs"), ("uid", "7"), ("extra-example.com%2Fteam", "blue")];
    for count in 1..=all.len() {
        let ask = |client: Client| {
            let with = |request: testbed::Request, (name, value): &(&str, &str)| {
                request.header(&format!("impersonate-{name}"), value)
            };
            user_info(all[..count].iter().fold(who_am_i(&client), with))
        };
        assert_eq!(ask(proxy.client(&alice.token)).await?, ask(cluster.client(&alice.token)).await?);
    }
    let as_bob = proxy.client(&alice.token).get(CONFIG_MAPS).header("impersonate-user", scene.bob.user_name());
    assert!(expect_status(&as_bob.send().await?, 403)?.contains("cannot impersonate"));
    Ok(())
}

#[tokio::test]
async fn two_hops_need_the_chain_and_the_callers_own_right_to_the_last() -> Result<()> {
    let Agency { scene, agent, .. } = &Agency::new().await?;
    let Scene { cluster, alice, bob, .. } = scene;
    let proxy = unprivileged_proxy(cluster).await?.start(cluster).await?;
    let client = proxy.client(&agent.token);
    let who = || client.post(&under(alice, WHO_AM_I), &json!({})).header("impersonate-user", bob.user_name());
    let read = |query: &str| {
        client.get(&under(alice, &format!("{CONFIG_MAPS}?{query}"))).header("impersonate-user", bob.user_name())
    };

    // The server would allow this, since it never hears of Alice.
    let agent_as_bob = allow(scene, agent, bob).await?;
    let refusal = expect_status(&who().send().await?, 403)?;
    assert!(refusal.contains(&format!("User {:?} cannot impersonate", alice.user_name())), "{refusal}");

    allow(scene, alice, bob).await?;
    let event = servers_event(cluster, &who().send().await?.ok()?).await?;
    assert_eq!(event["user"]["username"], agent.user_name());
    assert_eq!(event["impersonatedUser"]["username"], bob.user_name());

    let mut watch = read("watch=1").watch().await?;
    expect_added(&mut watch, "of-b").await?;
    cluster.revoke(&agent_as_bob).await?;
    expect_end(watch, Some(410)).await?;
    for request in [who(), read("resourceVersion=0")] {
        let refusal = expect_status(&request.send().await?, 403)?;
        let lacking = format!("User {:?} cannot impersonate", agent.user_name());
        assert!(refusal.contains("forwarding: token") && refusal.contains(&lacking), "{refusal}");
    }
    Ok(())
}
