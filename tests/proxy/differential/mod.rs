//! The same request to the API server and to the proxy. A merged answer is compared with the union of direct ones.

mod built_in;
mod fixture;
mod gets;
mod lists;
mod selectors;
mod setup;
mod watches;

use anyhow::Result;
use futures_util::{StreamExt, stream};
use serde_json::Value;
use testbed::PROTOBUF;

use crate::scene::elements;

/// Marks the place where a comparison tolerates a difference. Users must be told of each.
fn intended(difference: &str) {
    let listed = include_str!("../../../docs/differences.md").contains(&format!("| {difference} |"));
    assert!(listed, "docs/differences.md does not list {difference:?}");
}

/// The headers that a client may act on.
fn headers_that_matter(headers: &http::HeaderMap) -> Value {
    let values = |name| headers.get_all(name).iter().map(|it| String::from_utf8_lossy(it.as_bytes())).collect();
    let names = ["content-type", "content-encoding", "cache-control", "warning", "retry-after", "vary"];
    names.into_iter().map(|name| -> (_, Value) { (name, values(name)) }).collect()
}

/// What to ask the server for, to get the encoding in which the proxy answers `accept` itself.
fn as_proxied(kind: fixture::Kind, accept: &str) -> String {
    intended("JSON in place of protobuf");
    accept.split(',').filter(|clause| kind.is_built_in() || !clause.starts_with(PROTOBUF)).collect::<Vec<_>>().join(",")
}

/// Blanks the cells that depend on when they were printed.
fn stop_the_clock(columns: &Value, rows: &mut Value) {
    for (index, column) in elements(columns).iter().enumerate() {
        if ["Age", "Last Seen", "First Seen"].contains(&column["name"].as_str().unwrap_or_default()) {
            rows.as_array_mut().into_iter().flatten().for_each(|row| row["cells"][index] = Value::Null);
        }
    }
}

/// The first place where two documents differ.
fn difference(path: &str, server: &Value, proxy: &Value) -> Option<String> {
    match (server, proxy) {
        _ if server == proxy => None,
        (Value::Object(left), Value::Object(right)) => (left.keys().chain(right.keys()))
            .find_map(|key| difference(&format!("{path}.{key}"), &server[key], &proxy[key]))
            .or_else(|| Some(format!("{path}: a member is null on one side and absent on the other"))),
        (Value::Array(left), Value::Array(right)) if left.len() == right.len() => {
            (0..left.len()).find_map(|index| difference(&format!("{path}[{index}]"), &left[index], &right[index]))
        }
        _ => Some(format!("{path}: the server has {:.400}, the proxy {:.400}", server.to_string(), proxy.to_string())),
    }
}

fn same(server: &Value, proxy: &Value) -> Result<()> {
    difference("", server, proxy).map_or(Ok(()), |difference| Err(anyhow::Error::msg(difference)))
}

/// Runs every case, and reports all that fail. Returns how many the proxy answered without forwarding.
async fn compare_all<C: std::fmt::Debug>(
    cases: &[C],
    at_once: usize,
    compare: impl AsyncFn(&C) -> Result<bool>,
) -> usize {
    let outcomes =
        stream::iter(cases).map(async |case| compare(case).await.map_err(|it| format!("{case:?}\n  {it:#}")));
    let outcomes: Vec<_> = outcomes.buffer_unordered(at_once).collect().await;
    let failures: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.as_ref().err().cloned()).collect();
    let shown = failures[..failures.len().min(30)].join("\n");
    assert!(failures.is_empty(), "{} of {} cases differ:\n{shown}", failures.len(), cases.len());
    let served = outcomes.iter().filter(|outcome| **outcome == Ok(true)).count();
    eprintln!("{} cases, {served} of them answered by the proxy itself", cases.len());
    served
}
