//! `tenantmux doctor`: compares the cluster, the proxy's rights and its config. It only reads, and asks for reviews.

mod anchor;
mod argocd;
mod callers;
mod cluster;
mod command;
mod entries;
mod finding;
mod install;
mod projects;
mod report;
mod rights;
mod shares;
mod survey;
mod tokens;
mod views;

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::Context;
use clap::ValueEnum;
use http::StatusCode;
use serde::Serialize;

use self::{cluster::Cluster, finding::Finding, install::Install, report::Report, survey::Survey};
use super::client::{self, Refusal};

const HAS_PROBLEMS: u8 = 1;
pub const CANNOT_CHECK: u8 = 2;

const EXAMPLES: &str = "\
Needs an administrator's kubeconfig for the API server itself, and changes nothing. Exits with 1 if it finds a problem, \
and with 2 if it cannot check.

Examples:
  tenantmux doctor
  tenantmux doctor --config next.yaml --output json
  tenantmux doctor --config config.yaml --proxy-user system:serviceaccount:tenantmux:tenantmux";

/// Compare the cluster, the proxy's rights and its config, and print each problem with its cure
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// An administrator's kubeconfig [default: $KUBECONFIG, ~/.kube/config or in-cluster]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// A context other than the current one
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    #[command(flatten)]
    install: install::Hints,
    /// Report stored tokens that expire this soon [default: in the last fifth of their life, at most 7d]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    expiring_within: Option<Duration>,
    /// Checks to leave out, with commas between them
    #[arg(long, value_enum, value_name = "CHECK", value_delimiter = ',')]
    skip: Vec<Check>,
    /// The form of the report
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value = "text")]
    output: Output,
}

#[derive(Clone, Copy, ValueEnum)]
enum Output {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Check {
    MissingRights,
    OtherAuthorizer,
    StoredTokens,
    UnmatchedEntries,
    OutsideNamespaces,
    UnreadableTypes,
    ListWithoutWatch,
    UnusableViews,
    LargeRbac,
    ArgocdProjects,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let report = examine(&args).await.map_err(with_advice).context("cannot check")?;
    super::print(match args.output {
        Output::Text => report.text()?,
        Output::Json => format!("{}\n", serde_json::to_string_pretty(&report)?),
    })?;
    Ok(if report.has_problems() { HAS_PROBLEMS.into() } else { ExitCode::SUCCESS })
}

fn with_advice(error: anyhow::Error) -> anyhow::Error {
    if error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.code == StatusCode::FORBIDDEN) {
        return error.context("doctor needs an administrator's kubeconfig");
    }
    error
}

async fn examine(args: &Args) -> anyhow::Result<Report> {
    let checks: Vec<_> = Check::value_variants().iter().copied().filter(|check| !args.skip.contains(check)).collect();
    let cluster = Cluster::connect(client::profile(args.kubeconfig.clone(), args.context.as_deref())?)?;
    let install = Install::find(&cluster, &args.install).await?;
    let reads_secrets = checks.contains(&Check::StoredTokens) || checks.contains(&Check::ArgocdProjects);
    let survey = Box::pin(Survey::take(cluster, install, reads_secrets)).await?;

    let mut report = Report::new(&survey, args);
    for check in checks {
        let findings = match check {
            Check::MissingRights => rights::missing(&survey).await?,
            Check::OtherAuthorizer => Vec::from_iter(other_authorizer(&survey)),
            Check::StoredTokens => tokens::failing(&survey, args.expiring_within).await?,
            Check::UnmatchedEntries => entries::unmatched(&survey),
            Check::OutsideNamespaces => shares::outside_namespaces(&survey),
            Check::UnreadableTypes => shares::unreadable_types(&survey).await?,
            Check::ListWithoutWatch => shares::list_without_watch(&survey),
            Check::UnusableViews => views::unusable(&survey).await?,
            Check::LargeRbac => large_rbac(&survey),
            Check::ArgocdProjects => projects::trespasses(&survey),
        };
        report.add(check, findings);
    }
    Ok(report)
}

/// Tenants write Roles, and should not be able to fail the run with them.
fn large_rbac(survey: &Survey) -> Vec<Finding> {
    let limit = survey.install.config.authorization.max_entries_per_namespace;
    let too_large = survey.rbac.entries.iter().filter(|(_, entries)| **entries > limit);
    let note = |(namespace, entries)| {
        Finding::note(
            format!(
                "The Roles and RoleBindings of the namespace {namespace} have {entries} entries, and the limit is \
                 {limit}. What the largest of them grant is missing from cluster-wide reads."
            ),
            "Shrink them, or raise `authorization.maxEntriesPerNamespace` in the proxy's config.",
        )
    };
    too_large.map(note).collect()
}

fn other_authorizer(survey: &Survey) -> Option<Finding> {
    let fact = "The cluster has a webhook or another authorizer beside RBAC";
    (!survey.rbac_is_alone).then(|| {
        if survey.install.config.authorization.confirm {
            Finding::note(
                format!("{fact}. A namespace that only it grants is missing from cluster-wide views."),
                "Grant tenants their namespaces with RoleBindings.",
            )
        } else {
            Finding::problem(
                format!("{fact}. If it denies a read that RBAC allows, the proxy serves that read all the same."),
                "Set `authorization.confirm: true` in the proxy's config. If you know that it never overrules RBAC, \
                 pass --skip other-authorizer.",
            )
        }
    })
}
