//! Stands between the proxy and the real API server, for faults that strike single requests.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use http::{Request, request::Parts};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Incoming;
use serde_json::{Value, json};
use testbed::{Client, ControlPlane, ProxyBuilder};
use tokio::sync::watch;

use super::server::{Answer, Server, json_reply};

pub enum Verdict {
    Pass,
    Reply(u16, Value),
    /// Passes a watch on, and its events while the flow is open.
    Gate(watch::Receiver<Flow>),
    /// Passes the request on once the flow is open.
    Delay(watch::Receiver<Flow>),
    /// Passes the request on, and replaces the first text with the second in its answer.
    Rewrite(&'static str, &'static str),
    /// The same for bytes of equal length, in protobuf.
    Patch(&'static [u8], &'static [u8]),
    /// Rejects it as priority and fairness does, with this many seconds in `Retry-After`.
    Throttle(u64),
    /// Passes the request on, and never answers.
    Swallow,
    /// Passes the request on, and resets its stream in place of the answer.
    Reset,
    /// Resets its stream with the code that says that nothing was done.
    Refuse,
}

impl Verdict {
    pub fn failure(code: u16, reason: &str) -> Self {
        Self::Reply(code, failure(code, reason))
    }
}

fn failure(code: u16, reason: &str) -> Value {
    json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": reason, "message": reason})
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Open,
    Held,
    /// The watch ends with a 410, and whatever was held is lost.
    Expired,
}

pub struct Interceptor {
    pub server: Server,
    seen: Arc<Mutex<Vec<Parts>>>,
}

impl Interceptor {
    /// `judge` gets each request's path with its query, and its body.
    pub async fn start(
        cluster: &ControlPlane,
        judge: impl Fn(&str, &[u8]) -> Verdict + Send + Sync + 'static,
    ) -> Result<Self> {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let (upstream, judge, log) = (cluster.endpoint().anonymous(), Arc::new(judge), seen.clone());
        let answer = move |request: Request<Incoming>| {
            let (upstream, judge, log) = (upstream.clone(), judge.clone(), log.clone());
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await?.to_bytes();
                log.lock().expect("not poisoned").push(head.clone());
                match judge(target(&head), &body) {
                    Verdict::Reply(code, reply) => json_reply(code, &reply),
                    Verdict::Pass => {
                        Ok(pass(&upstream, &head, body).await?.map(|body| body.map_err(Into::into).boxed_unsync()))
                    }
                    Verdict::Gate(flow) => Ok(gated(pass(&upstream, &head, body).await?, flow)),
                    Verdict::Delay(mut flow) => {
                        flow.wait_for(|flow| *flow == Flow::Open).await?;
                        Ok(gated(pass(&upstream, &head, body).await?, flow))
                    }
                    Verdict::Rewrite(from, to) => Ok(rewritten(pass(&upstream, &head, body).await?, from, to)),
                    Verdict::Patch(from, to) => patched(pass(&upstream, &head, body).await?, from, to).await,
                    Verdict::Throttle(seconds) => throttled(seconds),
                    Verdict::Swallow => {
                        pass(&upstream, &head, body).await?;
                        std::future::pending().await
                    }
                    // hyper looks for the code among an error's sources.
                    Verdict::Refuse => Err(h2::Error::from(h2::Reason::REFUSED_STREAM)).context("refused"),
                    Verdict::Reset => bail!("dropped a {}", pass(&upstream, &head, body).await?.status()),
                }
            }
        };
        Ok(Self { server: Server::start(cluster.ca(), answer).await?, seen })
    }

    /// Lets a test hold back or expire the watch of one feed. The list that follows an expiry opens the flow again.
    pub async fn gating(cluster: &ControlPlane, collection: &str) -> Result<(Self, watch::Sender<Flow>)> {
        let (flow, collection) = (watch::Sender::new(Flow::Open), format!("{collection}?"));
        let gate = flow.clone();
        let judge = move |target: &str, _: &[u8]| match target.strip_prefix(&collection) {
            Some(query) if query.starts_with("watch=true") => Verdict::Gate(gate.subscribe()),
            Some(_) if *gate.borrow() == Flow::Expired => {
                gate.send_replace(Flow::Open);
                Verdict::Pass
            }
            _ => Verdict::Pass,
        };
        Ok((Self::start(cluster, judge).await?, flow))
    }

    pub fn proxy(&self) -> ProxyBuilder {
        crate::proxy().upstream(self.server.address)
    }

    /// The requests so far whose path and query contain `text`.
    pub fn seen(&self, text: &str) -> Vec<Parts> {
        self.seen.lock().expect("not poisoned").iter().filter(|head| target(head).contains(text)).cloned().collect()
    }
}

fn target(head: &Parts) -> &str {
    head.uri.path_and_query().map_or("/", |target| target.as_str())
}

async fn pass(upstream: &Client, head: &Parts, body: Bytes) -> Result<http::Response<Incoming>> {
    let mut request = upstream.request(head.method.clone(), target(head));
    for (name, value) in &head.headers {
        request = match name.as_str() {
            "content-type" => request.body(value.to_str()?, body.clone()),
            name => request.header(name, value),
        };
    }
    request.stream().await
}

fn throttled(seconds: u64) -> Result<Answer> {
    let body = Full::from("Too many requests, please try again later.\n").map_err(anyhow::Error::from).boxed_unsync();
    let head = http::Response::builder().status(429).header("content-type", "text/plain; charset=utf-8");
    Ok(head.header("retry-after", seconds).body(body)?)
}

fn rewritten(mut response: http::Response<Incoming>, from: &'static str, to: &'static str) -> Answer {
    response.headers_mut().remove("content-length");
    let mut unsent = Vec::new();
    // Whole lines only, as a frame may end inside the text.
    let rewrite = move |frame: Frame<Bytes>| {
        unsent.extend_from_slice(&frame.into_data().unwrap_or_default());
        let lines: Vec<_> = unsent.drain(..memchr::memrchr(b'\n', &unsent).map_or(0, |end| end + 1)).collect();
        Frame::data(Bytes::from(String::from_utf8_lossy(&lines).replace(from, to)))
    };
    response.map(|body| body.map_frame(rewrite).map_err(Into::into).boxed_unsync())
}

async fn patched(response: http::Response<Incoming>, from: &'static [u8], to: &'static [u8]) -> Result<Answer> {
    let patch = move |bytes: Bytes| {
        let mut patched = bytes.to_vec();
        for at in memchr::memmem::find_iter(&bytes, from) {
            patched[at..at + from.len()].copy_from_slice(to);
        }
        Bytes::from(patched)
    };
    let (head, body) = response.into_parts();
    let body = if head.headers["content-type"] == testbed::PROTOBUF {
        Full::new(patch(body.collect().await?.to_bytes())).map_err(Into::into).boxed_unsync()
    } else {
        let events = testbed::Watch::new(http::Response::from_parts(head.clone(), body));
        let frames = futures_util::stream::try_unfold(events, move |mut events| async move {
            Ok(events.line().await?.map(|event| (Frame::data(patch(event)), events)))
        });
        StreamBody::new(frames).boxed_unsync()
    };
    Ok(http::Response::from_parts(head, body))
}

fn gated(response: http::Response<Incoming>, flow: watch::Receiver<Flow>) -> Answer {
    response.map(|body| {
        let frames = futures_util::stream::unfold(Some((body, flow)), |state| async move {
            let (mut body, mut flow) = state?;
            let frame = tokio::select! {
                frame = body.frame() => frame,
                _ = flow.wait_for(|flow| *flow == Flow::Expired) => None,
            };
            if *flow.wait_for(|flow| *flow != Flow::Held).await.ok()? == Flow::Expired {
                let line = format!("{}\n", json!({"type": "ERROR", "object": failure(410, "Expired")}));
                return Some((Ok(Frame::data(line.into())), None));
            }
            Some((frame?.map_err(Into::into), Some((body, flow))))
        });
        StreamBody::new(frames).boxed_unsync()
    })
}
