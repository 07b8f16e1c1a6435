//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, ValueEnum};
use serde::Serialize;

#[derive(Parser)]
#[command(about = "Runs the same load against kube-apiserver and through tenantmux, and reports what each cost")]
pub struct Options {
    /// Scenarios to run [default: all]
    #[arg(value_name = "SCENARIO")]
    pub scenarios: Vec<String>,
    /// Print the scenarios and exit
    #[arg(long)]
    pub list: bool,
    /// The tenantmux binary to run in front of a control plane on loopback
    #[arg(long, value_name = "FILE", required_unless_present_any = ["list", "server", "bare_server"], conflicts_with = "server")]
    pub proxy_bin: Option<PathBuf>,
    /// Runs of each scenario; figures are their medians [default: 3, or 1 when tiny]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=100))]
    runs: Option<u32>,
    #[arg(long, value_enum, default_value_t = Scale::Full)]
    pub scale: Scale,
    /// Measure one side only
    #[arg(long, value_enum)]
    pub only: Option<Route>,
    /// Of the `neighbours` scenario, run only this row; may be repeated [default: all]
    #[arg(long = "row", value_name = "NAME")]
    pub rows: Vec<String>,
    /// The folder for results.json, results.md and the plots
    #[arg(long, value_name = "DIR", default_value = "target/bench")]
    pub out: PathBuf,
    /// How the tool starts itself as the bare server
    #[arg(long, hide = true)]
    pub bare_server: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Your own cluster (this puts real load on it)")]
    pub cluster: Option<ClusterOptions>,
}

#[derive(Args)]
#[group(requires_all = ["server", "server_ca", "token_file", "proxy", "proxy_ca"])]
pub struct ClusterOptions {
    /// The API server, as `https://HOST[:PORT]`
    #[arg(long, value_name = "URL", required = false)]
    pub server: String,
    /// The API server's certificate authority
    #[arg(long, value_name = "FILE", required = false)]
    pub server_ca: PathBuf,
    /// A cluster admin's bearer token, for creating and deleting the tenants
    #[arg(long, value_name = "FILE", required = false)]
    pub token_file: PathBuf,
    /// A running proxy in front of that server, as `https://HOST[:PORT]`
    #[arg(long, value_name = "URL", required = false)]
    pub proxy: String,
    /// The proxy's certificate authority
    #[arg(long, value_name = "FILE", required = false)]
    pub proxy_ca: PathBuf,
    /// The proxy's process, if it runs on this machine; without it, its CPU and memory are left out
    #[arg(long, value_name = "PID")]
    pub proxy_pid: Option<u32>,
}

impl Options {
    pub fn runs(&self) -> u32 {
        self.runs.unwrap_or(if self.scale == Scale::Full { 3 } else { 1 })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Scale {
    /// The sizes that the targets are set for
    Full,
    /// A quick check that every scenario works and loses no event; its figures mean nothing
    Tiny,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Route {
    /// Tenants talk to the API server
    Direct,
    /// Tenants talk to the proxy
    Proxy,
    /// Tenants talk to another program, which stands where the proxy would
    #[value(skip)]
    Yardstick,
}
