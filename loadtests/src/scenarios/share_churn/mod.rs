//! Namespaces come and go under one tenant's open watches.

mod follower;

use std::collections::HashMap;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use testbed::eventually;

use self::follower::{Follower, Stay};
use crate::lab::Lab;
use crate::objects::{CONFIG_MAPS, Kind, PODS, SECRETS, TEN_KINDS, change, config_map, object_name, resource_version};
use crate::pacing::{bulk, millis_between, open_loop};
use crate::report::{Figure, Target, percentile};
use crate::side::Side;
use crate::tenants::{RBAC, Tenant};

/// To the namespace that is about to be revoked, for half a second before and after.
const WRITES_A_SECOND: u32 = 100;

/// The namespaces by their part in a run. Those that stay hold a ConfigMap, and the others an object of each type.
struct Cast<'a> {
    tenant: &'a Tenant,
    staying: &'a [String],
    leaving: &'a [String],
    coming: &'a [String],
}

pub async fn run(lab: &Lab<'_>) -> Result<()> {
    let (held, connections, changes, barriers) = lab.size((2000, 30, 30, 5), (4, 1, 2, 1));
    let tenants = lab.tenants(2).await?;
    let namespaces = bulk("creating namespaces", held + changes, async |_| lab.namespace().await).await?;
    let (staying, moving) = namespaces.split_at(held - changes);
    let (leaving, coming) = moving.split_at(changes);
    let cast = Cast { tenant: &tenants[0], staying, leaving, coming };
    lab.fill(&staying.iter().map(String::as_str).collect::<Vec<_>>(), 1).await?;
    bulk("creating objects", moving.len(), async |n| furnish(lab, &moving[n]).await).await?;
    bulk("granting", staying.len(), async |n| bind(lab, cast.tenant, &staying[n]).await).await?;
    lab.describe(format!(
        "One tenant with {held} namespaces and {} cluster-wide watches gains a namespace and loses another every \
         second, {changes} times. Times run from the binding's event.",
        connections * TEN_KINDS.len()
    ));

    lab.proxy_only(async |side| {
        bulk("granting", changes, async |n| bind(lab, cast.tenant, &leaving[n]).await).await?;
        measure_churn(lab, side, &cast, connections).await?;
        bulk("revoking", changes, async |n| lab.unbind(&coming[n], &cast.tenant.namespace).await).await?;
        measure_barriers(lab, side, &tenants[1], &coming[..barriers]).await
    })
    .await?;
    // At the tiny scale scenarios share a cluster, and `informer-cost` counts its Pods.
    let remove_pods = async |n: usize| lab.admin.delete(&PODS.path(&moving[n])).send().await?.ok().map(drop);
    bulk("deleting Pods", moving.len(), remove_pods).await.map(drop)
}

async fn bind(lab: &Lab<'_>, tenant: &Tenant, namespace: &str) -> Result<()> {
    lab.bind(namespace, &tenant.namespace, &tenant.subject()).await
}

/// One object of each type, of which the ConfigMap owns the Secret.
async fn furnish(lab: &Lab<'_>, namespace: &str) -> Result<()> {
    let owner = lab.admin.post(&CONFIG_MAPS.path(namespace), &config_map(0)).json().await?;
    for kind in TEN_KINDS.into_iter().filter(|kind| *kind != CONFIG_MAPS).chain([PODS]) {
        let mut object = kind.minimal()?;
        object["metadata"] = json!({"name": object_name(0)});
        if kind == SECRETS {
            let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
            object["metadata"]["ownerReferences"] =
                json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": uid}]);
        }
        if kind == PODS {
            // No scheduler takes it, so that a real cluster does not run it.
            object["spec"]["schedulerName"] = json!("none");
        }
        lab.create(&kind.path(namespace), &object).await?;
    }
    Ok(())
}

async fn measure_churn(lab: &Lab<'_>, side: &Side<'_>, cast: &Cast<'_>, connections: usize) -> Result<()> {
    let Cast { tenant, staying, leaving, coming } = *cast;
    side.warm(tenant, &TEN_KINDS).await?;
    let mut followers = Vec::new();
    for _ in 0..connections {
        let client = side.client(tenant);
        for kind in TEN_KINDS {
            followers.push(Follower::open(&client, kind, 0).await?);
        }
    }
    let share = |moving: &[String], kind| [moving, if kind == CONFIG_MAPS { staying } else { &[] }].concat();
    converge(&followers, |kind| share(leaving, kind)).await?;

    let before = side.quiet_mark().await?;
    let seconds = coming.len();
    let changes = async {
        let rebind = open_loop(2, 2 * seconds, async |n, _| match n % 2 {
            0 => bind(lab, tenant, &coming[n / 2]).await,
            _ => lab.unbind(&leaving[n / 2], &tenant.namespace).await,
        });
        let write = open_loop(WRITES_A_SECOND, seconds * WRITES_A_SECOND as usize, async |n, _| {
            let path = format!("{}/{}", CONFIG_MAPS.path(&leaving[n / WRITES_A_SECOND as usize]), object_name(0));
            lab.admin.patch(&path, &change()).send().await?.ok().map(drop)
        });
        tokio::try_join!(rebind, write).map(drop)
    };
    let events = Box::pin(witness(lab, tenant, 2 * seconds, changes)).await?;
    converge(&followers, |kind| share(coming, kind)).await?;
    let cpu = side.mark().await?.cpu_since(&before) / (2 * seconds);

    let delays = |namespaces: &[String], wanted: fn(Kind) -> bool, moment: fn(&Stay) -> Option<Instant>| {
        let mut delays = Vec::new();
        for log in followers.iter().filter(|follower| wanted(follower.kind)).map(Follower::log) {
            let delay = |namespace| Some(millis_between(events[namespace], moment(log.stays.get(namespace)?)?));
            delays.extend(namespaces.iter().filter_map(delay));
        }
        delays
    };
    let relists: usize = followers.iter().map(|follower| follower.log().relists).sum();
    side.record(&Figure::new("Relists", "count").target(Target::AtMost(0.0)), relists as f64);
    let mut prompt = delays(coming, |kind| kind != CONFIG_MAPS, |stay| Some(stay.came));
    side.record(&Figure::new("Grant, median", "ms"), percentile(&mut prompt, 50));
    for (name, limit, mut delays) in [
        ("Grant, slowest", Some(100.0), prompt),
        ("Grant after dependents, slowest", Some(3e3), delays(coming, |kind| kind == CONFIG_MAPS, |it| Some(it.came))),
        ("Revoked part silent, slowest", Some(50.0), delays(leaving, |_| true, |stay| stay.last_heard)),
        ("Revoked objects deleted, slowest", None, delays(leaving, |_| true, |stay| stay.went)),
    ] {
        side.record(&Figure::new(name, "ms").target(limit.map(Target::AtMost)), percentile(&mut delays, 100));
    }
    side.record_cost(&Figure::new("CPU per change, with the writes", "ms"), cpu * 1e3);
    Ok(())
}

/// A consistent list has the cluster's revision, so its watch starts ahead of a quiet feed.
async fn measure_barriers(lab: &Lab<'_>, side: &Side<'_>, tenant: &Tenant, namespaces: &[String]) -> Result<()> {
    side.warm(tenant, &[PODS]).await?;
    let (client, mut delays) = (side.client(tenant), Vec::new());
    for namespace in namespaces {
        // The cluster moves on, and the feed of Pods does not.
        lab.create(&SECRETS.path(&tenant.namespace), &SECRETS.minimal()?).await?;
        let list = client.get(&PODS.cluster_wide_path()).send().await?.ok()?;
        let follower = [Follower::open(&client, PODS, resource_version(&list.body)?).await?];
        let events = witness(lab, tenant, 1, bind(lab, tenant, namespace)).await?;
        converge(&follower, |_| vec![namespace.clone()]).await?;
        ensure!(follower[0].log().relists == 0, "a grant behind the barrier caused a relist");
        delays.push(millis_between(events[namespace], follower[0].log().stays[namespace].came));
        lab.unbind(namespace, &tenant.namespace).await?;
        converge(&follower, |_| Vec::new()).await?;
    }
    let figure = Figure::new("Grant after the barrier, slowest", "ms").target(Target::AtMost(3e3));
    side.record(&figure, percentile(&mut delays, 100));
    Ok(())
}

/// Runs `changes`, and returns when the API server reported each of them, by namespace.
async fn witness(
    lab: &Lab<'_>,
    tenant: &Tenant,
    count: usize,
    changes: impl Future<Output = Result<()>>,
) -> Result<HashMap<String, Instant>> {
    let (name, start) = (&tenant.namespace, lab.revision().await?);
    let target = format!("{RBAC}/rolebindings?watch=1&fieldSelector=metadata.name={name}&resourceVersion={start}");
    let mut watch = lab.site.admin().watch(&target).await?;
    let events = async {
        let mut events = HashMap::new();
        while events.len() < count {
            events.insert(watch.change().await?.namespace().to_owned(), Instant::now());
        }
        Ok(events)
    };
    Ok(tokio::try_join!(events, changes)?.0)
}

/// Waits until each watch holds the objects of exactly these namespaces.
async fn converge(followers: &[Follower], share: impl Fn(Kind) -> Vec<String>) -> Result<()> {
    for follower in followers {
        let (wanted, resource) = (share(follower.kind), follower.kind.resource);
        let settled = eventually("a watch to hold its share", || async {
            let log = follower.log();
            let held = log.stays.values().filter(|stay| stay.went.is_none()).count();
            let missing = wanted.iter().filter(|it| log.stays.get(*it).is_none_or(|stay| stay.went.is_some())).count();
            ensure!(log.failure.is_some() || (held, missing) == (wanted.len(), 0), "it has {held} and lacks {missing}");
            Ok(log.failure.clone())
        });
        if let Some(failure) = settled.await.context(resource)? {
            bail!("a watch of {resource}: {failure}");
        }
    }
    Ok(())
}
