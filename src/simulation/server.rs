//! A model API server, as one replica reaches it.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use futures_util::future::BoxFuture;
use http::{HeaderValue, Request, Response, StatusCode, header};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::{
    cluster::{Cluster, Kind},
    network::{Network, millis, pending},
    read::{Read, status},
    rights::User,
    setting::GROUP,
    watch,
};
use crate::{
    api::{Body, full_body, json_response, read_body},
    feed::{METADATA, metadata_list},
    upstream::{Lane, SendError, Transport},
};

const DISCOVERY: &str = r#"{"resources":[
    {"name":"persistentvolumes","kind":"PersistentVolume","namespaced":false,"verbs":["list","watch"]},
    {"name":"configmaps","kind":"ConfigMap","namespaced":true,"verbs":["list","watch"]},
    {"name":"secrets","kind":"Secret","namespaced":true,"verbs":["list","watch"]}]}"#;

pub struct Server {
    pub network: Arc<Network>,
    pub replica: usize,
    /// Without them the proxy falls back to plain JSON.
    pub has_tables: bool,
    pub random: Mutex<fastrand::Rng>,
}

impl Transport for Server {
    fn send(&self, _: Lane, request: Request<Body>) -> BoxFuture<'_, Result<Response<Body>, SendError>> {
        Box::pin(async move {
            let mut random = self.random.lock().fork();
            sleep(millis(&mut random, 1..20)).await;
            if pending(self.network.state().links[self.replica].refuses_until).is_some() {
                return Err(SendError::unsent("connection refused"));
            }
            self.network.until_audible(self.replica).await;
            let mut response = self.answer(request, random.fork()).await;
            response.headers_mut().insert("x-kubernetes-pf-flowschema-uid", HeaderValue::from_static("model"));
            sleep(millis(&mut random, 1..20)).await;
            Ok(response)
        })
    }
}

impl Server {
    async fn answer(&self, request: Request<Body>, random: fastrand::Rng) -> Response<Body> {
        let (parts, body) = request.into_parts();
        let segments: Vec<_> = parts.uri.path().split('/').collect();
        let (namespace, resource) = match segments[1..] {
            ["readyz"] => return reply(StatusCode::OK, "ok".into()),
            ["api", "v1"] => return reply(StatusCode::OK, DISCOVERY.into()),
            [.., "tokenreviews"] => return review_token(&spec_of(body).await),
            // The replicas differ, so that reads are decided both with reviews and without.
            [.., "selfsubjectrulesreviews"] => {
                return reply(StatusCode::CREATED, format!(r#"{{"status":{{"incomplete":{}}}}}"#, self.replica == 0));
            }
            [.., "subjectaccessreviews"] => return self.review_access(&spec_of(body).await),
            [.., "namespaces", namespace, resource] => (namespace, resource),
            [.., resource] => ("", resource),
            [] => unreachable!("a path starts with a slash"),
        };
        let header = |name: &str| parts.headers.get(name).map(|value| value.to_str().unwrap());
        let pairs = parts.uri.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
        let read = Read {
            kind: Kind::of(resource).expect("the proxy asks only for types that the model has"),
            user: header("impersonate-user").map(|name| User::named(name).expect("the user exists")),
            as_table: self.has_tables && header(header::ACCEPT.as_str()).is_some_and(|it| it.contains("as=Table")),
            namespace: namespace.to_owned(),
            query: pairs
                .map(|(key, value)| (key.into(), percent_decode_str(value).decode_utf8_lossy().into()))
                .collect(),
        };
        let in_group = parts.headers.get_all("impersonate-group").iter().any(|group| group == GROUP);
        if read.user.is_some_and(|user| user.in_group != in_group) || header("authorization").is_some() {
            self.network.violated(format!("{} went upstream with the headers {:?}", parts.uri, parts.headers));
        }
        if read.user.is_some_and(|user| !self.network.state().cluster.allows(user, read.kind, namespace, read.name())) {
            return refusal(StatusCode::FORBIDDEN, "Forbidden");
        }
        if read.parameter("watch") == "true" {
            return json_response(StatusCode::OK, watch::open(self.network.clone(), self.replica, read, random));
        }
        list(&mut self.network.state().cluster, &read, header(header::ACCEPT.as_str()) == Some(METADATA))
    }

    fn review_access(&self, spec: &Value) -> Response<Body> {
        let asked = |name: &str| spec["resourceAttributes"][name].as_str().unwrap();
        let Some(user) = User::named(spec["user"].as_str().unwrap()) else {
            return reply(StatusCode::CREATED, r#"{"status":{"allowed":false}}"#.into());
        };
        let kind = Kind::of(asked("resource")).unwrap();
        let allowed = match asked("verb") {
            "tenantmux:view" => self.network.state().cluster.had_view_since(Instant::now(), user, asked("name")),
            _ => self.network.state().cluster.allows(user, kind, asked("namespace"), asked("name")),
        };
        let reason = if allowed { "RBAC: allowed" } else { "" };
        reply(StatusCode::CREATED, format!(r#"{{"status":{{"allowed":{allowed},"reason":"{reason}"}}}}"#))
    }
}

async fn spec_of(body: Body) -> Value {
    serde_json::from_slice::<Value>(&read_body(body, 4096).await.unwrap()).unwrap()["spec"].take()
}

/// A user's token is its name.
fn review_token(spec: &Value) -> Response<Body> {
    let user = User::named(spec["token"].as_str().unwrap()).unwrap();
    let user = format!(r#"{{"username":"{}","groups":{:?}}}"#, user.name, user.in_group.then_some(GROUP).as_slice());
    reply(StatusCode::CREATED, format!(r#"{{"status":{{"authenticated":true,"user":{user}}}}}"#))
}

fn list(cluster: &mut Cluster, read: &Read, as_metadata: bool) -> Response<Body> {
    let prefix = if read.namespace.is_empty() { String::new() } else { format!("{}/", read.namespace) };
    let mut limit = read.parameter("limit").parse().unwrap_or(usize::MAX);
    let mut start = String::new();
    let exact = read.parameter("resourceVersionMatch") == "Exact" || limit != usize::MAX;
    let revision = match (read.parameter("continue"), read.parameter("resourceVersion").parse()) {
        ("", Err(_)) => cluster.read_consistently(read.kind),
        ("", Ok(0)) => {
            limit = usize::MAX;
            cluster.cached(read.kind)
        }
        ("", Ok(wanted)) if exact => wanted,
        ("", Ok(wanted)) => cluster.read_consistently(read.kind).max(wanted),
        (token, _) => {
            let Some(token) =
                URL_SAFE_NO_PAD.decode(token).ok().and_then(|it| serde_json::from_slice::<Value>(&it).ok())
            else {
                return refusal(StatusCode::BAD_REQUEST, "BadRequest");
            };
            start = format!("{prefix}{}", token["start"].as_str().unwrap());
            token["rv"].as_u64().unwrap()
        }
    };
    assert!(revision <= cluster.revision, "revision {revision} was never the server's");
    if revision < cluster.compacted {
        return refusal(StatusCode::GONE, "Expired");
    }
    let objects = cluster.at(read.kind, revision, |version| read.selects(version));
    if as_metadata {
        let namespace_of = |key: &str| key.split_once('/').map_or("", |(namespace, _)| namespace).to_owned();
        let objects = objects.iter().map(|(key, version)| (namespace_of(key), version.revision));
        return Response::new(full_body(metadata_list(revision, objects)));
    }
    let mut rest = objects.range(start..);
    let page: Vec<_> = rest.by_ref().take(limit).collect();
    let token = rest.next().and(page.last()).map(|(key, _)| {
        URL_SAFE_NO_PAD
            .encode(format!(r#"{{"v":"meta.k8s.io/v1","rv":{revision},"start":"{}\u0000"}}"#, &key[prefix.len()..]))
    });
    let metadata = format!(r#""resourceVersion":"{revision}","continue":"{}""#, token.unwrap_or_default());
    let objects = page.iter().map(|(_, version)| version.members(version.revision));
    if read.as_table {
        return reply(StatusCode::OK, read.table(&metadata, objects));
    }
    let items = objects.map(|members| format!("{{{members}}}")).collect::<Vec<_>>().join(",");
    let head = format!(r#""kind":"{:?}List","apiVersion":"{}""#, read.kind, read.kind.api_version());
    reply(StatusCode::OK, format!(r#"{{{head},"metadata":{{{metadata}}},"items":[{items}]}}"#))
}

fn reply(code: StatusCode, json: String) -> Response<Body> {
    json_response(code, full_body(json))
}

fn refusal(code: StatusCode, reason: &str) -> Response<Body> {
    reply(code, status(code, reason))
}
