//! The URL prefix `/as/NAMESPACE/NAME`, with which one program reaches the proxy as many accounts.

use anyhow::{Context, Result};
use serde_json::json;
use testbed::{Account, Grant, Rule, eventually};

use super::{WHO_AM_I, user_info, who_am_i};
use crate::{
    content::websocket,
    scene::{CONFIG_MAPS, Scene, config_maps, expect_status, names},
    tenants::{
        audit::{LOG, audited, logged},
        support::{expect_added, expect_end, expect_retry},
    },
};

pub fn under(account: &Account, target: &str) -> String {
    format!("/as/{}/{}{target}", account.namespace, account.name)
}

/// A [`Scene`] with an agent that has no right but to be Alice.
pub struct Agency {
    pub scene: Scene,
    pub agent: Account,
    pub agent_as_alice: Grant,
}

impl Agency {
    pub async fn new() -> Result<Self> {
        let scene = Scene::new().await?;
        let agent = scene.cluster.service_account(&scene.cluster.namespace("agency").await?, "agent").await?;
        let agent_as_alice = allow(&scene, &agent, &scene.alice).await?;
        Ok(Self { scene, agent, agent_as_alice })
    }
}

/// Lets `holder` impersonate `target`.
pub async fn allow(scene: &Scene, holder: &Account, target: &Account) -> Result<Grant> {
    let rule = Rule::new(&["impersonate"], &["serviceaccounts"]).names(&[&target.name]);
    scene.cluster.grant(holder, Some(&target.namespace), &[rule]).await
}

#[tokio::test]
async fn it_is_authorized_and_honoured_as_the_header_is_by_the_server() -> Result<()> {
    let Agency { scene, agent, .. } = &Agency::new().await?;
    let proxy = audited(scene.cluster).await?;
    let (client, direct) = (proxy.client(&agent.token), scene.cluster.client(&agent.token));
    let namesake = Account { namespace: scene.b.clone(), ..scene.alice.clone() };

    for (account, code) in [(&scene.alice, 201), (&scene.bob, 403), (&namesake, 403), (agent, 403)] {
        let expected = who_am_i(&direct).header("impersonate-user", account.user_name()).send().await?;
        let (plain, labelled) = (under(account, WHO_AM_I), under(account, &format!("/t/label{WHO_AM_I}")));
        for target in [&format!("/t/label{plain}"), &plain, &labelled] {
            let reply = client.post(target, &json!({})).send().await?;
            assert_eq!((reply.status, expected.status), (code, code), "{target}: {reply}");
            for part in ["status", "message"] {
                assert_eq!(reply.json()?[part], expected.json()?[part], "{target}");
            }
        }
    }

    let kubeconfig = scene.cluster.kubeconfig(&proxy.endpoint(), &agent.token, None)?;
    let server = format!("--server={}{}", proxy.endpoint().url(), under(&scene.alice, ""));
    let kubectl = |command: &str| scene.cluster.kubectl(&kubeconfig).args(command.split(' ')).args([&server]).run();
    assert_eq!(kubectl("get configmaps -A -o=name").await?, "configmap/of-a\n");
    assert_eq!(kubectl("auth can-i list configmaps -A").await?, "yes\n");
    assert!(kubectl("explain configmaps.data").await?.contains("Data contains the configuration data"));
    let last = client.get("/version").send().await?;
    logged(&proxy, last.header("audit-id"), "ResponseComplete").await?;
    let events = std::fs::read_to_string(proxy.dir().join(LOG))?;
    let of_kubectl: Vec<_> = events.lines().filter(|event| event.contains("kubectl/")).collect();
    assert!(of_kubectl.iter().any(|event| event.contains("/openapi/v3/api/v1")), "{events}");
    assert!(of_kubectl.iter().all(|event| event.contains("impersonatedUser")), "kubectl left the prefix: {events}");
    let misspelt = format!("--server={}/as/{}/Alice", proxy.endpoint().url(), scene.a);
    let refused = scene.cluster.kubectl(&kubeconfig).args(["get", "configmaps", &misspelt]).output().await?;
    assert!(refused.stderr.contains("two DNS names"), "{}", refused.stderr);
    let explained = client.get(&under(&scene.alice, "/tenantmux/v1/explain?resource=configmaps")).json().await?;
    assert!(explained.to_string().contains(&scene.alice.user_name()), "{explained}");

    let headers = [websocket::ORIGIN, ("authorization", &format!("Bearer {}", agent.token))];
    let watch = under(&scene.alice, &format!("{CONFIG_MAPS}?watch=1"));
    let (mut socket, _) = websocket::open(&proxy.endpoint(), &watch, &headers).await?.expect("an upgrade");
    assert_eq!(websocket::next(&mut socket).await?["object"]["metadata"]["name"], "of-a");
    Ok(())
}

#[tokio::test]
async fn an_odd_one_reaches_neither_another_account_nor_the_callers_own_rights() -> Result<()> {
    let Agency { scene, agent, .. } = &Agency::new().await?;
    let Scene { cluster, a, b, .. } = scene;
    cluster.grant(agent, Some(b), &[Rule::read(&["configmaps"])]).await?;
    allow(scene, agent, &scene.bob).await?;
    let proxy = scene.proxy().await?;
    let (client, of_b) = (proxy.client(&agent.token), config_maps(b));

    for (prefix, code) in [
        (format!("/as/{b}/bob"), 200),
        (format!("/as/{a}/alice"), 403),
        (format!("/as/{a}/alice/"), 403),
        (format!("/as/{a}/alice/../../{b}/bob"), 403),
        (format!("/as/{a}/alice/%2e%2e/%2e%2e/%2e%2e"), 403),
        (format!("/as/{a}/alice//as/{b}/bob"), 403),
        (format!("//as/{b}/bob"), 403),
        (format!("/%61s/{b}/bob"), 403),
        (format!("/as/{a}/alice/as/{b}/bob"), 400),
        (format!("/as/{a}/../{b}/bob"), 400),
        (format!("/as/{b}/%62ob"), 400),
        (format!("/as/{b}%2Fbob"), 400),
        (format!("/as/{b}/Bob"), 400),
        (format!("/as/{b}//bob"), 400),
        ("/as//".to_owned(), 400),
    ] {
        let reply = client.get(&format!("{prefix}{of_b}")).send().await?;
        assert_eq!(reply.status, code, "{prefix}: {reply}");
    }

    let stranger = proxy.endpoint().anonymous();
    for (target, code) in [(under(&scene.bob, &of_b), 401), (under(&scene.bob, "/version"), 200)] {
        assert_eq!(stranger.get(&target).send().await?.status, code, "{target}");
    }

    // The server redirects to the document's current hash.
    let document = under(&scene.alice, "/openapi/v3/version");
    let redirect = eventually("the redirect", || async {
        let reply = client.get(&format!("{document}?hash=old")).send().await?;
        reply.header("location").map(str::to_owned).with_context(|| reply.to_string())
    });
    assert!(redirect.await?.starts_with(&format!("{document}?hash=")));
    Ok(())
}

#[tokio::test]
async fn a_header_on_top_needs_the_accounts_right_and_both_hops_are_audited() -> Result<()> {
    let Agency { scene, agent, .. } = &Agency::new().await?;
    let Scene { alice, bob, .. } = scene;
    let proxy = audited(scene.cluster).await?;
    let client = proxy.client(&agent.token);
    let on_top = |user: &str| client.post(&under(alice, WHO_AM_I), &json!({})).header("impersonate-user", user);

    let agent_as_bob = allow(scene, agent, bob).await?;
    let refusal = expect_status(&on_top(&bob.user_name()).send().await?, 403)?;
    assert!(refusal.contains(&format!("User {:?} cannot impersonate", alice.user_name())), "{refusal}");
    scene.cluster.revoke(&agent_as_bob).await?;
    assert_eq!(user_info(on_top("")).await?["username"], alice.user_name());
    let group_alone = client.get(&under(alice, "/api")).header("impersonate-group", "system:masters");
    expect_status(&group_alone.send().await?, 400)?;

    allow(scene, alice, bob).await?;
    let reply = on_top(&bob.user_name()).send().await?.ok()?;
    assert_eq!(reply.json()?["status"]["userInfo"]["username"], bob.user_name());
    let event = logged(&proxy, reply.header("audit-id"), "ResponseComplete").await?;
    let hops = ["/user/username", "/annotations/tenantmux~1via", "/impersonatedUser/username"];
    assert_eq!(hops.map(|at| event.pointer(at).cloned()), [agent, alice, bob].map(|it| Some(it.user_name().into())));
    assert_eq!(event["annotations"]["tenantmux/tenant"], format!("namespace:{}", scene.b));
    assert_eq!(event["requestURI"], under(alice, WHO_AM_I));
    Ok(())
}

#[tokio::test]
async fn revoking_either_hop_ends_the_streams_that_rest_on_it() -> Result<()> {
    let Agency { scene, agent, agent_as_alice } = &Agency::new().await?;
    let Scene { cluster, alice, bob, b, .. } = scene;
    cluster.grant(bob, Some(b), &[Rule::read(&["secrets"])]).await?;
    let proxy = crate::proxy().config("resources: {secrets: {cache: forward}}\n").start(cluster).await?;
    let client = proxy.client(&agent.token);
    let watch = |collection: &str| client.get(&under(alice, &format!("{collection}?watch=1")));
    let as_bob = |collection: &str| watch(collection).header("impersonate-user", bob.user_name());
    let mut as_alice = watch(CONFIG_MAPS).watch().await?;
    expect_added(&mut as_alice, "of-a").await?;

    for is_first_hop in [false, true] {
        let alice_as_bob = allow(scene, alice, bob).await?;
        let mut served = as_bob(CONFIG_MAPS).watch().await?;
        expect_added(&mut served, "of-b").await?;
        let forwarded = as_bob(&format!("/api/v1/namespaces/{b}/secrets")).watch().await?;
        cluster.revoke(if is_first_hop { agent_as_alice } else { &alice_as_bob }).await?;
        tokio::try_join!(expect_end(served, Some(410)), expect_end(forwarded, None))?;
        expect_status(&as_bob(CONFIG_MAPS).send().await?, 403)?;
        if !is_first_hop {
            cluster.config_map(&scene.a, "later").await?;
            expect_added(&mut as_alice, "later").await?;
        }
    }
    expect_end(as_alice, Some(410)).await
}

#[tokio::test]
async fn each_account_has_its_own_tenants_limits() -> Result<()> {
    let Agency { scene, agent, .. } = &Agency::new().await?;
    allow(scene, agent, &scene.bob).await?;
    let proxy = crate::proxy().config("defaults: {limits: {watches: 1}}\n").start(scene.cluster).await?;
    let client = proxy.client(&agent.token);
    let watch = |account| client.get(&under(account, &format!("{CONFIG_MAPS}?watch=1")));

    let _open = watch(&scene.alice).watch().await?;
    expect_retry(&watch(&scene.alice).send().await?, 429, &format!("namespace:{}", scene.a))?;
    expect_added(&mut watch(&scene.bob).watch().await?, "of-b").await?;
    assert_eq!(names(&client.get(&under(&scene.alice, CONFIG_MAPS)).json().await?), ["of-a"]);
    Ok(())
}
