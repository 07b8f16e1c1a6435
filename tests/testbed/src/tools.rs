//! Finding the Kubernetes programs, and running kubectl and helm.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::{PATIENCE, Process, repository, scratch_dir};

/// Which releases to run; see `scripts/install-control-plane`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Variant {
    #[default]
    Current,
    /// kube-apiserver 1.30 and etcd 3.4.16.
    Old,
}

impl Variant {
    /// The folder with this variant's programs, which are installed first if need be.
    pub async fn bin_dir(self) -> Result<PathBuf> {
        let mut script = Command::new(repository().join("scripts/install-control-plane"));
        script.arg(if self == Self::Old { "old" } else { "current" }).stderr(Stdio::inherit());
        let output = tokio::task::spawn_blocking(move || script.output()).await?;
        let output = output.context("cannot run scripts/install-control-plane")?;
        ensure!(output.status.success(), "scripts/install-control-plane failed; its message is above");
        Ok(String::from_utf8(output.stdout)?.trim_end().into())
    }
}

/// A run of a program such as kubectl or helm, with a home folder of its own, so that it shares no cache and reads no user's settings.
#[must_use]
pub struct Tool {
    command: Command,
    input: String,
}

impl Tool {
    pub fn new(program: &Path, kubeconfig: &Path) -> Self {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default()).env("KUBECONFIG", kubeconfig);
        Self { command, input: String::new() }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn stdin(self, input: &str) -> Self {
        Self { input: input.to_owned(), ..self }
    }

    /// Starts it, for commands such as `get -w` that keep running.
    pub fn spawn(mut self) -> Result<RunningTool> {
        let home = scratch_dir("home")?;
        let file = |name| home.path().join(name);
        fs::write(file("stdin"), self.input)?;
        self.command.env("HOME", home.path()).stdin(File::open(file("stdin"))?);
        self.command.stdout(File::create(file("stdout"))?).stderr(File::create(file("stderr"))?);
        Ok(RunningTool { process: Process::start(&mut self.command, &file("stderr"))?, home })
    }

    /// Runs it to its end, whatever its exit status.
    pub async fn output(self) -> Result<Output> {
        self.spawn()?.finish().await
    }

    /// Runs it to its end and returns what it printed. Fails unless it succeeds.
    pub async fn run(self) -> Result<String> {
        let arguments = format!("{:?}", self.command.get_args().collect::<Vec<_>>());
        let Output { status, stdout, stderr } = self.output().await?;
        ensure!(status.success(), "{arguments} ended with {status}:\n{stdout}{stderr}");
        Ok(stdout)
    }
}

/// Killed on drop.
pub struct RunningTool {
    pub process: Process,
    home: TempDir,
}

impl RunningTool {
    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    pub fn stderr(&self) -> String {
        self.read("stderr")
    }

    pub async fn finish(self) -> Result<Output> {
        let status = self.process.wait(2 * PATIENCE).await.with_context(|| self.stderr())?;
        Ok(Output { status, stdout: self.stdout(), stderr: self.stderr() })
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.home.path().join(name)).unwrap_or_default()).into_owned()
    }
}

#[derive(Clone, Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}
