//! The subcommands and their output.

mod check;
mod client;
mod discovery;
mod doctor;
mod explain;
mod kubeconfig;
mod serve;

use std::{io::Write, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};

use crate::logging;

const EXAMPLES: &str = "\
Examples:
  tenantmux serve --kubeconfig proxy.kubeconfig --tls-cert tls.crt --tls-key tls.key
  tenantmux kubeconfig --server https://proxy.example:8443 --ca ca.crt --namespace team-a --service-account ci
  tenantmux explain pods --kubeconfig team-a.kubeconfig
  tenantmux check --config config.yaml
  tenantmux doctor";

/// A multi-tenant access proxy for Kubernetes: many tenants on one upstream watch, filtered by RBAC
#[derive(Parser)]
#[command(name = "tenantmux", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(Box<serve::Args>),
    Kubeconfig(Box<kubeconfig::Args>),
    Explain(explain::Args),
    Check(check::Args),
    Doctor(doctor::Args),
    /// Print a script that completes tenantmux's commands in a shell
    #[command(after_help = "Example:\n  source <(tenantmux completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
}

/// Runs the `tenantmux` command with the process's arguments.
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let failure = if matches!(command, Command::Doctor(_)) { doctor::CANNOT_CHECK.into() } else { ExitCode::FAILURE };
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(run(command));
        runtime.shutdown_background();
        outcome
    });
    if let Err(error) = &outcome {
        logging::write(format!("error: {error:#}\n").as_bytes());
    }
    logging::flush();
    outcome.unwrap_or(failure)
}

async fn run(command: Command) -> anyhow::Result<ExitCode> {
    let outcome = match command {
        Command::Doctor(args) => return Box::pin(doctor::run(args)).await,
        Command::Serve(args) => Box::pin(serve::run(*args)).await,
        Command::Kubeconfig(args) => Box::pin(kubeconfig::run(*args)).await,
        Command::Explain(args) => Box::pin(explain::run(args)).await,
        Command::Check(args) => check::run(&args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tenantmux", &mut script);
            print(&script)
        }
    };
    outcome.map(|()| ExitCode::SUCCESS)
}

/// Anybody may name an object, so what would move a terminal's cursor or reorder its text is escaped.
fn printable(text: &str) -> String {
    let shown =
        |letter: char| if letter.is_ascii_graphic() { letter.into() } else { letter.escape_debug().to_string() };
    text.chars().map(shown).collect()
}

/// A reader such as `head` that has seen enough is no error.
fn print(output: impl AsRef<[u8]>) -> anyhow::Result<()> {
    match std::io::stdout().write_all(output.as_ref()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}
