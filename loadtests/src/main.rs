//! Runs the same load against kube-apiserver and through tenantmux, and reports what each cost.
//! `docs/benchmarks.md` has the method.

#![expect(clippy::cast_precision_loss, reason = "counts become f64 figures, and stay far below 2^52")]

mod lab;
mod ledger;
mod objects;
mod options;
mod pacing;
mod progress;
mod report;
mod runs;
mod scenarios;
mod side;
mod site;
mod tenants;
mod usage;
mod watchers;
mod yardsticks;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::lab::Lab;
use crate::options::{Options, Scale};
use crate::progress::say;
use crate::report::{Outcome, Report};
use crate::scenarios::Scenario;
use crate::site::Site;

/// For each run of a scenario, set-up included. Far more than any needs.
const TIME_LIMIT: Duration = Duration::from_secs(600);

/// The proxy's, so that the bare server is measured with the same.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> ExitCode {
    let options = Options::parse();
    let outcome = match &options.bare_server {
        Some(orders) => yardsticks::bare_server::serve(orders).await,
        None => run_all(options).await,
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run_all(options: Options) -> Result<()> {
    if options.list {
        for scenario in scenarios::ALL {
            println!("{:24}{}", scenario.name, scenario.about);
        }
        return Ok(());
    }
    let selected = scenarios::select(&options)?;
    std::fs::create_dir_all(&options.out).with_context(|| format!("cannot create {}", options.out.display()))?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut report = Report::new(&options);
    let mut site = None;

    for (index, scenario) in selected.iter().enumerate() {
        say(format_args!("{} ({} of {}): {}", scenario.name, index + 1, selected.len(), scenario.about));
        // What one scenario leaves in the API server would weigh on the next. Tiny runs measure nothing, and share.
        site.take_if(|_| options.scale == Scale::Full);
        if site.is_none() {
            tokio::select! {
                opened = Site::open(&options, scenario.api_server_flags) => site = Some(opened?),
                _ = interrupt.recv() => {}
            }
        }
        let Some(current) = &site else { break };
        report.api_server = current.version().await?;
        let (outcome, interrupted) = run(scenario, Lab::new(current, &options), &mut interrupt).await;
        report.scenarios.push(outcome);
        report.write(&options.out)?;
        if interrupted {
            break;
        }
    }

    if options.scale == Scale::Full {
        println!("\n{}", report.markdown());
    }
    say(format_args!("results are in {}", options.out.display()));
    let failed: Vec<_> = report.scenarios.iter().filter(|outcome| outcome.failure.is_some()).map(|o| o.name).collect();
    ensure!(failed.is_empty(), "these scenarios failed: {}", failed.join(", "));
    ensure!(report.scenarios.len() == selected.len(), "interrupted");
    Ok(())
}

/// Runs one scenario and cleans up after it. Also says whether Ctrl-C cut it short.
async fn run(scenario: &Scenario, lab: Lab<'_>, interrupt: &mut Signal) -> (Outcome, bool) {
    let limit = TIME_LIMIT * lab.options.runs();
    let (result, interrupted) = tokio::select! {
        result = tokio::time::timeout(limit, (scenario.run)(&lab)) => {
            (result.with_context(|| format!("it took more than {limit:?}")).flatten(), false)
        }
        _ = interrupt.recv() => (Err(anyhow!("interrupted")), true),
    };
    let cleaned = lab.clean_up().await;
    let failures: Vec<_> = [result, cleaned].into_iter().filter_map(Result::err).map(|e| format!("{e:#}")).collect();
    let failure = (!failures.is_empty()).then(|| failures.join("; "));
    if let Some(failure) = &failure {
        say(format_args!("{} FAILED: {failure}", scenario.name));
    }
    (lab.into_outcome(scenario.name, failure), interrupted)
}
