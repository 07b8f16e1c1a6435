//! Clients that prefer protobuf. The differential tests compare the bytes that they get with the server's.

mod answers;
mod feeds;

use anyhow::Result;
use serde_json::Value;
use testbed::{Client, PROTOBUF, Watch};

use crate::scene::CONFIG_MAPS;

const JSON: &str = "application/json";

async fn list(client: &Client, accept: &str, query: &str) -> Result<Value> {
    let reply = client.get(&format!("{CONFIG_MAPS}?{query}")).accept(accept).send().await?.ok()?;
    assert_eq!(reply.header("content-type"), Some(accept));
    reply.decoded()
}

async fn watch(client: &Client, accept: &str, query: &str) -> Result<Watch> {
    let watch = client.get(&format!("{CONFIG_MAPS}?watch=1&{query}")).accept(accept).watch().await?;
    let content_type = if accept == PROTOBUF { format!("{PROTOBUF};stream=watch") } else { accept.to_owned() };
    assert_eq!(watch.header("content-type"), Some(&*content_type));
    Ok(watch)
}

/// The next change, such as `ADDED web`.
async fn next(watch: &mut Watch) -> Result<String> {
    watch.change().await.map(|event| format!("{} {}", event.kind, event.name()))
}
