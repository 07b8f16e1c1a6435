//! A control plane whose first authorizer is a webhook that tests instruct.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use anyhow::{Result, anyhow};
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use testbed::{Account, ControlPlane, WebhookOrder};
use tokio::{net::TcpListener, sync::OnceCell};

use super::support::text;

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Allow,
    Deny,
    NoOpinion,
}

/// By user and namespace, which is empty for the cluster scope.
static VERDICTS: Mutex<BTreeMap<(String, String), Verdict>> = Mutex::new(BTreeMap::new());

pub fn decide(account: &Account, namespace: &str, verdict: Verdict) {
    VERDICTS.lock().insert((account.user_name(), namespace.to_owned()), verdict);
}

/// A user, a verb and a name.
static DENIALS: Mutex<BTreeSet<[String; 3]>> = Mutex::new(BTreeSet::new());

/// Overrules `decide`. The name is empty for a request that has none.
pub fn deny(account: &Account, verb: &str, name: &str) {
    DENIALS.lock().insert([account.user_name(), verb.to_owned(), name.to_owned()]);
}

pub async fn cluster() -> Result<&'static ControlPlane> {
    static SHARED: OnceCell<Result<ControlPlane>> = OnceCell::const_new();
    let started = SHARED.get_or_init(start).await;
    started.as_ref().map_err(|error| anyhow!("the control plane with a webhook did not start: {error:#}"))
}

async fn start() -> Result<ControlPlane> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?.into_std()?;
    let address = listener.local_addr()?;
    // A runtime of its own, since the webhook outlives the test that started it.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    std::thread::spawn(move || runtime.block_on(serve(listener)));
    ControlPlane::builder().authorization_webhook(address, WebhookOrder::BeforeRbac).start().await
}

async fn serve(listener: std::net::TcpListener) -> Result<()> {
    let listener = TcpListener::from_std(listener)?;
    loop {
        let socket = TokioIo::new(listener.accept().await?.0);
        tokio::spawn(http1::Builder::new().serve_connection(socket, service_fn(review)));
    }
}

async fn review(request: Request<Incoming>) -> Result<Response<String>> {
    let mut review: Value = serde_json::from_slice(&request.into_body().collect().await?.to_bytes())?;
    let spec = &review["spec"];
    let key = (text(&spec["user"]).to_owned(), text(&spec["resourceAttributes"]["namespace"]).to_owned());
    let verdict = VERDICTS.lock().get(&key).copied().unwrap_or(Verdict::NoOpinion);
    let request = [&spec["user"], &spec["resourceAttributes"]["verb"], &spec["resourceAttributes"]["name"]];
    let verdict = if DENIALS.lock().contains(&request.map(|it| text(it).to_owned())) { Verdict::Deny } else { verdict };
    review["status"] = json!({"allowed": verdict == Verdict::Allow, "denied": verdict == Verdict::Deny});
    Ok(Response::builder().header("content-type", "application/json").body(review.to_string())?)
}
