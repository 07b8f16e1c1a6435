//! The results, as JSON, Markdown and SVG.

mod figure;
mod outcome;
mod plot;

use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
pub use figure::{Figure, Row, Target, percentile};
pub use outcome::Outcome;
use serde::Serialize;

use self::figure::Number;
use crate::options::{Options, Scale};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    scale: Scale,
    runs: u32,
    /// Where the load came from, and on loopback where everything ran.
    machine: String,
    pub api_server: String,
    pub scenarios: Vec<Outcome>,
}

impl Report {
    pub fn new(options: &Options) -> Self {
        let (scale, runs) = (options.scale, options.runs());
        Self { scale, runs, machine: machine(), api_server: String::new(), scenarios: Vec::new() }
    }

    pub fn write(&self, dir: &Path) -> Result<()> {
        let write = |name: &str, contents: String| {
            fs::write(dir.join(name), contents).with_context(|| format!("cannot write {name} in {}", dir.display()))
        };
        write("results.json", serde_json::to_string_pretty(self)? + "\n")?;
        write("results.md", self.markdown())?;
        for outcome in self.scenarios.iter().filter(|outcome| !outcome.rows.is_empty()) {
            write(&format!("{}.svg", outcome.name), plot::render(outcome))?;
        }
        Ok(())
    }

    pub fn markdown(&self) -> String {
        let Self { runs, machine, api_server, .. } = self;
        let runs = if *runs == 1 { "One run".to_owned() } else { format!("Medians of {runs} runs") };
        let mut text = format!("{runs} against kube-apiserver {api_server}, on {machine}.\n");
        if self.scale == Scale::Tiny {
            text += "This was a tiny run, which checks correctness only: its figures mean nothing.\n";
        }
        for Outcome { name, setting, yardstick, rows, failure } in &self.scenarios {
            let _ = write!(text, "\n### {name}\n\n{setting}\n\n");
            if let Some(failure) = failure {
                let _ = write!(text, "**Failed:**\n\n    {}\n\n", failure.replace('\n', "\n    "));
            }
            let (heading, rule) = yardstick.map(|name| (format!(" Yardstick: {name} |"), "--:|")).unwrap_or_default();
            let _ = writeln!(
                text,
                "| Figure | Direct | Proxy |{heading} API server behind it | Sum | Against direct | Target |"
            );
            let _ = writeln!(text, "|---|--:|--:|{rule}--:|--:|--:|---|");
            for row in rows {
                let Figure { name, unit, .. } = &row.figure;
                let [direct, proxy, behind, sum] =
                    [&row.direct, &row.proxy, &row.api_server_behind_proxy, &row.sum].map(|runs| Number(runs.median()));
                let (comparison, verdict) = (row.comparison(), row.verdict());
                let other = yardstick.map(|_| format!(" {} |", Number(row.yardstick.median()))).unwrap_or_default();
                let _ = writeln!(
                    text,
                    "| {name} ({unit}) | {direct} | {proxy} |{other} {behind} | {sum} | {comparison} | {verdict} |"
                );
            }
        }
        text
    }
}

fn machine() -> String {
    let field = |file: &str, key: &str| {
        let text = fs::read_to_string(file).ok()?;
        Some(text.lines().find(|line| line.starts_with(key))?.split_once(':')?.1.trim().to_owned())
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let model = field("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.to_owned());
    let kib = field("/proc/meminfo", "MemTotal").and_then(|total| total.trim_end_matches(" kB").parse::<f64>().ok());
    let memory = kib.map(|kib| format!(" with {:.0} GiB", kib / 1024.0 / 1024.0)).unwrap_or_default();
    format!("{cores} cores of {model}{memory}")
}
