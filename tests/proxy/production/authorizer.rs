//! A webhook authorizer that fails. The API server then reports an error where it would have said yes or no.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use testbed::{Client, ControlPlane, PATIENCE, Port, Proxy, Subject, Watch, WebhookOrder, eventually, unique};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::support::{Scenarios, retry_delay};
use crate::scene::{CONFIG_MAPS, SOURCE};
use crate::tenants::support::{Team, expect_added, follow, in_busy_cluster, listed, namespaces_seen, text};

const CONFIG: &str = "authentication: {reviewInterval: 1s}\n";
const LISTS: [&str; 2] = ["/api/v1/configmaps", "/api/v1/configmaps?resourceVersion=0"];
/// An event that is not held comes at the same moment as its copy on another watch.
const SILENCE: Duration = Duration::from_secs(1);

/// Allows everything to some users, and has no opinion of the rest.
struct Webhook {
    port: Port,
    allowed: Arc<Mutex<BTreeSet<String>>>,
    serving: JoinSet<()>,
}

impl Webhook {
    async fn start(&mut self) -> Result<()> {
        let (listener, allowed) = (TcpListener::bind(self.port.address()).await?, self.allowed.clone());
        self.serving.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                let allowed = allowed.clone();
                let service = service_fn(move |request| review(request, allowed.clone()));
                connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
        });
        Ok(())
    }

    async fn stop(&mut self) {
        self.serving.shutdown().await;
    }

    fn allow(&self, team: &Team) {
        self.allowed.lock().insert(team.account.user_name());
    }
}

async fn review(request: Request<Incoming>, allowed: Arc<Mutex<BTreeSet<String>>>) -> Result<Response<String>> {
    let mut review: Value = serde_json::from_slice(&request.into_body().collect().await?.to_bytes())?;
    review["status"] = json!({"allowed": allowed.lock().contains(text(&review["spec"]["user"]))});
    Ok(Response::builder().header("content-type", "application/json").body(review.to_string())?)
}

#[tokio::test]
async fn a_failing_authorizer_never_narrows_a_view() -> Result<()> {
    let mut webhook = Webhook { port: Port::reserve()?, allowed: Arc::default(), serving: JoinSet::new() };
    webhook.start().await?;
    let builder = ControlPlane::builder().authorization_webhook(webhook.port.address(), WebhookOrder::AfterRbac);
    let cluster = &builder.start().await?;
    let proxy = &crate::proxy().config(CONFIG).start(cluster).await?;

    let mut scenarios = Scenarios::default();
    scenarios.run("a missing role", missing_role_is_no_outage(cluster, proxy, &webhook)).await;
    scenarios.run("an outage", in_busy_cluster(cluster, outage(cluster, proxy, &mut webhook))).await;
    scenarios.finish()
}

/// The server reports this as an error too, in every review that RBAC does not allow.
async fn bind_to_missing_role(cluster: &ControlPlane, team: &Team) -> Result<()> {
    let binding = json!({
        "metadata": {"name": unique("dangling")},
        "roleRef": {"kind": "ClusterRole", "name": "missing"},
        "subjects": [Subject::from(&team.account).to_json()],
    });
    cluster.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", &binding).await?;
    let question =
        json!({"user": team.account.user_name(), "resourceAttributes": {"verb": "list", "resource": "pods"}});
    eventually("the server to miss the role", || async {
        let status = cluster.review(&question).await?;
        ensure!(text(&status["evaluationError"]).contains("missing") || text(&status["reason"]).contains("missing"));
        Ok(())
    })
    .await
}

async fn missing_role_is_no_outage(cluster: &ControlPlane, proxy: &Proxy, webhook: &Webhook) -> Result<()> {
    let (plain, favoured) = Team::pair(cluster).await?;
    tokio::try_join!(bind_to_missing_role(cluster, &plain), bind_to_missing_role(cluster, &favoured))?;
    webhook.allow(&favoured);
    let client = favoured.client(proxy);
    ensure!(namespaces_seen(&plain.client(proxy)).await? == [&*plain.namespace]);
    ensure!(namespaces_seen(&client).await?.contains(&plain.namespace));
    let watch = follow(&client, CONFIG_MAPS).await?;

    webhook.allowed.lock().clear();
    let (events, _) = watch.finish().await?;
    ensure!(events.last().and_then(testbed::Event::error_code) == Some(410), "{events:?}");
    let own_share = eventually("the RBAC share", || async {
        ensure!(namespaces_seen(&client).await? == [&*favoured.namespace]);
        Ok(())
    });
    in_busy_cluster(cluster, own_share).await
}

async fn outage(cluster: &ControlPlane, proxy: &Proxy, webhook: &mut Webhook) -> Result<()> {
    let ((favoured, dangling), (regular, newcomer)) = tokio::try_join!(Team::pair(cluster), Team::pair(cluster))?;
    let favoured_newcomer = Team::onboard(cluster).await?;
    bind_to_missing_role(cluster, &dangling).await?;
    for team in [&favoured, &dangling, &favoured_newcomer] {
        webhook.allow(team);
    }
    let (whole, foreign) = ([favoured.client(proxy), dangling.client(proxy)], &regular.namespace);
    ensure!(namespaces_seen(&whole[1]).await?.contains(foreign));
    let mut held = follow(&whole[0], CONFIG_MAPS).await?;
    let mut witness = follow(&regular.client(proxy), CONFIG_MAPS).await?;

    webhook.stop().await;
    for client in &whole {
        eventually("a 503", || is_refused_and_never_narrowed(client, foreign)).await??;
    }
    let missed = await_hold(cluster, &regular, &mut witness, &mut held).await?;
    for (team, target) in [&regular, &newcomer].into_iter().flat_map(|team| LISTS.map(|target| (team, target))) {
        let list = team.client(proxy).get(target).json().await.context("a tenant that needs no webhook")?;
        ensure!(listed(&list, "namespace") == [&*team.namespace], "{list}");
    }
    newcomer.expect_delivery(cluster, &mut follow(&newcomer.client(proxy), CONFIG_MAPS).await?).await?;
    // Nothing tells this one from any other newcomer. Whatever it gets must not outlast the outage.
    favoured_newcomer.client(proxy).get(LISTS[1]).send().await?;
    for client in &whole {
        is_refused_and_never_narrowed(client, foreign).await??;
    }

    webhook.start().await?;
    for client in whole.iter().chain([&favoured_newcomer.client(proxy)]) {
        eventually("the whole view", || async {
            let list = client.get(LISTS[1]).json().await?;
            ensure!(listed(&list, "namespace").contains(foreign), "only {:?}", listed(&list, "namespace"));
            Ok(())
        })
        .await?;
    }
    expect_added(&mut held, &missed).await.context("the held event")
}

/// The outer error is for a proxy that may still go by the last "yes", and the inner one for a wrong answer.
async fn is_refused_and_never_narrowed(client: &Client, foreign: &String) -> Result<Result<()>> {
    for target in LISTS {
        let reply = client.get(target).send().await?;
        match reply.status {
            503 if retry_delay(&reply).is_some() => {}
            200 if listed(&reply.json()?, "namespace").contains(foreign) => bail!("it has its whole view"),
            500 if reply.header(SOURCE).is_none() => bail!("it was forwarded: {reply}"),
            _ => return Ok(Err(anyhow!("{target} got {reply}"))),
        }
    }
    Ok(Ok(()))
}

/// Writes to `owner`'s namespace until `held` misses an object that `witness` gets. Returns its name.
async fn await_hold(cluster: &ControlPlane, owner: &Team, witness: &mut Watch, held: &mut Watch) -> Result<String> {
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        let name = unique("note");
        cluster.config_map(&owner.namespace, &name).await?;
        expect_added(witness, &name).await.context("the watch of a tenant that needs no webhook")?;
        match timeout(SILENCE, expect_added(held, &name)).await {
            Ok(delivery) => delivery.context("the watch that should be held")?,
            Err(_) => return Ok(name),
        }
        sleep(SILENCE / 4).await;
    }
    bail!("the watch was never held")
}
