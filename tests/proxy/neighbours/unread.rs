//! What a tenant's responses hold counts against that tenant until it is read.

use anyhow::{Context, Result, bail, ensure};
use http_body::Body;
use serde_json::json;
use testbed::{Client, ControlPlane, Proxy, Reply, Request, eventually};

use super::blobs::{Blobs, list_from};
use crate::scene::{CONFIG_MAPS, elements, expect_status, names};
use crate::tenants::support::{Team, await_metric, await_status, expect_retry};

const BUDGET: u64 = 1 << 20;
/// What a stream that was admitted may hold past the budget: the piece that it is sending.
const EACH_STREAM: u64 = 256 << 10;
/// Several times more than fit in the budget.
const ATTEMPTS: usize = 200;
/// So that a response stays in the proxy, not in the client's buffers.
const WINDOW: u32 = 1024;

async fn buffered_bytes(proxy: &Proxy, team: &Team) -> Result<u64> {
    let status = proxy.status().await?;
    let tenant = elements(&status["tenants"]).iter().find(|tenant| tenant["name"] == team.namespace);
    tenant.and_then(|tenant| tenant["bufferedBytes"].as_u64()).context("the tenant is not on the status page")
}

async fn await_nothing_buffered(proxy: &Proxy, team: &Team) -> Result<()> {
    eventually("the tenant's bytes to be freed", || async {
        let held = buffered_bytes(proxy, team).await?;
        ensure!(held == 0, "{held} bytes are held");
        Ok(())
    })
    .await
}

/// Stores `count` Blobs of `bytes` each, and leaves answers to `target` unread until the proxy refuses more.
async fn leave_unread(count: usize, bytes: usize, target: impl Fn(&Blobs, &str) -> String) -> Result<()> {
    let blobs = Blobs::new().await?;
    let Blobs { cluster, greedy, quiet, bulk } = &blobs;
    bulk.fill(cluster, greedy, count, bytes).await?;
    blobs.create(quiet, "own", json!({})).await?;
    let target = target(&blobs, &names(&cluster.admin().get(&bulk.of(greedy)).json().await?)[0]);
    let config = json!({"tenants": [greedy.entry(json!({"limits": {"bufferedBytes": BUDGET}}))]});
    let proxy = crate::proxy().config(&config.to_string()).start(cluster).await?;
    list_from("memory", &quiet.client(&proxy), &bulk.everywhere()).await?;

    let (client, mut unread) = (greedy.client(&proxy).with_window(WINDOW), Vec::new());
    let refusal = loop {
        let response = client.get(&target).stream().await?;
        if response.status() != 200 {
            break Reply::read(response).await?;
        }
        unread.push(response);
        if unread.len() == ATTEMPTS {
            bail!("{ATTEMPTS} responses are unread, and count as {} bytes", buffered_bytes(&proxy, greedy).await?);
        }
    };
    expect_retry(&refusal, 429, "limits.bufferedBytes")?;
    let (held, admitted) = (buffered_bytes(&proxy, greedy).await?, unread.len() as u64);
    assert!((BUDGET / 2..=BUDGET + admitted * EACH_STREAM).contains(&held), "{admitted} streams hold {held} bytes");

    let neighbour = quiet.client(&proxy);
    assert_eq!(names(&list_from("memory", &neighbour, &bulk.everywhere()).await?.json()?), ["own"]);
    neighbour.get(&format!("{}/own", bulk.of(quiet))).json().await?;

    drop((client, unread));
    await_nothing_buffered(&proxy, greedy).await?;
    await_status(&greedy.client(&proxy), &format!("{}?resourceVersion=0", bulk.everywhere()), 200).await.map(drop)
}

#[tokio::test]
async fn unread_lists_stay_within_the_budget() -> Result<()> {
    leave_unread(2, 400_000, |blobs, _| format!("{}?resourceVersion=0", blobs.bulk.everywhere())).await
}

#[tokio::test]
async fn unread_initial_states_stay_within_the_budget() -> Result<()> {
    leave_unread(2, 400_000, |blobs, _| format!("{}?watch=1&resourceVersion=0", blobs.bulk.everywhere())).await
}

/// The object fits in the upstream window. A larger one would keep a seat in the API server's priority level for
/// ServiceAccounts, which the other tests and their proxies need.
#[tokio::test]
async fn unread_forwarded_objects_stay_within_the_budget() -> Result<()> {
    leave_unread(1, 200_000, |blobs, name| format!("{}/{name}", blobs.bulk.of(&blobs.greedy))).await
}

/// Such a response is finished as far as its handler can tell, and waits in the connection's send buffer.
#[tokio::test]
async fn small_unread_lists_stay_within_the_budget() -> Result<()> {
    leave_unread(1, 30_000, |blobs, _| format!("{}?resourceVersion=0", blobs.bulk.everywhere())).await
}

#[tokio::test]
async fn small_unread_forwarded_objects_stay_within_the_budget() -> Result<()> {
    leave_unread(1, 30_000, |blobs, name| format!("{}/{name}", blobs.bulk.of(&blobs.greedy))).await
}

#[tokio::test]
async fn unread_self_reviews_count_against_their_tenant() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let proxy = crate::proxy().config(&json!({"tenants": [team.entry(json!({}))]}).to_string()).start(cluster).await?;
    let (client, name) = (team.client(&proxy).with_window(WINDOW), "n".repeat(100_000));
    let review = json!({"spec": {"resourceAttributes": {"verb": "list", "resource": "configmaps", "name": name}}});
    let unread = client.post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review).stream().await?;
    assert!(buffered_bytes(&proxy, &team).await? > 100_000);
    assert_eq!(Reply::read(unread).await?.json()?["spec"], review["spec"]);
    await_nothing_buffered(&proxy, &team).await
}

/// Leaves refusals with this `code` unread until one comes without a body. Returns the client and what it has not read.
async fn leave_refusals_unread(client: &Client, code: u16, ask: fn(&Client) -> Request) -> Result<impl Sized + use<>> {
    let (client, mut unread) = (client.with_window(1), Vec::new());
    while unread.len() < 1000 {
        let response = ask(&client).stream().await?;
        if response.status() == code && response.body().is_end_stream() {
            ensure!(code != 429 || response.headers().contains_key("retry-after"), "{response:?}");
            return Ok((client, unread));
        }
        unread.push(response);
    }
    bail!("every refusal with {code} is kept")
}

#[tokio::test]
async fn unread_refusals_are_short_and_charged_and_then_lose_their_body() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (greedy, quiet) = Team::pair(cluster).await?;
    let limits = json!({"limits": {"bufferedBytes": "64Ki", "requestsPerSecond": 1, "burst": 1}});
    let proxy = crate::proxy().config(&json!({"tenants": [greedy.entry(limits)]}).to_string()).start(cluster).await?;
    let (client, stranger) = (greedy.client(&proxy), proxy.client("unknown"));

    let before_admission = |client: &Client| client.get(CONFIG_MAPS).header("impersonate-group", "g");
    for (code, ask) in [(400, before_admission as fn(&Client) -> Request), (429, |client| client.get("/api"))] {
        let unread = leave_refusals_unread(&client, code, ask).await?;
        assert!((16 << 10..=64 << 10).contains(&buffered_bytes(&proxy, &greedy).await?));
        expect_status(&before_admission(&client.on_new_connection()).send().await?, 400)?;
        drop(unread);
        await_nothing_buffered(&proxy, &greedy).await?;
    }

    let _unread = leave_refusals_unread(&stranger, 401, |client| client.get(CONFIG_MAPS)).await?;
    expect_status(&stranger.on_new_connection().get(CONFIG_MAPS).send().await?, 401)?;
    let reply = quiet.client(&proxy).get(CONFIG_MAPS).header("impersonate-user", "n".repeat(10_000)).send().await?;
    assert!(expect_status(&reply, 403)?.contains("cannot impersonate") && reply.body.len() < 3000, "{reply}");
    Ok(())
}

/// Reads a list of 8 large Blobs only after they have left the cache and its history.
async fn read_late(budget: u64) -> Result<Result<Reply>> {
    let blobs = Blobs::new().await?;
    let Blobs { cluster, greedy, bulk, .. } = &blobs;
    bulk.fill(cluster, greedy, 8, 400_000).await?;
    let tenants = [greedy.entry(json!({"limits": {"bufferedBytes": budget}}))];
    let config = json!({"tenants": tenants, "cache": {"historyBytes": "100Ki"}});
    let proxy = crate::proxy().config(&config.to_string()).start(cluster).await?;
    let client = greedy.client(&proxy).with_window(64 << 10);
    let slow = client.get(&format!("{}?resourceVersion=0", bulk.everywhere())).stream().await?;
    ensure!(slow.status() == 200 && slow.headers()[crate::scene::SOURCE] == "memory", "{slow:?}");

    cluster.admin().delete(&bulk.of(greedy)).send().await?.ok()?;
    await_metric(&proxy, "feed_objects", &[("resource", &bulk.resource)], 0..=0).await?;
    let outcome = Reply::read(slow).await;
    await_nothing_buffered(&proxy, greedy).await?;
    Ok(outcome)
}

#[tokio::test]
async fn slow_list_past_its_budget_is_cut_rather_than_keep_old_versions() -> Result<()> {
    let Ok(reply) = read_late(BUDGET).await? else { return Ok(()) };
    bail!("the list ended cleanly, after {} bytes", reply.body.len())
}

#[tokio::test]
async fn slow_list_within_its_budget_is_delivered_whole() -> Result<()> {
    assert_eq!(names(&read_late(16 * BUDGET).await??.json()?).len(), 8);
    Ok(())
}
