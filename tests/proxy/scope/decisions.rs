//! The proxy's RBAC index against SubjectAccessReview, under seeded random roles, bindings and identities.
//!
//! The proxy serves a read itself exactly when its index allows it, so its headers show each decision.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use fastrand::Rng;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use testbed::{Client, ControlPlane};

use crate::scene::{SCOPE, SOURCE, elements, rbac_reaches};

const SEED: u64 = 20_240_607;
const RBAC: &str = "rbac.authorization.k8s.io";
const NAMESPACES: [&str; 3] = ["n0", "n1", "n2"];
const NAMES: [&str; 2] = ["x", "y"];
const GROUPS: [&str; 4] = ["g0", "g1", "g2", "G0"];
const ROLES: usize = 8;
/// Group, resource, and whether it is namespaced. `secrets` exists in two groups.
const TYPES: [(&str, &str, bool); 4] =
    [("", "configmaps", true), ("", "secrets", true), ("example.com", "secrets", true), ("", "nodes", false)];

struct Caller {
    token: String,
    user: String,
    groups: Vec<String>,
}

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn some<'a>(rng: &mut Rng, choices: &[&'a str], most: usize) -> Vec<&'a str> {
    (0..rng.usize(1..=most)).map(|_| pick(rng, choices)).collect()
}

fn callers(rng: &mut Rng) -> Vec<Caller> {
    let users = (0..12).map(|number| format!("u{number}"));
    let accounts = NAMESPACES.iter().flat_map(|ns| NAMES.map(|name| format!("system:serviceaccount:{ns}:{name}")));
    let mut callers: Vec<_> = (users.chain(accounts).enumerate())
        .map(|(number, user)| {
            let groups = GROUPS.iter().filter(|_| rng.u8(..4) == 0).chain(&["system:authenticated"]);
            Caller { token: format!("token-{number}"), user, groups: groups.map(ToString::to_string).collect() }
        })
        .collect();
    callers[0].groups.push("system:masters".to_owned());
    callers
}

fn random_rules(rng: &mut Rng) -> Value {
    let verbs = ["list", "list", "watch", "watch", "get", "impersonate", "*", "LIST"];
    let groups = ["", "", "", "example.com", "authentication.k8s.io", "*", "*.com"];
    let resources = [
        ["configmaps", "secrets", "nodes", "*", "*", "configmaps/*", "secrets/status", "*/status"],
        ["users", "groups", "serviceaccounts", "uids", "userextras", "userextras/*", "userextras/x", "*/x"],
    ];
    let rule = |rng: &mut Rng| {
        let names = if rng.u8(..3) == 0 { some(rng, &["x", "x", "y", "*", ""], 2) } else { Vec::new() };
        json!({
            "verbs": some(rng, &verbs, 3),
            "apiGroups": some(rng, &groups, 2),
            "resources": ([some(rng, &resources[0], 2), some(rng, &resources[1], 3)].concat()),
            "resourceNames": names,
        })
    };
    (0..rng.usize(1..=3)).map(|_| rule(rng)).collect()
}

fn random_subject(rng: &mut Rng, callers: &[Caller], namespaced: bool) -> Value {
    match rng.u8(..20) {
        0 if namespaced => json!({"kind": "Group", "name": "system:authenticated"}),
        0 | 1 => json!({"kind": pick(rng, &["User", "Group"]), "name": pick(rng, &["*", "u1", "g1"])}),
        2..6 => json!({"kind": "Group", "name": pick(rng, &GROUPS)}),
        6..9 if namespaced => json!({"kind": "ServiceAccount", "name": pick(rng, &NAMES)}),
        6..11 => json!({"kind": "ServiceAccount", "name": pick(rng, &NAMES), "namespace": pick(rng, &NAMESPACES)}),
        _ => json!({"kind": "User", "name": callers[rng.usize(..callers.len())].user}),
    }
}

/// Creates, edits or deletes roles and bindings, so that later rounds test an index that was kept up to date.
async fn shuffle_rbac(rng: &mut Rng, admin: &Client, callers: &[Caller]) -> Result<()> {
    for namespace in NAMESPACES.map(Some).into_iter().chain([None]) {
        let stem = namespace.map_or("cluster".to_owned(), |namespace| format!("namespaces/{namespace}/"));
        for number in 0..ROLES {
            let name = format!("r{number}");
            let mut role = json!({"metadata": {"name": name}, "rules": random_rules(rng)});
            if namespace.is_none() && number < 2 {
                // Only `rules` counts, whether or not a controller has filled it in yet.
                role["aggregationRule"] = json!({"clusterRoleSelectors": [{"matchLabels": {"part": "yes"}}]});
                role["rules"] = if number == 0 { json!([]) } else { role["rules"].take() };
            } else {
                role["metadata"]["labels"] = json!({"part": "yes"});
            }
            let kind = if namespace.is_some() && rng.bool() { "Role" } else { "ClusterRole" };
            let subjects: Value =
                (0..rng.usize(..=3)).map(|_| random_subject(rng, callers, namespace.is_some())).collect();
            let role_ref = json!({"apiGroup": RBAC, "kind": kind, "name": format!("r{}", rng.usize(..=ROLES))});
            let binding = json!({"metadata": {"name": name}, "roleRef": role_ref, "subjects": subjects});
            for (resource, object) in [("roles", role), ("rolebindings", binding)] {
                let path = format!("/apis/{RBAC}/v1/{stem}{resource}/{name}");
                let exists = admin.get(&path).send().await?.status == 200;
                let request = match rng.u8(..6) {
                    0 if exists => admin.delete(&path),
                    1 if exists => continue,
                    _ if exists && resource == "rolebindings" => admin.patch(&path, &json!({"subjects": subjects})),
                    _ => admin.put(&path, &object),
                };
                request.json().await?;
            }
        }
    }
    Ok(())
}

fn collection(group: &str, resource: &str, namespace: &str) -> String {
    let root = if group.is_empty() { "/api/v1".to_owned() } else { format!("/apis/{group}/v1") };
    if namespace.is_empty() {
        format!("{root}/{resource}")
    } else {
        format!("{root}/namespaces/{namespace}/{resource}")
    }
}

fn places(namespaced: bool) -> &'static [&'static str] {
    if namespaced { &NAMESPACES } else { &[""] }
}

async fn populate(cluster: &ControlPlane) -> Result<()> {
    cluster.simple_crd("example.com", "Secret", true).await?;
    for namespace in NAMESPACES {
        cluster.create("/api/v1/namespaces", &json!({"metadata": {"name": namespace}})).await?;
    }
    for (group, resource, namespaced) in TYPES {
        for (namespace, name) in places(namespaced).iter().flat_map(|place| NAMES.map(|name| (place, name))) {
            let mut object = json!({"metadata": {"name": name, "labels": {"ours": "yes"}}});
            if !group.is_empty() {
                (object["apiVersion"], object["kind"]) = (format!("{group}/v1").into(), "Secret".into());
            }
            cluster.create(&collection(group, resource, namespace), &object).await?;
        }
    }
    Ok(())
}

/// Compares all of one caller's decisions.
struct Comparison<'a> {
    caller: &'a Caller,
    admin: &'a Client,
    through_proxy: Client,
    decisions: Vec<bool>,
}

impl Comparison<'_> {
    async fn server_allows(&mut self, attributes: &Value) -> Result<bool> {
        let spec = json!({"user": self.caller.user, "groups": self.caller.groups, "resourceAttributes": attributes});
        let request = self.admin.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", &json!({"spec": spec}));
        let allowed = request.json().await?["status"]["allowed"] == true;
        self.decisions.push(allowed);
        Ok(allowed)
    }

    async fn reads(&mut self, (group, resource, namespaced): (&str, &str, bool), verb: &str) -> Result<()> {
        let query = format!("resourceVersion=0&labelSelector=ours&watch={}", verb == "watch");
        let mut visible = BTreeSet::new();
        for namespace in places(namespaced).iter().chain(namespaced.then_some(&"")) {
            for name in ["", NAMES[0], NAMES[1]] {
                let asked =
                    json!({"verb": verb, "group": group, "resource": resource, "namespace": namespace, "name": name});
                let allowed = self.server_allows(&asked).await?;
                let selector = if name.is_empty() { "" } else { "&fieldSelector=metadata.name%3D" };
                let target = format!("{}?{query}{selector}{name}", collection(group, resource, namespace));
                let response = self.through_proxy.get(&target).stream().await?;
                let exact = response.headers().contains_key(SOURCE) && !response.headers().contains_key(SCOPE);
                ensure!(exact == allowed, "{}: {asked} is {allowed}, but {response:?}", self.caller.user);
                if allowed && places(namespaced).contains(namespace) {
                    let names = NAMES.iter().filter(|other| name.is_empty() || name == **other);
                    visible.extend(names.map(|name| format!("{namespace}/{name}")));
                }
            }
        }
        let merged = self.share(&format!("{}?{query}", collection(group, resource, "")), verb).await?;
        let expected = (!visible.is_empty()).then_some(visible);
        // A rule that names only objects that do not exist gives an empty list, not a refusal.
        let merged = merged.filter(|merged| !merged.is_empty());
        ensure!(merged == expected, "{} may {verb} {expected:?} of {resource}, but got {merged:?}", self.caller.user);
        Ok(())
    }

    /// What a cluster-wide read shows, unless it is refused.
    async fn share(&self, target: &str, verb: &str) -> Result<Option<BTreeSet<String>>> {
        let response = self.through_proxy.get(&format!("{target}&allowWatchBookmarks=true")).stream().await?;
        if response.status() == 403 {
            return Ok(None);
        }
        let mut objects = Vec::new();
        if verb == "list" {
            objects = elements(&testbed::Reply::read(response).await?.ok()?.json()?["items"]).to_vec();
        } else {
            let mut watch = testbed::Watch::new(response);
            while let Some(event) = Some(watch.event().await?).filter(|event| event.kind != "BOOKMARK") {
                objects.push(event.object);
            }
        }
        let text = |object: &Value, key: &str| object["metadata"][key].as_str().unwrap_or_default().to_owned();
        Ok(Some(objects.iter().map(|it| format!("{}/{}", text(it, "namespace"), text(it, "name"))).collect()))
    }

    async fn impersonations(&mut self) -> Result<()> {
        for name in NAMES {
            let need = |group: &str, resource: &str, subresource: &str| json!({"verb": "impersonate", "group": group, "resource": resource, "subresource": subresource, "name": name});
            let mut targets = vec![(name.to_owned(), need("", "users", ""))];
            for namespace in NAMESPACES {
                let mut need = need("", "serviceaccounts", "");
                need["namespace"] = namespace.into();
                targets.push((format!("system:serviceaccount:{namespace}:{name}"), need));
            }
            let mut permitted = None;
            for (user, need) in targets {
                if self.impersonation(&need, &[("impersonate-user", &user)]).await? {
                    permitted = Some(user);
                }
            }
            let Some(user) = permitted else { continue };
            for (header, need) in [
                ("impersonate-group", need("", "groups", "")),
                ("impersonate-uid", need("authentication.k8s.io", "uids", "")),
                ("impersonate-extra-x", need("authentication.k8s.io", "userextras", "x")),
                ("impersonate-extra-y", need("authentication.k8s.io", "userextras", "y")),
            ] {
                self.impersonation(&need, &[("impersonate-user", &user), (header, name)]).await?;
            }
        }
        Ok(())
    }

    async fn impersonation(&mut self, need: &Value, headers: &[(&str, &str)]) -> Result<bool> {
        let allowed = self.server_allows(need).await?;
        let request =
            headers.iter().fold(self.through_proxy.get("/version"), |it, (name, value)| it.header(name, value));
        let reply = request.send().await?;
        ensure!(reply.status == if allowed { 200 } else { 403 }, "{}: {need} is {allowed}: {reply}", self.caller.user);
        Ok(allowed)
    }
}

#[tokio::test]
async fn random_rbac_is_decided_as_the_server_decides_it() -> Result<()> {
    let mut rng = Rng::with_seed(SEED);
    let callers = callers(&mut rng);
    let builder = callers.iter().fold(ControlPlane::builder(), |builder, Caller { token, user, groups }| {
        builder.user(token, user, "", &groups.iter().map(String::as_str).collect::<Vec<_>>())
    });
    let cluster = builder.start().await?;
    populate(&cluster).await?;
    let proxy = crate::proxy().start(&cluster).await?;
    let admin = cluster.admin();

    let mut decisions = Vec::new();
    for _ in 0..4 {
        shuffle_rbac(&mut rng, &admin, &callers).await?;
        rbac_reaches(&cluster, &proxy).await?;
        let comparisons = stream::iter(&callers).map(async |caller| {
            let through_proxy = proxy.client(&caller.token);
            let mut comparison = Comparison { caller, admin: &admin, through_proxy, decisions: Vec::new() };
            for kind in TYPES {
                comparison.reads(kind, "list").await?;
                comparison.reads(kind, "watch").await?;
            }
            comparison.impersonations().await?;
            anyhow::Ok(comparison.decisions)
        });
        decisions.extend(comparisons.buffer_unordered(9).try_concat().await?);
    }
    let allowed = decisions.iter().filter(|allowed| **allowed).count();
    eprintln!("{} decisions, {allowed} of them allowed", decisions.len());
    assert!(decisions.len() >= 5000);
    assert!((1000..decisions.len() - 1000).contains(&allowed), "the seed gives one-sided decisions");
    Ok(())
}
