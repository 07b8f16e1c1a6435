//! One request from its arrival to the end of its response, and the accounts that are kept of it.

use std::sync::Arc;

use http::{HeaderName, HeaderValue, Response, header, request::Parts};
use http_body_util::BodyExt;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use super::{
    guarded::{Author, Guarded, Owner},
    supervisor::{Supervised, Supervisor},
    upload,
};
use crate::{
    access::Access,
    api::{Attributes, Body, Identity, RequestInfo, Status, non_resource_verb},
    audit::{AuditLog, Record, brief},
    authn::Session,
    call::{AUDIT_ID, Gate, Holdings, Route, Why},
    listener::{OpenRequest, Peer},
    metrics::{Metrics, Raised},
    stream::{Budget, Ending, Task},
    tenants::{Tenant, Usage},
};

/// nginx's code for a client that left before it was answered.
const UNANSWERED: u16 = 499;

/// Those who are told of every exchange.
pub(super) struct Overseers {
    pub access: Arc<Access>,
    pub supervisor: Arc<Supervisor>,
    pub metrics: Arc<Metrics>,
    pub audit: Option<Arc<AuditLog>>,
    /// Connections and tunnels, which a drain waits for.
    pub connections: TaskTracker,
}

pub(super) struct Exchange {
    pub holdings: Holdings,
    pub tenant: Option<Arc<Tenant>>,
    overseers: Arc<Overseers>,
    record: Record,
    object: Option<Attributes>,
    session: Option<Arc<Session>>,
    on_connection: Option<OpenRequest>,
    /// Each right to impersonate that the request rests on, with its holder.
    impersonation_needs: Vec<(Arc<Identity>, Attributes)>,
    began: Instant,
    supervision: Option<u64>,
    gauge: Option<Raised>,
}

impl Exchange {
    pub fn begin(overseers: Arc<Overseers>, parts: &Parts, info: Option<&RequestInfo>, peer: &Peer) -> Self {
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
            uri: brief::text(parts.uri.path_and_query().map_or("", |target| target.as_str())).into(),
            verb: info.map_or_else(|| non_resource_verb(&parts.method), |info| info.attributes.verb),
            source: peer.address,
            user_agent: brief::text(text(header::USER_AGENT, usize::MAX)).into(),
            caller: None,
            via: None,
            impersonated: None,
            code: UNANSWERED,
            account: None,
        };
        Self {
            holdings: Holdings::default(),
            tenant: None,
            overseers,
            record,
            object: info.map(|info| info.attributes.clone()),
            session: None,
            on_connection: None,
            impersonation_needs: Vec::new(),
            began: Instant::now(),
            supervision: None,
            gauge: None,
        }
    }

    pub fn audit_id(&self) -> HeaderValue {
        HeaderValue::from_str(&self.record.id).unwrap_or(HeaderValue::from_static("invalid"))
    }

    pub fn authenticated(&mut self, session: Arc<Session>, tenant: Arc<str>, peer: &Peer) {
        self.on_connection = peer.begin_request(&tenant);
        self.record.account = Some(tenant);
        self.record.caller = Some(session.identity.clone());
        self.session = Some(session);
    }

    pub fn impersonating(&mut self, target: Arc<Identity>, tenant: Arc<str>) {
        self.record.account = Some(tenant);
        self.record.via = self.record.impersonated.replace(target);
    }

    /// A stream ends when `holder` loses one of these rights.
    pub fn rests_on(&mut self, holder: &Arc<Identity>, rights: Vec<Attributes>) {
        self.impersonation_needs.extend(rights.into_iter().map(|right| (holder.clone(), right)));
    }

    /// Whose request it is, as far as that has been established.
    pub fn identity(&self) -> Option<&Arc<Identity>> {
        self.record.impersonated.as_ref().or(self.record.caller.as_ref())
    }

    /// For a stream, before anything is read or sent for it.
    pub fn lease_impersonation(&mut self) {
        for (holder, need) in std::mem::take(&mut self.impersonation_needs) {
            let lease = self.overseers.access.lease_right(&holder, need, Box::default(), &self.holdings.control);
            self.holdings.leases.push(lease);
        }
    }

    /// For a stream that has its leases, before it is forwarded. A workload may answer only at the end of `body`.
    pub fn supervise_upload(&mut self, body: Body) -> Body {
        self.supervise(self.as_stream());
        let gate = self.gate(true);
        upload::pausing(body, move || gate.control.is_stopped() || gate.must_hold())
    }

    pub fn refused(&mut self, status: &Status) {
        self.holdings.route = Route::Refused;
        self.overseers.metrics.refusals.count(status.cause);
    }

    fn is_stream(&self) -> bool {
        self.holdings.slot.as_ref().is_some_and(|slot| slot.usage() == Usage::Stream)
    }

    fn is_forwarded(&self) -> bool {
        self.holdings.route.why_forwarded().is_some()
    }

    fn is_watch(&self) -> bool {
        self.record.verb == "watch"
    }

    /// Every response passes through here.
    pub fn finish(mut self, mut response: Response<Body>) -> Response<Body> {
        let metrics = self.overseers.metrics.clone();
        let code = response.status();
        self.record.code = code.as_u16();
        response.headers_mut().entry(AUDIT_ID).or_insert_with(|| self.audit_id());
        metrics.count_request(self.holdings.route.as_str(), code, self.began.elapsed());
        tracing::debug!(code = code.as_u16(), route = self.holdings.route.as_str(), "answered");
        if let Some(why) = self.holdings.route.why_forwarded() {
            metrics.forwarded.count(why.as_str());
        }
        if self.holdings.route == Route::Refused {
            return response;
        }

        // A workload can go on sending after any status.
        let from_workload = self.object.as_ref().is_some_and(Attributes::reaches_workload);
        let supervised = if self.is_stream() && (code.is_success() || code.is_informational() || from_workload) {
            let gauge = if self.is_forwarded() { &metrics.forwarded_streams } else { &metrics.watches };
            self.gauge = Some(Raised::new(gauge));
            self.holdings.leases.shrink_to_fit();
            self.audit("ResponseStarted", "");
            let mut supervised = self.as_stream();
            (supervised.seat, supervised.deadline) = (self.holdings.seat.take(), self.holdings.deadline);
            supervised
        } else {
            self.holdings.leases.clear();
            self.as_response()
        };
        if let Some(tunnel) = self.holdings.tunnel.take() {
            let (body, connections) = (std::mem::take(response.body_mut()), self.overseers.connections.clone());
            Task::spawn(connections.track_future(async move {
                if !self.on_connection.as_ref().is_none_or(OpenRequest::take_over_connection) {
                    return;
                }
                self.supervise(supervised);
                let gate = self.gate(self.is_open_stream());
                tunnel(self.guard(body), gate).await;
            }));
            return response;
        }
        self.supervise(supervised);
        response.map(|inner| self.guard(inner))
    }

    fn as_response(&self) -> Supervised {
        Supervised::new(self.holdings.control.clone(), self.is_watch() || !self.is_stream())
    }

    fn as_stream(&self) -> Supervised {
        let mut supervised = self.as_response();
        supervised.session.clone_from(&self.session);
        supervised.leases = self.holdings.leases.iter().map(|guard| guard.lease.clone()).collect();
        supervised.is_watch = self.is_watch();
        supervised
    }

    /// To be called on the task that sends the response. It replaces any earlier supervision.
    fn supervise(&mut self, mut supervised: Supervised) {
        self.end_supervision();
        supervised.task = Task::current();
        self.supervision = Some(self.overseers.supervisor.add(supervised));
    }

    fn end_supervision(&mut self) {
        if let Some(id) = self.supervision.take() {
            self.overseers.supervisor.remove(id);
        }
    }

    /// Whether it was answered with a watch, a log or a tunnel.
    fn is_open_stream(&self) -> bool {
        self.gauge.is_some()
    }

    fn guard(self, body: Body) -> Body {
        let author = match (self.is_forwarded(), self.is_watch()) {
            (false, _) => Author::Proxy(self.holdings.encoding),
            (true, true) => Author::ServersWatch,
            (true, false) => Author::Server,
        };
        Guarded::new(body, self.gate(self.is_open_stream()), author, self).boxed_unsync()
    }

    fn gate(&self, is_open_stream: bool) -> Gate {
        let leases = self.holdings.leases.iter().map(|guard| &guard.lease);
        Gate {
            control: self.holdings.control.clone(),
            access: is_open_stream.then(|| self.overseers.access.clone()),
            doubted: leases.filter(|lease| lease.is_doubted()).cloned().collect(),
        }
    }

    fn audit(&self, stage: &'static str, ending: &str) {
        let Some(audit) = &self.overseers.audit else { return };
        let scope = self.holdings.scope.as_ref().map(|scope| brief::json(&**scope)).unwrap_or_default();
        let notes = [
            ("tenantmux/tenant", self.tenant.as_ref().map_or("", |tenant| &*tenant.name)),
            ("tenantmux/via", self.record.via.as_ref().map_or("", |account| account.user())),
            ("tenantmux/source", self.holdings.route.as_str()),
            ("tenantmux/forwarded-because", self.holdings.route.why_forwarded().map_or("", Why::as_str)),
            ("tenantmux/scope", &scope),
            ("tenantmux/ended", ending),
        ];
        audit.write(stage, &self.record, self.object.as_ref(), &notes);
    }
}

impl Owner for Exchange {
    fn budget(&self) -> Option<&Arc<Budget>> {
        self.tenant.as_ref().map(|tenant| &tenant.budget)
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.end_supervision();
        let ending = self.holdings.control.ending().or(self.is_open_stream().then_some(Ending::ClientGone));
        if let Some(ending) = ending.filter(|_| self.is_open_stream() && self.is_watch()) {
            self.overseers.metrics.watch_ends.count(ending.as_str());
        }
        self.audit("ResponseComplete", ending.map_or("", Ending::as_str));
    }
}
