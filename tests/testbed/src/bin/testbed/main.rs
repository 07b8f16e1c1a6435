//! The testbed as a program: a control plane for tests in other languages, and the demo.

mod demo;
mod serve;

use std::path::PathBuf;

use clap::Parser;

#[derive(Parser)]
#[command(about = "A real Kubernetes control plane on loopback")]
enum Command {
    /// Start a control plane, describe it in one line of JSON, and obey commands on standard input until it closes
    ///
    /// The commands are kill-apiserver, start-apiserver, freeze-etcd and thaw-etcd, one per line, and with
    /// --balanced also roll-apiservers, which stops and starts each server in turn.
    /// Each is answered with `ok` or `error: ...`.
    Serve(serve::Options),
    /// Run a control plane, the proxy and a few busy tenants until Ctrl-C
    Demo {
        /// The tenantmux binary
        #[arg(long, value_name = "FILE")]
        proxy: PathBuf,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Serve(options) => serve::run(options).await,
        Command::Demo { proxy } => demo::run(&proxy).await,
    }
}
