//! A merged watch of a type that has no feed.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use testbed::{Client, Grant, Proxy, Reply, Rule, Watch};

use super::blobs::{Blobs, next_change};
use super::socket::Socket;
use crate::scene::{SCOPE, SOURCE, TABLE, expect_expiry, expect_status, stream_list};
use crate::tenants::support::{SECRETS, feed, follow, in_busy_cluster, revision, text};

const METADATA: &str = "application/json;as=PartialObjectMetadata;v=v1;g=meta.k8s.io";

pub async fn open(client: &Client, target: &str, accept: &str) -> Result<Watch> {
    let watch = client.get(target).accept(accept).watch().await?;
    ensure!((watch.header(SOURCE), watch.header(SCOPE)) == (Some("upstream"), Some("merged")), "{:?}", watch.headers);
    Ok(watch)
}

/// Watches as the quiet team, while the greedy one writes objects of the same names and labels just before it does.
async fn expect_merged_watches(blobs: &Blobs, proxy: &Proxy) -> Result<()> {
    let Blobs { greedy, quiet, bulk, .. } = blobs;
    let (client, everywhere) = (quiet.client(proxy), bulk.everywhere());
    let create = async |name: &str, colour: &str| {
        blobs.create(greedy, name, json!({"colour": colour})).await?;
        blobs.create(quiet, name, json!({"colour": colour})).await
    };
    let existing = create("existing", "blue").await?;
    let mut from_now = open(&client, &format!("{everywhere}?watch=1"), "*/*").await?;
    assert_eq!(from_now.change().await?.object, existing);
    let (listed, mut streaming) = stream_list(&client, &everywhere).await?;
    assert_eq!(listed, ["existing"]);

    let from = revision(&client.get(&everywhere).json().await?)?;
    let target = format!("{everywhere}?watch=1&resourceVersion={from}");
    let mut plain = open(&client, &target, "*/*").await?;
    let mut metadata = open(&client, &target, METADATA).await?;
    let mut table = open(&client, &target, TABLE).await?;
    let mut bare_table = open(&client, &format!("{target}&includeObject=None"), TABLE).await?;
    let mut red = open(&client, &format!("{target}&labelSelector=colour%3Dred"), "*/*").await?;
    let mut named = open(&client, &format!("{target}&fieldSelector=metadata.name%3Dexisting"), "*/*").await?;
    let mut socket = Socket::open(&proxy.endpoint(), &quiet.account.token, &target).await?;

    let new = create("new", "red").await?;
    for watch in [&mut from_now, &mut streaming, &mut plain, &mut red] {
        assert_eq!(watch.change().await?.object, new);
    }
    let partial = metadata.change().await?.object;
    assert_eq!((text(&partial["kind"]), &partial["metadata"]), ("PartialObjectMetadata", &new["metadata"]));
    let rows = table.change().await?.object;
    assert_eq!((text(&rows["kind"]), &rows["rows"][0]["object"]["metadata"]), ("Table", &new["metadata"]));
    assert_eq!(rows["columnDefinitions"][0]["name"], "Name");
    let rows = bare_table.change().await?.object;
    assert_eq!((revision(&rows)?, &rows["rows"][0]["object"]), (revision(&new)?, &Value::Null));
    assert_eq!(serde_json::from_slice::<Value>(&socket.message().await?)?, json!({"type": "ADDED", "object": new}));

    drop(plain);
    for (name, colour) in [("existing", "red"), ("new", "blue")] {
        blobs.label(greedy, name, json!({"colour": colour})).await?;
        blobs.label(quiet, name, json!({"colour": colour})).await?;
    }
    assert_eq!(next_change(&mut red).await?, "ADDED existing");
    assert_eq!(next_change(&mut red).await?, "DELETED new");
    let event = named.change().await?;
    assert_eq!((&*event.kind, event.namespace(), event.name()), ("MODIFIED", &*quiet.namespace, "existing"));

    let mut resumed =
        open(&client, &format!("{everywhere}?watch=1&resourceVersion={}", revision(&new)?), "*/*").await?;
    assert_eq!(next_change(&mut resumed).await?, "MODIFIED existing");
    assert_eq!(next_change(&mut resumed).await?, "MODIFIED new");
    assert_eq!(feed(proxy, &bulk.resource).await?, None);

    widen_share(blobs).await?;
    expect_expiry(resumed).await
}

/// Lets the quiet team read Blobs in one more namespace.
async fn widen_share(blobs: &Blobs) -> Result<Grant> {
    let namespace = blobs.cluster.namespace("more").await?;
    blobs.cluster.grant(&blobs.quiet.account, Some(&namespace), &[Rule::read(&[&blobs.bulk.resource])]).await
}

async fn forwarding(blobs: &Blobs) -> Result<Proxy> {
    let config = json!({"resources": {&blobs.bulk.resource: {"cache": "forward"}}});
    crate::proxy().config(&config.to_string()).start(blobs.cluster).await
}

#[tokio::test]
async fn forwarded_type_is_watched_in_one_namespace() -> Result<()> {
    let blobs = Blobs::new().await?;
    expect_merged_watches(&blobs, &forwarding(&blobs).await?).await
}

#[tokio::test]
async fn forwarded_type_is_watched_in_several_namespaces() -> Result<()> {
    let blobs = Blobs::new().await?;
    widen_share(&blobs).await?;
    expect_merged_watches(&blobs, &forwarding(&blobs).await?).await
}

#[tokio::test]
async fn revocation_ends_a_watch_without_a_feed() -> Result<()> {
    let blobs = Blobs::new().await?;
    let Blobs { cluster, greedy, quiet, bulk } = &blobs;
    let grant = cluster.grant(&quiet.account, Some(&greedy.namespace), &[Rule::read(&[&bulk.resource])]).await?;
    let proxy = forwarding(&blobs).await?;
    let client = quiet.client(&proxy);
    let mut watch = follow(&client, &bulk.everywhere()).await?;
    blobs.expect_delivery(greedy, &mut watch).await?;
    blobs.expect_delivery(quiet, &mut watch).await?;

    cluster.revoke(&grant).await?;
    expect_expiry(watch).await?;
    let (listed, mut watch) = in_busy_cluster(cluster, stream_list(&client, &bulk.everywhere())).await?;
    assert_eq!(listed.len(), 1);
    blobs.create(greedy, "hidden", json!({})).await?;
    blobs.expect_delivery(quiet, &mut watch).await
}

#[tokio::test]
async fn type_is_watched_although_every_place_in_the_cache_is() -> Result<()> {
    let blobs = Blobs::new().await?;
    widen_share(&blobs).await?;
    let proxy = crate::proxy().config("cache: {maxTypes: 1}\n").start(blobs.cluster).await?;
    let _occupant = follow(&blobs.greedy.client(&proxy), SECRETS).await?;
    expect_merged_watches(&blobs, &proxy).await
}

/// Expects a merged watch to be refused, and returns why.
pub async fn refusal(client: &Client, everywhere: &str) -> Result<String> {
    let response = client.get(&format!("{everywhere}?watch=1")).stream().await?;
    ensure!(response.status() == 403, "the watch got {}", response.status());
    expect_status(&Reply::read(response).await?, 403)
}

#[tokio::test]
async fn type_that_the_proxy_may_not_read_is_watched_in_one_namespace_only() -> Result<()> {
    let blobs = Blobs::new().await?;
    let Blobs { cluster, quiet, bulk, .. } = &blobs;
    let account = cluster.service_account(&cluster.namespace("proxy").await?, "proxy").await?;
    let rules = [
        Rule::read(&[
            "*.rbac.authorization.k8s.io",
            "namespaces",
            "*.apiextensions.k8s.io",
            "*.apiregistration.k8s.io",
        ]),
        Rule::new(&["create"], &["tokenreviews.authentication.k8s.io", "subjectaccessreviews.authorization.k8s.io"]),
        Rule::new(&["impersonate"], &["users", "groups", "serviceaccounts", "*.authentication.k8s.io"]),
    ];
    cluster.grant(&account, None, &rules).await?;
    let proxy = crate::proxy().token(&account.token).start(cluster).await?;

    expect_merged_watches(&blobs, &proxy).await?;
    let why = in_busy_cluster(cluster, refusal(&quiet.client(&proxy), &bulk.everywhere())).await?;
    assert!(why.contains("may not"), "{why}");
    Ok(())
}
