//! The way to standard error. Once it has started, a reader that has stopped costs lines and blocks no thread.

use std::{
    io::{self, Write},
    sync::{Arc, LazyLock, OnceLock},
    time::Duration,
};

use prometheus_client::metrics::counter::Counter;

use crate::spool::{Settings, Spool};

const MAX_BACKLOG_BYTES: usize = 1 << 20;

static SPOOL: OnceLock<Arc<Spool>> = OnceLock::new();
/// Not made with the other metrics, since the log starts before them.
pub static DROPPED: LazyLock<Counter> = LazyLock::new(Counter::default);

pub fn start() -> io::Result<()> {
    let settings =
        Settings { thread: "log", max_bytes: MAX_BACKLOG_BYTES, pause: Duration::ZERO, dropped: DROPPED.clone() };
    let _ = SPOOL.set(Spool::start(settings, |lines| io::stderr().write_all(lines))?);
    // The default hook writes to standard error itself.
    std::panic::set_hook(Box::new(|panic| {
        let (thread, backtrace) = (std::thread::current(), std::backtrace::Backtrace::capture());
        let is_captured = backtrace.status() == std::backtrace::BacktraceStatus::Captured;
        let backtrace = if is_captured { backtrace.to_string() } else { String::new() };
        write(format!("thread {:?} {panic}\n{backtrace}", thread.name().unwrap_or_default()).as_bytes());
        // Its panic ends the process.
        if thread.name() == Some("main") {
            flush();
        }
    }));
    Ok(())
}

pub fn write(line: &[u8]) {
    match SPOOL.get() {
        Some(spool) => spool.push(None, line),
        None => drop(io::stderr().write_all(line)),
    }
}

/// To be called before the process exits. It waits for a bounded time.
pub fn flush() {
    SPOOL.get().inspect(|spool| spool.flush());
}

/// For `tracing`, which writes each line in one call.
pub struct Writer;

impl Write for Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        write(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
