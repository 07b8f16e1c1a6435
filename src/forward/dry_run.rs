//! Lets a Role and its RoleBinding pass a dry run together, as their real writes would.
//!
//! Flux dry-runs a whole set before it applies any of it. The binding then gets 404, since the Role is not there,
//! unless the caller may `bind`, which would turn escalation prevention off. That 404 comes before validation and
//! admission, so it cannot simply become a 201. Instead the caller proves again that it holds the Role's rules, and
//! the binding is dry-run with a harmless role in its place. On any doubt the 404 stands.

use std::{fmt::Write, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, header};
use serde::Deserialize;
use serde_json::json;
use tokio::{sync::Notify, time::timeout};

use super::{
    courier::Courier,
    headers::upstream_request,
    manifest::{Manifest, as_json, with_role},
    mending::read_answer,
    self_review::Review,
};
use crate::{
    api::{Attributes, Body, Identity, RequestInfo, Status, escape, full_body, rebuilt_response},
    call::{Call, Holdings},
    stream::Charge,
    upstream::{JSON, Lane, Refusal, own_request},
};

const MEMORY: Duration = Duration::from_secs(60);
const MEMORY_BYTES: u64 = 32 << 20;
/// Flux runs several dry runs at once, so the binding's can overtake the Role's, by seconds on a busy server.
/// Only a dry run that fails anyway waits this long.
const ROLE_WAIT: Duration = Duration::from_secs(3);
const RESCUE_TIMEOUT: Duration = Duration::from_secs(20);
/// Every authenticated user holds its rules, and so may bind it.
const STAND_IN: &str = "system:basic-user";
const WARNING: &str =
    "299 - \"tenantmux: the Role does not exist yet, so admission saw this dry run with a stand-in roleRef\"";

pub(super) fn applies(call: &Call<'_>, info: &RequestInfo) -> bool {
    let Attributes { verb, kind, namespace, .. } = &info.attributes;
    kind.group == "rbac.authorization.k8s.io"
        && matches!(&*kind.resource, "roles" | "rolebindings")
        && matches!(*verb, "create" | "patch")
        && !namespace.is_empty()
        && info.plain_path
        && !call.query.malformed
        && call.query.get("dryRun") == Some("All")
}

/// A dry run that can be sent again.
#[derive(Clone)]
struct Replay {
    method: Method,
    target: String,
    content_type: HeaderValue,
    body: Bytes,
}

impl Replay {
    /// The query is built from scratch, so that no spelling of the caller's can make this a real write.
    fn of(call: &Call<'_>, request: &Attributes, body: Bytes) -> Self {
        let mut target = request.kind.path(&request.namespace);
        if !request.name.is_empty() {
            let _ = write!(target, "/{}", escape(&request.name));
        }
        target.push_str("?dryRun=All");
        for key in ["fieldManager", "force", "fieldValidation"] {
            if let Some(value) = call.query.get(key) {
                let _ = write!(target, "&{key}={}", escape(value));
            }
        }
        let content_type = call.parts.headers.get(header::CONTENT_TYPE).map(HeaderValue::as_bytes);
        let content_type = content_type.and_then(|value| HeaderValue::from_bytes(value).ok());
        Self {
            method: call.parts.method.clone(),
            target,
            content_type: content_type.unwrap_or(HeaderValue::from_static(JSON)),
            body,
        }
    }
}

type RoleKey = (Arc<Identity>, String, String);

pub(super) struct DryRuns {
    courier: Courier,
    /// The last dry run of each Role by each identity, unless it failed.
    roles: moka::sync::Cache<RoleKey, Arc<Replay>>,
    recorded: Notify,
}

impl DryRuns {
    pub fn new(courier: Courier) -> Self {
        let weigh = |_: &RoleKey, role: &Arc<Replay>| {
            u32::try_from(1024 + 2 * (role.target.len() + role.body.len())).unwrap_or(u32::MAX)
        };
        let roles = moka::sync::Cache::builder().weigher(weigh).max_capacity(MEMORY_BYTES).time_to_live(MEMORY).build();
        Self { courier, roles, recorded: Notify::new() }
    }

    pub fn forget_expired(&self) {
        self.roles.run_pending_tasks();
    }

    async fn wait_for(&self, key: &RoleKey) -> Option<Arc<Replay>> {
        let recorded = async {
            loop {
                let next = self.recorded.notified();
                if let Some(role) = self.roles.get(key) {
                    return role;
                }
                next.await;
            }
        };
        timeout(ROLE_WAIT, recorded).await.ok()
    }

    pub async fn run(
        &self,
        call: &Call<'_>,
        info: &RequestInfo,
        body: Body,
        holdings: &mut Holdings,
    ) -> Result<Response<Body>, Status> {
        let request = &info.attributes;
        let mut charge = Charge::new(call.tenant.budget.clone());
        let reading =
            charge.read(body, |error| Status::bad_request(format!("cannot read the request's body: {error}")));
        let late = |_| Status::bad_request("the request's body did not arrive in time");
        let body = timeout(RESCUE_TIMEOUT, reading).await.map_err(late)??;
        let replay = Replay::of(call, request, body.clone());
        let response = self.courier.send(call, upstream_request(call, full_body(body))?, holdings).await?;
        let is_role = request.kind.resource == "roles";
        if !is_role && response.status() != StatusCode::NOT_FOUND {
            return Ok(response);
        }
        let Some(Manifest { metadata, role_ref }) = Manifest::read(&replay.body) else { return Ok(response) };
        let name = if request.name.is_empty() { &metadata.name } else { &request.name };

        if is_role {
            let key = (call.identity.clone(), request.namespace.clone(), name.clone());
            if response.status().is_success() {
                self.roles.insert(key, Arc::new(replay));
                self.recorded.notify_waiters();
            } else {
                self.roles.invalidate(&key);
            }
            return Ok(response);
        }
        let (headers, refusal) = read_answer(call, response).await?;
        if role_ref.kind == "Role"
            && misses_role(&refusal, &role_ref.name)
            && let Ok(Some(rescued)) =
                timeout(RESCUE_TIMEOUT, self.rescue(call, request, name, &role_ref.name, replay)).await
        {
            return Ok(rescued);
        }
        Ok(rebuilt_response(StatusCode::NOT_FOUND, headers, refusal))
    }

    async fn rescue(
        &self,
        call: &Call<'_>,
        request: &Attributes,
        name: &str,
        role_name: &str,
        mut replay: Replay,
    ) -> Option<Response<Body>> {
        let role = self.wait_for(&(call.identity.clone(), request.namespace.clone(), role_name.to_owned())).await?;
        // 201 only: the server skips its escalation check for some updates.
        let holds_rules = self.replay(call, &role).await?.0 == StatusCode::CREATED;
        // For a caller who may escalate, that proves nothing.
        if !holds_rules || name.is_empty() || self.may(call, "escalate", "roles", request, role_name).await? {
            return None;
        }
        // On an existing binding the stand-in gives a false 422, which Flux can answer by deleting it.
        let existing = format!("{}/{}", request.kind.path(&request.namespace), escape(name));
        if self.courier.upstream.open(Some(&call.mandate), Lane::Call, &existing, JSON).await.err()?.refusal()?
            != Refusal::NotFound
        {
            return None;
        }

        let budget = &call.tenant.budget;
        replay.body = budget.hold(with_role(&as_json(&replay.body)?, "ClusterRole", STAND_IN)?);
        let (code, mut headers, reply) = self.replay(call, &replay).await?;
        if code != StatusCode::CREATED {
            // A policy words its refusal freely, so nothing in it shows whether it was about the stand-in.
            let holds_for_any_role = match code {
                StatusCode::UNPROCESSABLE_ENTITY => names_only_other_fields(&reply),
                StatusCode::FORBIDDEN => !self.may(call, "create", "rolebindings", request, name).await?,
                _ => false,
            };
            return holds_for_any_role.then(|| rebuilt_response(code, headers, reply));
        }
        if serde_json::from_slice::<Manifest>(&reply).ok()?.role_ref.name != STAND_IN {
            return None;
        }
        headers.append(header::WARNING, HeaderValue::from_static(WARNING));
        Some(rebuilt_response(code, headers, budget.hold(with_role(&reply, "Role", role_name)?)))
    }

    async fn may(&self, call: &Call<'_>, verb: &str, resource: &str, request: &Attributes, name: &str) -> Option<bool> {
        let question = json!({
            "verb": verb, "group": "rbac.authorization.k8s.io", "version": "v1", "resource": resource,
            "namespace": request.namespace, "name": name,
        });
        let review = Replay {
            method: Method::POST,
            target: "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews".to_owned(),
            content_type: HeaderValue::from_static(JSON),
            body: json!({"spec": {"resourceAttributes": question}}).to_string().into(),
        };
        let (_, _, reply) = self.replay(call, &review).await?;
        serde_json::from_slice::<Review>(&reply).ok()?.status.allowed
    }

    async fn replay(&self, call: &Call<'_>, replay: &Replay) -> Option<(StatusCode, HeaderMap, Bytes)> {
        let mut request =
            own_request(replay.method.clone(), &replay.target, JSON, full_body(replay.body.clone())).ok()?;
        request.headers_mut().insert(header::CONTENT_TYPE, replay.content_type.clone());
        let response = self.courier.upstream.send_as(&call.mandate, Lane::Call, request).await.ok()?;
        let code = response.status();
        let (headers, reply) = read_answer(call, response).await.ok()?;
        Some((code, headers, reply))
    }
}

fn misses_role(refusal: &[u8], role: &str) -> bool {
    let status = Status::from_upstream(StatusCode::NOT_FOUND, refusal);
    status.detail("name").is_some_and(|name| name == role)
        && status.detail("kind").is_some_and(|kind| kind == "rolebindings" || kind == "roles")
}

/// Validation names the field of each fault, of which there can be tens of thousands. An admission policy names none.
fn names_only_other_fields(refusal: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Invalid {
        message: String,
        details: Details,
    }
    #[derive(Deserialize)]
    struct Details {
        causes: Vec<Cause>,
    }
    #[derive(Deserialize)]
    struct Cause {
        field: String,
    }
    let Ok(Invalid { message, details: Details { causes } }) = serde_json::from_slice(refusal) else { return false };
    !causes.is_empty() && causes.iter().all(|cause| !cause.field.contains("roleRef")) && !message.contains(STAND_IN)
}
