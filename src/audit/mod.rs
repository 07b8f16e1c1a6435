//! The proxy's audit log: `audit.k8s.io/v1` Events, one JSON object a line.
//!
//! Reads served from memory never reach the cluster's own log. No token or body is ever written here.

pub mod brief;

use std::{
    borrow::Cow,
    collections::BTreeMap,
    fs::OpenOptions,
    io::{self, Write},
    net::IpAddr,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Context;
use jiff::Timestamp;
use serde::Serialize;

use self::brief::User;
use crate::{
    api::{Attributes, Identity},
    metrics::Metrics,
    spool::{Settings, Spool},
};

/// Requests never wait for the log. Past this backlog, the tenant with the most in it loses events.
const MAX_BACKLOG_BYTES: usize = 32 << 20;
/// Under load the writer is then always asleep, so requests never pay for waking it.
const WRITE_PAUSE: Duration = Duration::from_millis(200);

/// What is known of a request. It lives as long as a stream, so its texts are already [`brief::text`].
pub struct Record {
    pub id: Box<str>,
    pub received: Timestamp,
    pub uri: Box<str>,
    pub verb: &'static str,
    pub source: IpAddr,
    pub user_agent: Box<str>,
    pub caller: Option<Arc<Identity>>,
    /// The account of an `/as/` prefix, if it has impersonated somebody in turn.
    pub via: Option<Arc<Identity>>,
    pub impersonated: Option<Arc<Identity>>,
    pub code: u16,
    /// The tenant whose events these are, should some have to be dropped.
    pub account: Option<Arc<str>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Event<'a> {
    kind: &'static str,
    api_version: &'static str,
    level: &'static str,
    #[serde(rename = "auditID")]
    audit_id: &'a str,
    stage: &'static str,
    #[serde(rename = "requestURI")]
    request_uri: &'a str,
    verb: &'a str,
    user: User<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    impersonated_user: Option<User<'a>>,
    #[serde(rename = "sourceIPs")]
    source_ips: [IpAddr; 1],
    user_agent: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    object_ref: Option<BTreeMap<&'static str, Cow<'a, str>>>,
    response_status: ResponseStatus,
    request_received_timestamp: String,
    stage_timestamp: String,
    annotations: BTreeMap<&'static str, Cow<'a, str>>,
}

#[derive(Serialize)]
struct ResponseStatus {
    code: u16,
}

pub struct AuditLog {
    spool: Arc<Spool>,
    reopen: Arc<AtomicBool>,
}

impl AuditLog {
    /// `-` is standard output.
    pub fn open(path: PathBuf, metrics: &Metrics) -> anyhow::Result<Arc<Self>> {
        let mut sink = open_sink(&path).with_context(|| format!("cannot open --audit-log {}", path.display()))?;
        let reopen = Arc::new(AtomicBool::new(false));
        let must_reopen = reopen.clone();
        let write = move |lines: &[u8]| {
            if must_reopen.swap(false, Relaxed) {
                match open_sink(&path) {
                    Ok(reopened) => sink = reopened,
                    Err(error) => tracing::error!(%error, "cannot reopen the audit log, so it goes on in the old file"),
                }
            }
            let written = sink.write_all(lines).and_then(|()| sink.flush());
            written.inspect_err(|error| tracing::error!(%error, "cannot write the audit log"))
        };
        let dropped = metrics.audit_dropped.clone();
        let settings = Settings { thread: "audit", max_bytes: MAX_BACKLOG_BYTES, pause: WRITE_PAUSE, dropped };
        Ok(Arc::new(Self { spool: Spool::start(settings, write)?, reopen }))
    }

    pub fn write(
        &self,
        stage: &'static str,
        record: &Record,
        object: Option<&Attributes>,
        notes: &[(&'static str, &str)],
    ) {
        let object_ref = object.map(|Attributes { kind, subresource, namespace, name, .. }| {
            let parts = [
                ("resource", &kind.resource),
                ("apiGroup", &kind.group),
                ("apiVersion", &kind.version),
                ("subresource", subresource),
                ("namespace", namespace),
                ("name", name),
            ];
            parts
                .into_iter()
                .filter(|(_, value)| !value.is_empty())
                .map(|(key, value)| (key, brief::name(value)))
                .collect()
        });
        let notes = notes.iter().filter(|(_, value)| !value.is_empty());
        let event = Event {
            kind: "Event",
            api_version: "audit.k8s.io/v1",
            level: "Metadata",
            audit_id: &record.id,
            stage,
            request_uri: &record.uri,
            verb: record.verb,
            user: record.caller.as_deref().map(User::of).unwrap_or_default(),
            impersonated_user: record.impersonated.as_deref().map(User::of),
            source_ips: [record.source],
            user_agent: &record.user_agent,
            object_ref,
            response_status: ResponseStatus { code: record.code },
            request_received_timestamp: format!("{:.6}", record.received),
            stage_timestamp: format!("{:.6}", Timestamp::now()),
            annotations: notes.map(|(key, value)| (*key, brief::text(value))).collect(),
        };
        let mut line = Vec::with_capacity(1024);
        // Neither a `Vec` nor any of these fields can fail.
        let _ = serde_json::to_writer(&mut line, &event);
        line.push(b'\n');
        self.spool.push(record.account.as_ref(), &line);
    }

    /// For log rotation: goes on in a new file of the same name.
    pub fn reopen(&self) {
        self.reopen.store(true, Relaxed);
    }

    /// Waits, for a bounded time, until everything has been written.
    pub fn flush(&self) {
        self.spool.flush();
    }
}

fn open_sink(path: &Path) -> io::Result<Box<dyn Write + Send>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdout()));
    }
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    Ok(Box::new(options.create(true).append(true).open(path)?))
}
