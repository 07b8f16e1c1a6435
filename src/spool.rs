//! Lines on their way to a sink that may be slow or blocked. Whoever adds one never waits.
//!
//! Each line is charged to an account. When the backlog is full, the account with the most in it loses its oldest.

use std::{io, sync::Arc, time::Duration};

use parking_lot::{Condvar, Mutex};
use prometheus_client::metrics::counter::Counter;

use crate::accounts::Accounts;

/// A batch that has been taken can no longer give way, and a blocked sink keeps it.
const BATCH_BYTES: usize = 256 << 10;
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);

pub struct Settings {
    pub thread: &'static str,
    pub max_bytes: usize,
    /// The writer's rest once it has caught up. Nobody pays for waking it meanwhile.
    pub pause: Duration,
    pub dropped: Counter,
}

pub struct Spool {
    settings: Settings,
    backlog: Mutex<Backlog>,
    changed: Condvar,
}

#[derive(Default)]
struct Backlog {
    /// By account, which is `None` for lines that are nobody's, and then by number.
    lines: Accounts<Option<Arc<str>>, u64, Box<[u8]>>,
    last_number: u64,
    writing: bool,
}

impl Backlog {
    /// Light accounts go first, so that a slow sink delays only the heavy ones.
    fn take_batch(&mut self) -> Vec<(u64, Box<[u8]>)> {
        let rest = self.lines.total().saturating_sub(BATCH_BYTES);
        std::iter::from_fn(|| if self.lines.total() > rest { self.lines.pop_lightest() } else { None }).collect()
    }
}

impl Spool {
    /// `write` gets whole lines, on a thread of its own.
    pub fn start(
        settings: Settings,
        write: impl FnMut(&[u8]) -> io::Result<()> + Send + 'static,
    ) -> io::Result<Arc<Self>> {
        let thread = std::thread::Builder::new().name(settings.thread.into());
        let spool = Arc::new(Self { settings, backlog: Mutex::default(), changed: Condvar::new() });
        let writer = spool.clone();
        thread.spawn(move || writer.write_forever(write))?;
        Ok(spool)
    }

    pub fn push(&self, account: Option<&Arc<str>>, line: &[u8]) {
        let (line, weight) = (line.into(), line.len().max(1));
        let mut backlog = self.backlog.lock();
        backlog.last_number += 1;
        let number = backlog.last_number;
        backlog.lines.insert(&account.cloned(), number, line, weight);
        while backlog.lines.total() > self.settings.max_bytes {
            backlog.lines.pop_heaviest();
            self.settings.dropped.inc();
        }
        self.changed.notify_all();
    }

    /// Waits, for a bounded time, until everything has been written.
    pub fn flush(&self) {
        let unwritten = |backlog: &mut Backlog| backlog.writing || backlog.lines.total() > 0;
        self.changed.wait_while_for(&mut self.backlog.lock(), unwritten, FLUSH_PATIENCE);
    }

    fn write_forever(&self, mut write: impl FnMut(&[u8]) -> io::Result<()>) {
        loop {
            let mut backlog = self.backlog.lock();
            self.changed.wait_while(&mut backlog, |backlog| backlog.lines.total() == 0);
            let mut batch = backlog.take_batch();
            let caught_up = backlog.lines.total() == 0;
            backlog.writing = true;
            drop(backlog);

            batch.sort_unstable_by_key(|(number, _)| *number);
            let lines: Vec<_> = batch.into_iter().map(|(_, line)| line).collect();
            if write(&lines.concat()).is_err() {
                self.settings.dropped.inc_by(lines.len() as u64);
            }
            self.backlog.lock().writing = false;
            self.changed.notify_all();
            if caught_up {
                std::thread::sleep(self.settings.pause);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_blocked_sink_costs_only_the_heaviest_account_its_oldest_lines() {
        let (dropped, (sink, written), (resume, resumed)) =
            (Counter::default(), mpsc::channel(), mpsc::channel::<()>());
        let settings = Settings { thread: "test", max_bytes: 15, pause: Duration::ZERO, dropped: dropped.clone() };
        let write = move |lines: &[u8]| {
            sink.send(String::from_utf8_lossy(lines).into_owned()).unwrap();
            let _ = resumed.recv();
            Ok(())
        };
        let spool = Spool::start(settings, write).unwrap();
        spool.push(None, b"first ");
        assert_eq!(written.recv().unwrap(), "first ");

        for line in ["a1 ", "b1 ", "a2 ", "a3 ", "a4 ", "a5 ", "b2 ", "a6 "] {
            spool.push(Some(&line[..1].into()), line.as_bytes());
        }
        drop(resume);
        assert_eq!(written.recv().unwrap(), "b1 a4 a5 b2 a6 ");
        assert_eq!(dropped.get(), 3);
    }
}
