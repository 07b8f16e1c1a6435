//! Rows in which the greedy tenant crowds the listener, the audit log or the reviews.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use memchr::memmem;
use testbed::eventually_within;

use super::requests::{LIST, grab, insist, read};
use super::stage::Stage;
use super::trial::{Setting, Trial};
use crate::objects::TEN_KINDS;
use crate::pacing::bulk;
use crate::usage::KIB;

/// Opens more connections than the proxy takes, and leaves each idle after one request.
pub async fn connections(stage: &Stage<'_>, name: &str) -> Result<()> {
    // The default would need more open files than most machines allow.
    let limit = stage.lab.size(5000, 20);
    let flag = format!("--max-connections={limit}");
    let trial = Trial::start(stage, name, Setting { flags: &[&flag], ..Setting::DEFAULT }).await?;
    let connect = async |_| {
        let client = trial.client(&stage.greedy);
        read(&client, LIST).await.map(|()| client)
    };
    let load = async { Ok(grab(limit + limit / 10, 8, Duration::from_secs(30), connect).await) };
    let opened = trial.beside_quiet(load).await?.held.len();
    trial.record("opened by the greedy tenant", "connections", None, opened as f64);
    Ok(())
}

/// Makes a burst of merged requests over 2,000 namespaces.
pub async fn audit(stage: &Stage<'_>, name: &str) -> Result<()> {
    let wide = stage.wide().await?;
    let trial = Trial::start(stage, name, Setting { flags: &["--audit-log=audit.log"], ..Setting::DEFAULT }).await?;
    let client = trial.client(wide);
    let burst = grab(stage.lab.size(5000, 5), 64, Duration::from_secs(10), async |_| read(&client, LIST).await);
    let findings = trial.beside_quiet(async { Ok(burst.await.len()) }).await?;

    let (log, ids) = (trial.proxy.dir().join("audit.log"), &findings.quiet.audit_ids);
    // The last events are written a moment after their requests.
    let _ = eventually_within(Duration::from_secs(2), "the audit log", || async {
        ensure!(search_audit_log(&log, ids)?.0 == 0);
        Ok(())
    })
    .await;
    let (lost, largest) = search_audit_log(&log, ids)?;
    trial.record("answered for the greedy tenant", "lists", None, findings.held as f64);
    trial.record("lost of the quiet tenant's", "audit events", Some(0.0), lost as f64);
    trial.record("largest audit event", "KiB", None, largest as f64 / KIB);
    Ok(())
}

/// How many of `ids` have no event, and the size of the largest event.
fn search_audit_log(log: &Path, ids: &[String]) -> Result<(usize, usize)> {
    const KEY: &[u8] = br#""auditID":""#;
    let (mut missing, mut largest) = (ids.iter().map(String::as_bytes).collect::<HashSet<_>>(), 0);
    for line in BufReader::new(File::open(log)?).split(b'\n') {
        let line = line?;
        largest = largest.max(line.len());
        let id = memmem::find(&line, KEY).and_then(|at| line[at + KEY.len()..].split(|byte| *byte == b'"').next());
        missing.remove(id.unwrap_or_default());
    }
    Ok((missing.len(), largest))
}

pub async fn reviews(stage: &Stage<'_>, name: &str) -> Result<()> {
    tokens(stage, &format!("{name}, tokens")).await?;
    confirm(stage, &format!("{name}, confirm")).await
}

/// Holds a watch with each of 4,000 tokens, until they have been due for a second review.
async fn tokens(stage: &Stage<'_>, name: &str) -> Result<()> {
    const EACH_CONNECTION: usize = 100;
    let (count, seconds): (usize, _) = stage.lab.size((4000, 36), (5, 0));
    let tokens = bulk("making tokens", count, async |_| stage.greedy.new_token(&stage.lab.admin).await).await?;
    let trial = Trial::start(stage, name, Setting::DEFAULT).await?;
    let clients: Vec<_> = (0..count.div_ceil(EACH_CONNECTION)).map(|_| trial.client(&stage.greedy)).collect();
    let target = format!("{LIST}&watch=true");
    let watch = async |n: usize| insist(&clients[n % clients.len()].with_token(&tokens[n]), &target).await;
    let load = async {
        let reviewed_again = tokio::time::sleep(Duration::from_secs(seconds));
        let held = grab(count, 500, Duration::from_secs(30), watch).await;
        reviewed_again.await;
        Ok(held)
    };
    let findings = trial.beside_quiet(load).await?;
    trial.record("opened by the greedy tenant", "watches", None, findings.held.len() as f64);
    trial.record("peak", "reviews a second", None, findings.peaks.reviews_per_second);
    Ok(())
}

/// Lists ten types at once in 2,000 namespaces, each of which the API server has to confirm.
async fn confirm(stage: &Stage<'_>, name: &str) -> Result<()> {
    let wide = stage.wide().await?;
    let trial = Trial::start(stage, name, Setting { confirm: true, ..Setting::DEFAULT }).await?;
    let (client, kinds) = (trial.client(wide), stage.lab.size(TEN_KINDS.len(), 1));
    let list = async |n: usize| insist(&client, &(TEN_KINDS[n].cluster_wide_path() + "?resourceVersion=0")).await;
    let load = async { Ok(grab(kinds, kinds, Duration::from_secs(10), list).await.len()) };
    let findings = trial.beside_quiet(load).await?;
    trial.record("answered for the greedy tenant", "lists", None, findings.held as f64);
    trial.record("peak", "reviews a second", None, findings.peaks.reviews_per_second);
    Ok(())
}
