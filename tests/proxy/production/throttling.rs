//! Priority and fairness rejects with a plain 429. The delay is only in `Retry-After`, without which client-go gives up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use serde_json::json;
use testbed::{Rule, eventually};
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;

use super::support::{persist, retry_delay};
use crate::scene::{CONFIG_MAPS, Flow, Interceptor, Scene, TABLE, Verdict, config_maps, list_and_watch};
use crate::tenants::support::expect_added;

const FLOW_CONTROL: &str = "/apis/flowcontrol.apiserver.k8s.io/v1";
/// Longer than the proxy's own first pauses, and than its own `Retry-After`.
const DELAY: u64 = 2;

/// Rejects a number of requests, and notes when those and the next one came.
#[derive(Clone, Default)]
struct Throttle(Arc<Mutex<Episode>>);

#[derive(Default)]
struct Episode {
    rejections: usize,
    arrivals: Vec<Instant>,
}

impl Throttle {
    fn reject_next(&self, rejections: usize) {
        *self.0.lock() = Episode { rejections, arrivals: Vec::new() };
    }

    fn judge(&self) -> Option<Verdict> {
        let mut episode = self.0.lock();
        if episode.arrivals.len() <= episode.rejections {
            episode.arrivals.push(Instant::now());
        }
        (episode.arrivals.len() <= episode.rejections).then_some(Verdict::Throttle(DELAY))
    }

    /// Waits for the request that passes. None may have come before its time.
    async fn expect_patience(&self, who: &str) -> Result<()> {
        let what = format!("{who} to ask again");
        let arrivals = eventually(&what, || async {
            let Episode { rejections, arrivals } = &*self.0.lock();
            ensure!(arrivals.len() > *rejections, "{} requests", arrivals.len());
            Ok(arrivals.clone())
        });
        let pauses: Vec<_> = arrivals.await?.windows(2).map(|pair| pair[1] - pair[0]).collect();
        ensure!(pauses.iter().all(|pause| pause.as_secs() >= DELAY), "{who} asked again after {pauses:?}");
        Ok(())
    }
}

#[tokio::test]
async fn priority_and_fairness_rejects_a_merged_list_as_it_does_a_direct_one() -> Result<()> {
    let scene = Scene::new().await?;
    let (cluster, name, proxy) = (scene.cluster, &scene.a, scene.proxy().await?);
    let limited =
        json!({"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
    let level = json!({"metadata": {"name": name}, "spec": {"type": "Limited", "limited": limited}});
    cluster.create(&format!("{FLOW_CONTROL}/prioritylevelconfigurations"), &level).await?;
    let rule = json!({
        "subjects": [{"kind": "User", "user": {"name": scene.alice.user_name()}}],
        "resourceRules": [{"verbs": ["*"], "apiGroups": [""], "resources": ["configmaps"], "namespaces": ["*"]}],
    });
    let spec = json!({"priorityLevelConfiguration": {"name": name}, "matchingPrecedence": 500, "rules": [rule]});
    cluster.create(&format!("{FLOW_CONTROL}/flowschemas"), &json!({"metadata": {"name": name}, "spec": spec})).await?;

    // Even a level without seats runs one request at a time. A write whose body never comes takes that place.
    let (alice, own, writes) = (cluster.client(&scene.alice.token), config_maps(&scene.a), Mutex::new(Vec::new()));
    cluster.grant(&scene.alice, Some(&scene.a), &[Rule::new(&["create"], &["configmaps"])]).await?;
    let token = &scene.alice.token;
    let head = format!("POST {own} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {token}\r\ncontent-length: 2\r\n\r\n");
    let directly = eventually("the level to be full", || async {
        let mut write = alice.http1().connect().await?;
        write.write_all(head.as_bytes()).await?;
        writes.lock().push(write);
        let reply = alice.get(&own).send().await?;
        ensure!(reply.status == 429, "{reply}");
        Ok(reply)
    })
    .await?;
    let merged = proxy.client(&scene.alice.token).get(CONFIG_MAPS).accept(TABLE).send().await?;
    assert_eq!(merged.status, 429, "{merged}");
    // The server's delay grows while it keeps rejecting.
    assert!(retry_delay(&directly).is_some() && retry_delay(&merged) >= retry_delay(&directly), "{:?}", merged.headers);
    Ok(())
}

#[tokio::test]
async fn a_rejected_read_has_the_servers_retry_after() -> Result<()> {
    let scene = Scene::new().await?;
    let own = format!("/namespaces/{}/configmaps", scene.a);
    let judge = move |target: &str, _: &[u8]| if target.contains(&own) { Verdict::Throttle(7) } else { Verdict::Pass };
    let upstream = Interceptor::start(scene.cluster, judge).await?;
    let proxy = upstream.proxy().config("resources: {configmaps: {cache: forward}}\n").start(scene.cluster).await?;
    let alice = proxy.client(&scene.alice.token);

    for (read, request) in [
        ("a list", alice.get(CONFIG_MAPS)),
        ("a page", alice.get(&format!("{CONFIG_MAPS}?limit=1"))),
        ("a Table", alice.get(CONFIG_MAPS).accept(TABLE)),
        ("a relayed watch", alice.get(&format!("{CONFIG_MAPS}?watch=1&resourceVersion=0"))),
        ("a forwarded list", alice.get(&config_maps(&scene.a))),
    ] {
        let reply = request.send().await?;
        assert_eq!((reply.status, retry_delay(&reply)), (429, Some(Duration::from_secs(7))), "{read}: {reply}");
    }
    Ok(())
}

#[tokio::test]
async fn a_rejected_feed_waits_as_long_as_it_is_told() -> Result<()> {
    let scene = Scene::new().await?;
    let widgets = scene.widgets().await?;
    let (throttle, flow) = (Throttle::default(), watch::Sender::new(Flow::Open));
    let (gate, limit, all) = (flow.clone(), throttle.clone(), format!("{}?", widgets.all()));
    let judge = move |target: &str, _: &[u8]| {
        let Some(query) = target.strip_prefix(&all) else { return Verdict::Pass };
        limit.judge().unwrap_or_else(|| {
            gate.send_replace(Flow::Open);
            if query.starts_with("watch=true") { Verdict::Gate(gate.subscribe()) } else { Verdict::Pass }
        })
    };
    let upstream = Interceptor::start(scene.cluster, judge).await?;
    let proxy = upstream.proxy().start(scene.cluster).await?;
    let alice = proxy.client(&scene.alice.token);

    throttle.reject_next(2);
    let brief = format!("{}?watch=1&resourceVersion=0&timeoutSeconds=1", widgets.all());
    persist(|| alice.get(&brief)).await?.ok()?;
    throttle.expect_patience("a starting feed").await?;

    let (_, mut watch) = list_and_watch(&alice, &widgets.all()).await?;
    widgets.create(&scene.a, "before").await?;
    expect_added(&mut watch, "before").await?;
    throttle.reject_next(2);
    flow.send_replace(Flow::Expired);
    throttle.expect_patience("a running feed").await?;
    widgets.create(&scene.a, "after").await?;
    expect_added(&mut watch, "after").await
}

#[tokio::test]
async fn rejected_reviews_wait_as_long_as_they_are_told() -> Result<()> {
    let scene = Scene::new().await?;
    let (tokens, rights) = (Throttle::default(), Throttle::default());
    let (of_tokens, of_rights) = (tokens.clone(), rights.clone());
    let judge = move |target: &str, body: &[u8]| {
        // The samples that the proxy takes of its own decisions name a namespace.
        let is_cluster_wide = String::from_utf8_lossy(body).contains(r#""namespace":"""#);
        let verdict = match target.rsplit('/').next() {
            Some("tokenreviews") => of_tokens.judge(),
            // As with a webhook authorizer, so that a merged read needs a review.
            Some("selfsubjectrulesreviews") => Some(Verdict::Reply(201, json!({"status": {"incomplete": true}}))),
            Some("subjectaccessreviews") if is_cluster_wide => of_rights.judge(),
            _ => None,
        };
        verdict.unwrap_or(Verdict::Pass)
    };
    let upstream = Interceptor::start(scene.cluster, judge).await?;
    let proxy = upstream.proxy().config("authentication: {reviewInterval: 1s}\n").start(scene.cluster).await?;
    let alice = proxy.client(&scene.alice.token);

    for (throttle, who, target) in [(&tokens, "a login", "/version"), (&rights, "an access review", CONFIG_MAPS)] {
        throttle.reject_next(1);
        persist(|| alice.get(target)).await?.ok()?;
        throttle.expect_patience(who).await?;
    }

    let (_, mut watch) = list_and_watch(&alice, CONFIG_MAPS).await?;
    tokens.reject_next(2);
    tokens.expect_patience("the review of an open watch's token").await?;
    scene.cluster.config_map(&scene.a, "after").await?;
    expect_added(&mut watch, "after").await
}
