//! Whatever the server stores passes through unchanged, and stops no feed.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::Method;
use memchr::memmem;
use serde_json::json;
use testbed::{Client, ControlPlane, PATIENCE, Proxy, Rule, Subject, Watch, eventually};

use super::blobs::{Blobs, list_from, next_change};
use super::socket::Socket;
use crate::scene::{Interceptor, SOURCE, TABLE, Verdict, names};
use crate::tenants::support::{CONFIG_MAPS, Team, follow, move_revision, revision};

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
const PLAIN: &str = "application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;v=v1;g=meta.k8s.io";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;v=v1;g=meta.k8s.io";
const NOT_UTF8: &[u8] = b"{\"f:caf\xE9\":{}}";

/// Names of objects, in the server's order, each with a `fieldsV1` that a strict parser refuses.
fn oddities() -> [(&'static str, Vec<u8>); 3] {
    let nested = format!("{}{{}}{}", r#"{"f:a":"#.repeat(300), "}".repeat(300));
    [("latin", NOT_UTF8.to_vec()), ("nested", nested.into()), ("surrogate", br#"{"f:\ud800":{}}"#.to_vec())]
}

/// A type in which a team stores odd objects.
struct OddType {
    namespaced: String,
    everywhere: String,
    version: &'static str,
    /// What an object holds beside its metadata.
    content: &'static str,
}

impl OddType {
    fn both(team: &Team) -> [Self; 2] {
        let config_maps = Self {
            namespaced: team.config_maps(),
            everywhere: CONFIG_MAPS.to_owned(),
            version: "v1",
            content: r#""data":{"key":"value"}"#,
        };
        let roles = Self {
            namespaced: format!("{RBAC}/namespaces/{}/roles", team.namespace),
            everywhere: format!("{RBAC}/roles"),
            version: "rbac.authorization.k8s.io/v1",
            content: r#""rules":[{"apiGroups":[""],"resources":["services"],"verbs":["list"]}]"#,
        };
        [config_maps, roles]
    }

    async fn store(&self, admin: &Client) -> Result<()> {
        let Self { namespaced, version, content, .. } = self;
        for (name, fields) in oddities() {
            let entry =
                format!(r#""manager":"odd","operation":"Apply","apiVersion":"{version}","fieldsType":"FieldsV1""#);
            let start = format!(
                r#"{{{content},"metadata":{{"name":"{name}","labels":{{"odd":"yes"}},"managedFields":[{{{entry},"fieldsV1":"#
            );
            let object = [start.as_bytes(), &fields, b"}]}}"].concat();
            admin.request(Method::POST, namespaced).body(PLAIN, object).send().await?.ok()?;
        }
        Ok(())
    }
}

/// Every `fieldsV1` in a response, with its odd bytes escaped. None of their keys holds a brace.
fn managed_fields(response: &[u8]) -> Vec<String> {
    const KEY: &[u8] = br#""fieldsV1":"#;
    let value_at = |start: usize| {
        let (rest, mut depth) = (&response[start + KEY.len()..], 0);
        let end = rest.iter().position(|byte| {
            depth += i32::from(*byte == b'{') - i32::from(*byte == b'}');
            depth == 0
        });
        rest[..end.map_or(rest.len(), |end| end + 1)].escape_ascii().to_string()
    };
    memmem::find_iter(response, KEY).map(value_at).collect()
}

/// The managed fields of the next event for each oddity.
async fn watched(watch: &mut Watch) -> Result<Vec<String>> {
    let mut events = Vec::new();
    for (name, _) in oddities() {
        let line =
            tokio::time::timeout(PATIENCE, watch.line()).await.with_context(|| format!("{name} never came"))??;
        let line: Bytes = line.context("the watch ended")?;
        ensure!(!line.starts_with(br#"{"type":"ERROR""#), "{}", line.escape_ascii());
        events.extend(line);
    }
    Ok(managed_fields(&events))
}

async fn expect_servers_bytes(proxy: &Proxy, team: &Team, odd: &OddType, expected: &[String]) -> Result<()> {
    let client = team.client(proxy);
    for collection in [&odd.namespaced, &odd.everywhere] {
        let selected = format!("{collection}?labelSelector=odd");
        for accept in [PLAIN, METADATA_LIST] {
            let reply = client.get(&format!("{selected}&resourceVersion=0")).accept(accept).send().await?.ok()?;
            assert_eq!(reply.header(SOURCE), Some("memory"), "{collection} as {accept}");
            assert_eq!(managed_fields(&reply.body), expected, "{collection} as {accept}");
        }
        let target = format!("{selected}&watch=1&resourceVersion=0");
        for accept in [PLAIN, METADATA, TABLE] {
            let mut watch = client.get(&target).accept(accept).watch().await?;
            assert_eq!(watched(&mut watch).await?, expected, "a watch of {collection} as {accept}");
        }
        let mut socket = Socket::open(&proxy.endpoint(), &team.account.token, &target).await?;
        let messages = [socket.message().await?, socket.message().await?, socket.message().await?];
        assert_eq!(managed_fields(&messages.concat()), expected, "a socket of {collection}");
    }
    // Only the server can say what an unknown parameter means.
    let from_upstream = format!("{}?labelSelector=odd&unknown=1", odd.everywhere);
    for accept in [PLAIN, METADATA_LIST, TABLE] {
        let reply = client.get(&from_upstream).accept(accept).send().await?.ok()?;
        assert_eq!(reply.header(SOURCE), Some("upstream"), "{} as {accept}", odd.everywhere);
        assert_eq!(managed_fields(&reply.body), expected, "{} from upstream as {accept}", odd.everywhere);
    }
    Ok(())
}

#[tokio::test]
async fn odd_bytes_pass_unchanged_and_stop_no_feed() -> Result<()> {
    // Such objects would break the JSON parsing of other tests.
    let cluster = &ControlPlane::builder().start().await?;
    let (admin, (team, quiet)) = (cluster.admin(), Team::pair(cluster).await?);
    cluster.grant(&team.account, Some(&team.namespace), &[Rule::read(&["roles.rbac.authorization.k8s.io"])]).await?;
    let subjects = [Subject::from(&team.account).to_json()];
    let binding =
        json!({"metadata": {"name": "odd"}, "roleRef": {"kind": "Role", "name": "latin"}, "subjects": subjects});
    cluster.create(&format!("{RBAC}/namespaces/{}/rolebindings", team.namespace), &binding).await?;
    let proxy = crate::proxy().start(cluster).await?;
    let client = team.client(&proxy);
    let mut neighbours = follow(&quiet.client(&proxy), CONFIG_MAPS).await?;

    let mut stored = Vec::new();
    for odd in OddType::both(&team) {
        let mut watches = Vec::new();
        let from = revision(&client.get(&odd.everywhere).json().await?)?;
        for accept in [PLAIN, METADATA, TABLE] {
            let target = format!("{}?watch=1&resourceVersion={from}", odd.everywhere);
            watches.push(client.get(&target).accept(accept).watch().await?);
        }
        odd.store(&admin).await?;
        let direct = admin.get(&format!("{}?labelSelector=odd", odd.namespaced)).send().await?.ok()?;
        let expected = managed_fields(&direct.body);
        for kept in oddities().iter().take(2) {
            assert!(expected.contains(&kept.1.escape_ascii().to_string()), "the server changed {}", kept.0);
        }

        quiet.expect_delivery(cluster, &mut neighbours).await.context("the neighbour's watch")?;
        for watch in &mut watches {
            assert_eq!(watched(watch).await?, expected, "live events of {}", odd.everywhere);
        }
        stored.push((odd, expected));
    }

    let replica = crate::proxy().start(cluster).await?;
    move_revision(cluster).await?;
    for proxy in [&proxy, &replica] {
        for (odd, expected) in &stored {
            expect_servers_bytes(proxy, &team, odd, expected).await?;
        }
        list_from("memory", &quiet.client(proxy), CONFIG_MAPS).await?;
        list_from("memory", &team.client(proxy), "/api/v1/services").await.context("what the odd Role grants")?;
    }

    admin.delete(&format!("{RBAC}/namespaces/{}/roles/latin", team.namespace)).send().await?.ok()?;
    crate::tenants::support::await_status(&client, "/api/v1/services?resourceVersion=0", 403).await?;
    quiet.expect_delivery(cluster, &mut neighbours).await
}

#[tokio::test]
async fn unreadable_object_is_named_and_affects_only_its_namespace() -> Result<()> {
    let blobs = Blobs::new().await?;
    let Blobs { cluster, greedy, quiet, bulk } = &blobs;
    blobs.create(quiet, "fine", json!({})).await?;
    let feeds_reads = format!("{}?", bulk.everywhere());
    let interceptor = Interceptor::start(cluster, move |target, _| {
        let spoil = Verdict::Rewrite(r#""labels":{"spoil":"me"}"#, r#""labels":7"#);
        if target.starts_with(&feeds_reads) { spoil } else { Verdict::Pass }
    })
    .await?;
    let running = interceptor.proxy().start(cluster).await?;
    list_from("memory", &greedy.client(&running), &bulk.everywhere()).await?;
    let mut neighbours = follow(&quiet.client(&running), &bulk.everywhere()).await?;

    blobs.create(greedy, "spoilt", json!({"spoil": "me"})).await?;
    blobs.create(quiet, "later", json!({})).await?;
    assert_eq!(next_change(&mut neighbours).await?, "ADDED later");

    // One proxy met the object in an event, and the other meets it in a list.
    let cold = interceptor.proxy().start(cluster).await?;
    for proxy in [&running, &cold] {
        for collection in [bulk.everywhere(), bulk.of(quiet)] {
            assert_eq!(
                names(&list_from("memory", &quiet.client(proxy), &collection).await?.json()?),
                ["fine", "later"]
            );
        }
        for collection in [bulk.everywhere(), bulk.of(greedy)] {
            let reply = greedy.client(proxy).get(&format!("{collection}?resourceVersion=0")).send().await?.ok()?;
            assert_ne!(reply.header(SOURCE), Some("memory"), "{collection}");
            assert_eq!(names(&reply.json()?), ["spoilt"], "{collection}");
        }
        eventually("the log to name the object", || async {
            ensure!(proxy.logs().lines().any(|line| line.contains(&greedy.namespace) && line.contains("spoilt")));
            Ok(())
        })
        .await?;
    }
    Ok(())
}
