//! What a request holds until its response has ended, and the accounts that are kept of it.

use std::sync::Arc;

use http::{HeaderName, HeaderValue, Method, Response, header, request::Parts};
use http_body_util::BodyExt;
use tokio::time::Instant;

use super::{
    Gateway,
    guarded::{Gate, Guarded},
    supervisor::Supervised,
    tenants::{Slot, Tenant, Usage},
    tunnel::Tunnel,
};
use crate::{
    access::LeaseGuard,
    api::{Attributes, Body, Identity, RequestInfo, Status},
    audit::Record,
    authn::Session,
    feed::{Finisher, Scope},
    listener::Peer,
    metrics::Raised,
    stream::{Control, Ending, Task},
};

pub(super) const AUDIT_ID: HeaderName = HeaderName::from_static("audit-id");
/// nginx's code for a client that left before it was answered.
const UNANSWERED: u16 = 499;

/// How a request was answered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    Memory,
    Upstream,
    Empty,
    Forwarded,
    Local,
    Refused,
}

impl Route {
    pub fn as_str(self) -> &'static str {
        ["memory", "upstream", "empty", "forwarded", "local", "refused"][self as usize]
    }
}

pub(super) struct Exchange {
    pub gateway: Arc<Gateway>,
    pub control: Arc<Control>,
    pub route: Route,
    pub tenant: Option<Arc<Tenant>>,
    pub slot: Option<Slot>,
    pub scope: Option<Scope>,
    pub leases: Vec<LeaseGuard>,
    pub finisher: Option<Finisher>,
    pub deadline: Option<Instant>,
    /// What takes over the connection after a 101.
    pub tunnel: Option<Box<Tunnel>>,
    record: Record,
    object: Option<Attributes>,
    session: Option<Arc<Session>>,
    impersonation_needs: Vec<Attributes>,
    began: Instant,
    supervision: Option<u64>,
    gauge: Option<Raised>,
}

impl Exchange {
    pub fn begin(gateway: Arc<Gateway>, parts: &Parts, info: Option<&RequestInfo>, peer: &Peer) -> Self {
        let text = |name: HeaderName, max: usize| {
            let value = parts.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
            &value[..value.len().min(max)]
        };
        let id = match text(AUDIT_ID, 64) {
            "" => uuid::Uuid::new_v4().to_string().into(),
            chosen => chosen.into(),
        };
        let record = Record {
            id,
            received: jiff::Timestamp::now(),
            uri: parts.uri.path_and_query().map_or("", |target| target.as_str()).into(),
            verb: info.map_or_else(|| non_resource_verb(&parts.method), |info| info.attributes.verb),
            source: peer.address,
            user_agent: text(header::USER_AGENT, 1024).into(),
            caller: None,
            impersonated: None,
            code: UNANSWERED,
        };
        Self {
            gateway,
            control: Arc::default(),
            route: Route::Refused,
            tenant: None,
            slot: None,
            scope: None,
            leases: Vec::new(),
            finisher: None,
            deadline: None,
            tunnel: None,
            record,
            object: info.map(|info| info.attributes.clone()),
            session: None,
            impersonation_needs: Vec::new(),
            began: Instant::now(),
            supervision: None,
            gauge: None,
        }
    }

    pub fn audit_id(&self) -> HeaderValue {
        HeaderValue::from_str(&self.record.id).unwrap_or(HeaderValue::from_static("invalid"))
    }

    pub fn authenticated(&mut self, session: Arc<Session>) {
        self.record.caller = Some(session.identity.clone());
        self.session = Some(session);
    }

    pub fn impersonating(&mut self, target: Arc<Identity>, needs: Vec<Attributes>) {
        self.record.impersonated = Some(target);
        self.impersonation_needs = needs;
    }

    fn is_stream(&self) -> bool {
        self.slot.as_ref().is_some_and(|slot| slot.usage() == Usage::Stream)
    }

    fn is_watch(&self) -> bool {
        self.record.verb == "watch"
    }

    /// The one place where an outcome becomes a response.
    pub fn finish(mut self, outcome: Result<Response<Body>, Status>) -> Response<Body> {
        let metrics = self.gateway.metrics.clone();
        let mut response = outcome.unwrap_or_else(|status| {
            self.route = Route::Refused;
            metrics.refusals.count(status.cause);
            status.to_response()
        });
        let code = response.status();
        self.record.code = code.as_u16();
        response.headers_mut().entry(AUDIT_ID).or_insert_with(|| self.audit_id());
        metrics.count_request(self.route.as_str(), code, self.began.elapsed());
        if self.route == Route::Refused {
            return response;
        }

        let mut supervised = Supervised::new(self.control.clone(), self.is_watch() || !self.is_stream());
        // A workload can go on sending after any status.
        let from_workload = self.object.as_ref().is_some_and(Attributes::reaches_workload);
        if self.is_stream() && (code.is_success() || code.is_informational() || from_workload) {
            let gauge = if self.route == Route::Forwarded { &metrics.forwarded_streams } else { &metrics.watches };
            self.gauge = Some(Raised::new(gauge));
            if let Some(caller) = &self.record.caller {
                let needs = std::mem::take(&mut self.impersonation_needs).into_iter();
                self.leases.extend(
                    needs.map(|need| self.gateway.access.lease_right(caller, need, Box::default(), &self.control)),
                );
            }
            self.leases.shrink_to_fit();
            supervised.session = self.session.take();
            supervised.leases = self.leases.iter().map(|guard| guard.lease.clone()).collect();
            (supervised.finisher, supervised.deadline) = (self.finisher.take(), self.deadline);
            supervised.is_watch = self.is_watch();
            self.audit("ResponseStarted", "");
        } else {
            self.leases.clear();
        }
        if let Some(tunnel) = self.tunnel.take() {
            self.gateway.clone().spawn_tunnel(*tunnel, std::mem::take(response.body_mut()), self, supervised);
            return response;
        }
        self.supervise(supervised);
        response.map(|inner| Guarded::new(inner, self).boxed_unsync())
    }

    /// To be called on the task that sends the response.
    pub fn supervise(&mut self, mut supervised: Supervised) {
        supervised.task = Task::current();
        self.supervision = Some(self.gateway.supervisor.add(supervised));
    }

    /// Whether it was answered with a watch, a log or a tunnel.
    pub fn is_open_stream(&self) -> bool {
        self.gauge.is_some()
    }

    pub fn gate(&self) -> Gate {
        let leases = self.leases.iter().map(|guard| &guard.lease);
        Gate {
            control: self.control.clone(),
            access: self.is_open_stream().then(|| self.gateway.access.clone()),
            doubted: leases.filter(|lease| lease.is_doubted()).cloned().collect(),
        }
    }

    fn audit(&self, stage: &'static str, ending: &str) {
        let Some(audit) = &self.gateway.audit else { return };
        let scope = self.scope.as_ref().map(|scope| scope.to_json()).unwrap_or_default();
        let notes = [
            ("tenantmux/tenant", self.tenant.as_ref().map_or("", |tenant| &*tenant.name)),
            ("tenantmux/source", self.route.as_str()),
            ("tenantmux/scope", &scope),
            ("tenantmux/ended", ending),
        ];
        audit.write(stage, &self.record, self.object.as_ref(), &notes);
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if let Some(id) = self.supervision {
            self.gateway.supervisor.remove(id);
        }
        let ending = self.control.ending().or(self.is_open_stream().then_some(Ending::ClientGone));
        if let Some(ending) = ending.filter(|_| self.is_open_stream() && self.is_watch()) {
            self.gateway.metrics.watch_ends.count(ending.as_str());
        }
        self.audit("ResponseComplete", ending.map_or("", Ending::as_str));
    }
}

fn non_resource_verb(method: &Method) -> &'static str {
    let verbs = ["get", "head", "post", "put", "patch", "delete", "options"];
    verbs.into_iter().find(|verb| method.as_str().eq_ignore_ascii_case(verb)).unwrap_or_default()
}
