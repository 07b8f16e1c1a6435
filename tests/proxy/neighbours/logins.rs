//! A tenant with many tokens waits for their reviews in a line of its own.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, future::try_join_all, stream};
use serde_json::Value;
use testbed::{ControlPlane, Next, Proxy, eventually};
use tokio::sync::watch;

use crate::{
    scene::{Flow, Interceptor, Verdict},
    tenants::support::{CONFIG_MAPS, Team, await_metric, expect_added, follow, metric, namespaces_seen, text},
};

const TOKENS: usize = 96;
/// One tenant's part of the reviews that may run at once.
const AT_ONCE: usize = 16;

/// An API server whose answers to the reviews of some tokens can be held back.
struct SlowReviews {
    server: Interceptor,
    flow: watch::Sender<Flow>,
    /// Those that were asked about while answers were held.
    asked: Arc<Mutex<HashSet<String>>>,
}

impl SlowReviews {
    async fn of(cluster: &ControlPlane, tokens: &[String]) -> Result<Self> {
        let (flow, asked) = (watch::Sender::new(Flow::Open), Arc::<Mutex<HashSet<_>>>::default());
        let (tokens, gate, seen) = (tokens.to_vec(), flow.subscribe(), asked.clone());
        let judge = move |_: &str, body: &[u8]| {
            let review: Value = serde_json::from_slice(body).unwrap_or_default();
            let token = text(&review["spec"]["token"]).to_owned();
            if *gate.borrow() == Flow::Open || !tokens.contains(&token) {
                return Verdict::Pass;
            }
            seen.lock().expect("not poisoned").insert(token);
            Verdict::Gate(gate.clone())
        };
        Ok(Self { server: Interceptor::start(cluster, judge).await?, flow, asked })
    }

    fn asked(&self) -> usize {
        self.asked.lock().expect("not poisoned").len()
    }

    async fn await_asked(&self, count: usize) -> Result<()> {
        eventually("reviews to be held", || async {
            ensure!(self.asked() >= count, "only {}", self.asked());
            Ok(())
        })
        .await
    }
}

async fn many_tokens(cluster: &ControlPlane, team: &Team) -> Result<Vec<String>> {
    let token = |_| cluster.token(&team.namespace, &team.account.name);
    stream::iter(0..TOKENS).map(token).buffer_unordered(8).try_collect().await
}

async fn expect_login(proxy: &Proxy, team: &Team) -> Result<()> {
    assert_eq!(namespaces_seen(&team.client(proxy)).await?, [&*team.namespace]);
    Ok(())
}

#[tokio::test]
async fn neighbour_logs_in_past_another_tenants_first_checks() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (greedy, quiet) = Team::pair(cluster).await?;
    let tokens = many_tokens(cluster, &greedy).await?;
    let reviews = SlowReviews::of(cluster, &tokens).await?;
    let proxy = reviews.server.proxy().start(cluster).await?;
    let client = greedy.client(&proxy);

    reviews.flow.send_replace(Flow::Held);
    let flood = try_join_all(tokens.iter().map(|token| client.with_token(token).get("/version").send()));
    let neighbour = async {
        reviews.await_asked(AT_ONCE).await?;
        expect_login(&proxy, &quiet).await?;
        // So does a token that says nothing of its tenant.
        proxy.client(cluster.admin_token()).get("/version").json().await?;
        assert!(reviews.asked() < TOKENS, "the first checks were not paced");
        reviews.flow.send_replace(Flow::Open);
        Ok(())
    };
    let (replies, ()) = tokio::try_join!(flood, neighbour)?;
    assert!(replies.iter().all(|reply| reply.status == 200 || reply.header("retry-after").is_some()));
    Ok(())
}

#[tokio::test]
async fn neighbour_is_renewed_while_another_tenants_overdue_streams_hold() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (greedy, quiet) = Team::pair(cluster).await?;
    let tokens = many_tokens(cluster, &greedy).await?;
    let reviews = SlowReviews::of(cluster, &tokens).await?;
    let proxy = reviews.server.proxy().config("authentication: {reviewInterval: 1s}").start(cluster).await?;
    let (client, target) = (greedy.client(&proxy), format!("{CONFIG_MAPS}?watch=1&resourceVersion=0"));
    let mut watches = try_join_all(tokens.iter().map(|token| client.with_token(token).get(&target).watch())).await?;
    expect_added(&mut watches[0], "first").await?;
    let mut watch = follow(&quiet.client(&proxy), CONFIG_MAPS).await?;

    reviews.flow.send_replace(Flow::Held);
    reviews.await_asked(AT_ONCE).await?;
    // Only the neighbour's reviews get an answer now. Five of them outlast the 4 s after which a stream holds.
    let valid = [("result", "valid")];
    let before = metric(&proxy, "token_reviews_total", &valid).await?;
    await_metric(&proxy, "token_reviews_total", &valid, before + 5..).await?;
    assert!(reviews.asked() < TOKENS, "the renewals were not paced");

    cluster.config_map(&greedy.namespace, "meanwhile").await?;
    quiet.expect_delivery(cluster, &mut watch).await?;
    assert_eq!(watches[0].next(Duration::from_millis(200)).await?, Next::Silent);
    reviews.flow.send_replace(Flow::Open);
    expect_added(&mut watches[0], "meanwhile").await
}

#[tokio::test]
async fn forged_tokens_do_not_stand_in_the_line_of_the_tenant_that_they_name() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let victim = Team::onboard(cluster).await?;
    let (claims, _) = victim.account.token.rsplit_once('.').unwrap_or_default();
    let forged: Vec<_> = (0..2 * AT_ONCE).map(|number| format!("{claims}.{number:04}")).collect();
    let reviews = SlowReviews::of(cluster, &forged).await?;
    let proxy = reviews.server.proxy().start(cluster).await?;

    reviews.flow.send_replace(Flow::Held);
    let flood = try_join_all(forged.iter().map(|token| proxy.client(token).get("/version").send()));
    let login = async {
        // All that the gate for unknown tokens lets one address have.
        reviews.await_asked(8).await?;
        expect_login(&proxy, &victim).await?;
        assert!(reviews.asked() < forged.len(), "it waited behind them");
        reviews.flow.send_replace(Flow::Open);
        Ok(())
    };
    let (replies, ()) = tokio::try_join!(flood, login)?;
    assert!(replies.iter().all(|reply| matches!(reply.status, 401 | 429 | 503)));
    Ok(())
}
