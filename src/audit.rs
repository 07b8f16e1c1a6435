//! The proxy's audit log: `audit.k8s.io/v1` Events, one JSON object a line.
//!
//! Reads served from memory never reach the cluster's own log. No token or body is ever written here.

use std::{
    collections::BTreeMap,
    fs::OpenOptions,
    io::{self, Write},
    net::IpAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use jiff::Timestamp;
use parking_lot::{Condvar, Mutex};
use serde::Serialize;

use crate::{
    api::{Attributes, Identity},
    metrics::Metrics,
};

/// Requests never wait for the log. Past this backlog, events are dropped and counted.
const MAX_BACKLOG_BYTES: usize = 32 << 20;
/// Under load the writer is then always asleep, so requests never pay for waking it.
const WRITE_PAUSE: Duration = Duration::from_millis(200);

/// What is known of a request.
pub struct Record {
    pub id: Box<str>,
    pub received: Timestamp,
    pub uri: Box<str>,
    pub verb: &'static str,
    pub source: IpAddr,
    pub user_agent: Box<str>,
    pub caller: Option<Arc<Identity>>,
    pub impersonated: Option<Arc<Identity>>,
    pub code: u16,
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
    impersonated_user: Option<&'a Identity>,
    #[serde(rename = "sourceIPs")]
    source_ips: [IpAddr; 1],
    user_agent: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    object_ref: Option<BTreeMap<&'static str, &'a str>>,
    response_status: ResponseStatus,
    request_received_timestamp: String,
    stage_timestamp: String,
    annotations: BTreeMap<&'static str, &'a str>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum User<'a> {
    Known(&'a Identity),
    Unknown {},
}

#[derive(Serialize)]
struct ResponseStatus {
    code: u16,
}

#[derive(Default)]
struct Backlog {
    lines: Vec<u8>,
    reopen: bool,
    writing: bool,
}

pub struct AuditLog {
    backlog: Mutex<Backlog>,
    changed: Condvar,
    metrics: Arc<Metrics>,
}

impl AuditLog {
    /// `-` is standard output.
    pub fn open(path: PathBuf, metrics: Arc<Metrics>) -> anyhow::Result<Arc<Self>> {
        let sink = open_sink(&path).with_context(|| format!("cannot open --audit-log {}", path.display()))?;
        let log = Arc::new(Self { backlog: Mutex::default(), changed: Condvar::new(), metrics });
        let writer = log.clone();
        std::thread::Builder::new().name("audit".into()).spawn(move || writer.write_forever(&path, sink))?;
        Ok(log)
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
            parts.into_iter().filter(|(_, value)| !value.is_empty()).map(|(key, value)| (key, value.as_str())).collect()
        });
        let event = Event {
            kind: "Event",
            api_version: "audit.k8s.io/v1",
            level: "Metadata",
            audit_id: &record.id,
            stage,
            request_uri: &record.uri,
            verb: record.verb,
            user: record.caller.as_deref().map_or(User::Unknown {}, User::Known),
            impersonated_user: record.impersonated.as_deref(),
            source_ips: [record.source],
            user_agent: &record.user_agent,
            object_ref,
            response_status: ResponseStatus { code: record.code },
            request_received_timestamp: format!("{:.6}", record.received),
            stage_timestamp: format!("{:.6}", Timestamp::now()),
            annotations: notes.iter().copied().filter(|(_, value)| !value.is_empty()).collect(),
        };
        let mut line = Vec::with_capacity(1024);
        let encoded = serde_json::to_writer(&mut line, &event);
        line.push(b'\n');
        let mut backlog = self.backlog.lock();
        if encoded.is_err() || backlog.lines.len() > MAX_BACKLOG_BYTES {
            self.metrics.audit_dropped.inc();
            return;
        }
        backlog.lines.extend_from_slice(&line);
        self.changed.notify_all();
    }

    /// For log rotation: goes on in a new file of the same name.
    pub fn reopen(&self) {
        self.backlog.lock().reopen = true;
    }

    /// Waits, for a bounded time, until everything has been written.
    pub fn flush(&self) {
        let unwritten = |backlog: &mut Backlog| backlog.writing || !backlog.lines.is_empty();
        self.changed.wait_while_for(&mut self.backlog.lock(), unwritten, Duration::from_secs(2));
    }

    fn write_forever(&self, path: &Path, mut sink: Box<dyn Write + Send>) {
        loop {
            let mut backlog = self.backlog.lock();
            self.changed.wait_while(&mut backlog, |backlog| backlog.lines.is_empty());
            let Backlog { lines, reopen, .. } =
                std::mem::replace(&mut *backlog, Backlog { writing: true, ..Backlog::default() });
            drop(backlog);
            if reopen {
                match open_sink(path) {
                    Ok(reopened) => sink = reopened,
                    Err(error) => tracing::error!(%error, "cannot reopen the audit log, so it goes on in the old file"),
                }
            }
            if let Err(error) = sink.write_all(&lines).and_then(|()| sink.flush()) {
                tracing::error!(%error, "cannot write the audit log");
                self.metrics.audit_dropped.inc_by(memchr::memchr_iter(b'\n', &lines).count() as u64);
            }
            drop(lines);
            self.backlog.lock().writing = false;
            self.changed.notify_all();
            std::thread::sleep(WRITE_PAUSE);
        }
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
