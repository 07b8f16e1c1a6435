//! Child processes and temporary folders that never outlive this process.
//!
//! `Drop` covers the ordinary case. For statics, aborts and SIGKILL there is a janitor: a shell that reads
//! process IDs from a pipe, and cleans up when the kernel closes our end of it.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tempfile::TempDir;

use crate::eventually_within;

const JANITOR_SCRIPT: &str = r#"
trap '' INT TERM HUP
alive=
while read -r change pid; do
  case $change in
    started) alive="$alive $pid" ;;
    ended) rest=; for each in $alive; do [ "$each" = "$pid" ] || rest="$rest $each"; done; alive=$rest ;;
  esac
done
[ -z "$alive" ] || kill -s KILL $alive
rm -rf "$1" || { sleep 1; rm -rf "$1"; }
"#;

/// Start-up is CPU-bound, and several control planes may be starting on a small machine.
const START_LIMIT: Duration = Duration::from_secs(180);

struct Janitor {
    root: PathBuf,
    pipe: ChildStdin,
}

impl Janitor {
    fn get() -> Result<&'static Self> {
        static JANITOR: LazyLock<Result<Janitor>> = LazyLock::new(Janitor::start);
        JANITOR.as_ref().map_err(|error| anyhow!("cannot start the testbed's janitor: {error:#}"))
    }

    fn start() -> Result<Self> {
        let root = TempDir::with_prefix("testbed-")?.keep();
        let mut shell = Command::new("sh");
        shell.args(["-c", JANITOR_SCRIPT, "testbed-janitor"]).arg(&root);
        // In a group of its own, it survives a signal to ours.
        shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { root, pipe: shell.spawn()?.stdin.context("no pipe")? })
    }

    fn tell(&self, change: &str, pid: u32) -> Result<()> {
        // One short write is atomic, so threads need no lock.
        Ok((&self.pipe).write_all(format!("{change} {pid}\n").as_bytes())?)
    }
}

/// A new temporary folder, removed on drop or when this process ends.
pub fn scratch_dir(name: &str) -> Result<TempDir> {
    Ok(TempDir::with_prefix_in(format!("{name}-"), &Janitor::get()?.root)?)
}

#[derive(Clone, Copy, Debug)]
pub enum Signal {
    Hup,
    Int,
    Term,
    Kill,
    Stop,
    Cont,
}

/// A running program, killed on drop.
#[derive(Debug)]
pub struct Process {
    child: Mutex<Child>,
    pid: u32,
    name: String,
    log: PathBuf,
}

impl Process {
    /// Starts `command` with its output appended to `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Result<Self> {
        let file = File::options().create(true).append(true).open(log)?;
        Self::start(command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file), log)
    }

    /// Starts `command` with the streams that it was given. Failures quote `log`.
    pub(crate) fn start(command: &mut Command, log: &Path) -> Result<Self> {
        let janitor = Janitor::get()?;
        let name = command.get_program().display().to_string();
        // Ctrl-C is for the owner, which decides how its children end.
        let child = command.process_group(0).spawn().with_context(|| format!("cannot start {name}"))?;
        let process = Self { pid: child.id(), child: Mutex::new(child), name, log: log.to_owned() };
        janitor.tell("started", process.pid)?;
        Ok(process)
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// How it ended, or `None` while it runs.
    pub fn exit_status(&self) -> Result<Option<ExitStatus>> {
        let status = self.child.lock().expect("not poisoned").try_wait()?;
        if status.is_some() {
            Janitor::get()?.tell("ended", self.pid)?;
        }
        Ok(status)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        if let Some(status) = self.exit_status()? {
            bail!("{} has ended ({status}):\n{}", self.name, self.log_tail());
        }
        let script = format!("kill -s {} {}", format!("{signal:?}").to_uppercase(), self.pid);
        ensure!(Command::new("sh").args(["-c", &script]).status()?.success(), "`{script}` failed");
        Ok(())
    }

    /// Waits for it to end.
    pub async fn wait(&self, limit: Duration) -> Result<ExitStatus> {
        let what = format!("{} to end", self.name);
        eventually_within(limit, &what, || async { self.exit_status()?.context("it still runs") }).await
    }

    /// Waits until `probe` succeeds. Fails at once, with the end of the log, if the program ends first.
    pub async fn wait_ready<F: Future<Output = Result<()>>>(&self, probe: impl Fn() -> F) -> Result<()> {
        let outcome = eventually_within(START_LIMIT, "readiness", || async {
            match self.exit_status()? {
                Some(status) => Ok(Err(anyhow!("it ended with {status}"))),
                None => probe().await.map(Ok),
            }
        });
        let outcome = outcome.await.flatten();
        outcome.with_context(|| format!("{} did not start. Its log ends:\n{}", self.name, self.log_tail()))
    }

    pub fn log_tail(&self) -> String {
        let log = fs::read(&self.log).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(30)..].join("\n")
    }

    /// Sends SIGKILL, unless it has ended, and waits until it is gone.
    pub fn kill(&self) {
        if let Ok(mut child) = self.child.lock() {
            let _ = child.kill();
            let _ = child.wait();
        }
        let _ = Janitor::get().and_then(|janitor| janitor.tell("ended", self.pid));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Replaces a file in one step, so that a program that follows it never reads half.
pub(crate) fn write_file(path: &Path, contents: &str) -> Result<()> {
    let draft = path.with_added_extension("new");
    fs::write(&draft, contents)
        .and_then(|()| fs::rename(&draft, path))
        .with_context(|| format!("cannot write {}", path.display()))
}
