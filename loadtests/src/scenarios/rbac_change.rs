//! How soon a change of rights reaches the watches that it touches, and that it leaves the others alone.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::lab::Lab;
use crate::ledger::{Ledger, Topic};
use crate::objects::TEN_KINDS;
use crate::pacing::{bulk, millis_between};
use crate::report::{Figure, Target, percentile};
use crate::tenants::{RBAC, Tenant};
use crate::watchers::{Log, Plan, Start, Watchers};

pub async fn run(lab: &Lab<'_>) -> Result<()> {
    let (count, bindings, changes_of_each_kind) = lab.size((500, 10_000, 20), (4, 20, 1));
    let tenants = lab.tenants(count).await?;
    let spare = lab.namespace().await?;
    for kind in TEN_KINDS {
        lab.create(&kind.path(&spare), &kind.minimal()?).await?;
    }
    bulk("creating RoleBindings", bindings - count, async |n| {
        let name = format!("{}-user-{n}", lab.id);
        lab.bind(&tenants[n % count].namespace, &name, &json!({"kind": "User", "name": name})).await
    })
    .await?;
    lab.describe(format!(
        "{changes_of_each_kind} grants and {changes_of_each_kind} revocations among {bindings} RoleBindings and {} \
         cluster-wide watches. A change is in force when the last of its tenant's {} watches has the granted \
         namespace's object, or has ended for want of any grant.",
        count * TEN_KINDS.len(),
        TEN_KINDS.len()
    ));
    let (granted, rest) = tenants.split_at(changes_of_each_kind);
    let (revoked, untouched) = rest.split_at(changes_of_each_kind);

    lab.proxy_only(async |side| {
        side.warm(&tenants[0], &TEN_KINDS).await?;
        let ledger = Ledger::open(lab).await?;
        let open = |tenants, lent| {
            Watchers::open(side, &ledger, Plan { start: Start::Merged, lent, ..Plan::new(tenants, &TEN_KINDS) })
        };
        let (gaining, losing) = (open(granted, Some(&spare)).await?, open(revoked, None).await?);
        let others = open(untouched, None).await?;
        let mut witness =
            lab.site.admin().watch(&format!("{RBAC}/rolebindings?watch=1&resourceVersion={}", ledger.start)).await?;

        let before = side.quiet_mark().await?;
        let (mut from_event, mut from_write) = (Vec::new(), Vec::new());
        let mut measure = async |tenant: &Tenant, revoke: bool| {
            let name = &tenant.namespace;
            let write = async {
                if revoke { lab.unbind(name, name).await } else { lab.bind(&spare, name, &tenant.subject()).await }
            };
            let witnessed = async {
                while witness.change().await?.name() != name {}
                Ok(Instant::now())
            };
            let sent = Instant::now();
            let ((), event) = tokio::try_join!(write, witnessed)?;
            let in_force = if revoke {
                last_to_react(&losing, tenant, sent, |log| log.expired).await?
            } else {
                last_to_react(&gaining, tenant, sent, |log| log.widened).await?
            };
            from_event.push(millis_between(event, in_force));
            from_write.push(millis_between(sent, in_force));
            anyhow::Ok(())
        };
        for (gains, loses) in granted.iter().zip(revoked) {
            measure(gains, false).await?;
            measure(loses, true).await?;
        }
        let cpu = side.mark().await?.cpu_since(&before) / from_event.len();

        let topics: Vec<_> =
            untouched.iter().zip(TEN_KINDS).map(|(tenant, kind)| Topic::new(&tenant.namespace, kind)).collect();
        ledger.probe(&topics, 100).await?;
        others.audit(&ledger).await?;
        gaining.audit(&ledger).await?;
        for (gains, loses) in granted.iter().zip(revoked) {
            lab.unbind(&spare, &gains.namespace).await?;
            lab.grant(loses, &loses.namespace).await?;
        }

        let slowest = Figure::new("From its event, slowest", "ms").target(Target::AtMost(50.0));
        side.record(&slowest, percentile(&mut from_event, 100));
        side.record(&Figure::new("From its event, median", "ms"), percentile(&mut from_event, 50));
        side.record(&Figure::new("From sending the write, median", "ms"), percentile(&mut from_write, 50));
        side.record_cost(&Figure::new("CPU per change", "ms"), cpu * 1e3);
        Ok(())
    })
    .await
}

/// Waits until all of a tenant's watches have a `reaction`, none of them before `sent`.
async fn last_to_react(
    watchers: &Watchers,
    tenant: &Tenant,
    sent: Instant,
    reaction: fn(&Log) -> Option<Instant>,
) -> Result<Instant> {
    let is_theirs = |topic: &Topic| topic.namespace == tenant.namespace;
    watchers.wait("waiting for a change to apply", |topic, log| !is_theirs(topic) || reaction(log).is_some()).await?;
    let theirs = watchers.all.iter().filter(|watcher| is_theirs(&watcher.topic));
    let times: Vec<_> = theirs.filter_map(|watcher| reaction(&watcher.log())).collect();
    ensure!(times.iter().all(|&at| at > sent), "a watch in {} reacted before its rights changed", tenant.namespace);
    times.into_iter().max().context("the tenant has no watches")
}
