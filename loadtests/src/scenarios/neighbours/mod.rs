//! What a quiet tenant sees while a greedy one does its worst, within the proxy's default limits.
//!
//! Each row is one kind of greed, on a new proxy. What the proxy does wrong becomes a figure, and fails no row.

mod cache;
mod crowds;
mod diary;
mod gauges;
mod leaver;
mod quiet;
mod rbac;
mod requests;
mod stage;
mod streams;
mod trial;

use anyhow::{Context, Result, ensure};
use futures_util::future::LocalBoxFuture;

use self::stage::Stage;
use crate::lab::Lab;
use crate::progress::say;

type Row = for<'a> fn(&'a Stage<'a>, &'static str) -> LocalBoxFuture<'a, Result<()>>;

/// Those that need thousands of namespaces or hundreds of types come last, so that these weigh on no other.
const ROWS: [(&str, Row); 14] = [
    ("odd-bytes", |stage, name| Box::pin(cache::odd_bytes(stage, name))),
    ("history", |stage, name| Box::pin(cache::history(stage, name))),
    ("unread", |stage, name| Box::pin(streams::unread(stage, name))),
    ("selectors", |stage, name| Box::pin(streams::selectors(stage, name))),
    ("connections", |stage, name| Box::pin(crowds::connections(stage, name))),
    ("role-rewrites", |stage, name| Box::pin(rbac::role_rewrites(stage, name))),
    ("large-roles", |stage, name| Box::pin(rbac::large_roles(stage, name))),
    ("intricate-role", |stage, name| Box::pin(rbac::intricate_role(stage, name))),
    ("cache-bytes", |stage, name| Box::pin(cache::bytes(stage, name))),
    ("broad-bindings", |stage, name| Box::pin(rbac::broad_bindings(stage, name))),
    ("more-grants", |stage, name| Box::pin(rbac::more_grants(stage, name))),
    ("audit", |stage, name| Box::pin(crowds::audit(stage, name))),
    ("reviews", |stage, name| Box::pin(crowds::reviews(stage, name))),
    ("cache-types", |stage, name| Box::pin(cache::types(stage, name))),
];

pub fn check_rows(wanted: &[String]) -> Result<()> {
    let names = ROWS.map(|(name, _)| name);
    for name in wanted {
        ensure!(names.contains(&name.as_str()), "--row: there is no row {name:?}; there are {}", names.join(", "));
    }
    Ok(())
}

pub async fn run(lab: &Lab<'_>) -> Result<()> {
    let stage = Stage::new(lab).await?;
    lab.describe(format!(
        "A quiet tenant lists and is written to {} times a second, and once a second logs in anew, resumes and loses \
         a grant. Each row runs a greedy tenant beside it, on a new proxy with default limits.",
        quiet::RATE
    ));
    let wanted = &lab.options.rows;
    for (name, row) in ROWS.into_iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|it| it == name)) {
        for run in 1..=lab.options.runs() {
            say(format_args!("  {name}, run {run} of {}", lab.options.runs()));
            row(&stage, name).await.context(name)?;
        }
    }
    Ok(())
}
