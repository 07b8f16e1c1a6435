//! `tenantmux explain`: asks the proxy, as a tenant, what that tenant sees of a type and why.

use std::{
    fmt::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, bail};
use http::{Request, header};
use kube_client::Client;
use serde_json::Value;

use super::client;
use crate::{api::escape, read::EXPLAIN_PATH};

const EXAMPLES: &str = "\
Examples:
  tenantmux explain pods --kubeconfig team-a.kubeconfig
  tenantmux explain deployments.apps --output json
  tenantmux explain secrets --as system:serviceaccount:team-a:argocd";
const DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// Show what a tenant sees of a resource type through the proxy, and why
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// As for kubectl: pods, deploy, certificates.cert-manager.io
    #[arg(default_value = "pods")]
    resource: String,
    /// The tenant's kubeconfig, which points at the proxy [default: $KUBECONFIG or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// A context other than the current one
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Ask as another user, if you may impersonate it
    #[arg(long = "as", value_name = "USER")]
    as_user: Option<String>,
    /// A group of that user; can be repeated
    #[arg(long, value_name = "GROUP", requires = "as_user")]
    as_group: Vec<String>,
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value = "table")]
    output: Output,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Table,
    Json,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut profile = client::profile(args.kubeconfig, args.context.as_deref())?;
    if args.as_user.is_some() {
        let user = &mut profile.config.auth_info;
        (user.impersonate, user.impersonate_groups) = (args.as_user, Some(args.as_group));
    }
    let server = profile.config.cluster_url.clone();
    let client = client::connect(profile)?;

    let (group, resource) =
        find_resource(&client, &args.resource).await.with_context(|| format!("cannot ask {server}"))?;
    let target = format!("{EXPLAIN_PATH}?group={}&resource={}", escape(&group), escape(&resource));
    let report = match get(&client, &target, "application/json").await {
        Err(error) if error.to_string().contains(EXPLAIN_PATH) => bail!("{server} is not a tenantmux proxy: {error}"),
        report => report.with_context(|| format!("cannot explain {}", args.resource))?,
    };
    super::print(match args.output {
        Output::Table => table(&report)?,
        Output::Json => format!("{report:#}\n"),
    })
}

async fn get(client: &Client, target: &str, accept: &str) -> anyhow::Result<Value> {
    match client.request(Request::get(target).header(header::ACCEPT, accept).body(Vec::new())?).await {
        Err(kube_client::Error::Api(status)) => bail!("{} ({})", status.message, status.code),
        reply => reply.map_err(client::failure),
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The group and plural for any name that kubectl would take.
async fn find_resource(client: &Client, wanted: &str) -> anyhow::Result<(String, String)> {
    let wanted = wanted.to_lowercase();
    let (name, in_group) = wanted.split_once('.').map_or((&*wanted, None), |(name, group)| (name, Some(group)));
    for root in ["/api", "/apis"] {
        for group in items(&get(client, root, DISCOVERY).await?["items"]) {
            let group_name = text(&group["metadata"]["name"]);
            let found = items(&group["versions"]).flat_map(|version| items(&version["resources"])).find(|resource| {
                [&resource["resource"], &resource["singularResource"]]
                    .into_iter()
                    .chain(items(&resource["shortNames"]))
                    .any(|it| it == name)
            });
            if let Some(resource) = found.filter(|_| in_group.is_none_or(|wanted| wanted == group_name)) {
                return Ok((group_name.to_owned(), text(&resource["resource"]).to_owned()));
            }
        }
    }
    bail!("the cluster has no resource type {wanted:?}")
}

fn joined(list: &Value) -> String {
    items(list).map(text).collect::<Vec<_>>().join(", ")
}

fn describe_share(share: &Value, namespaced: bool) -> String {
    let only = |names: &Value| if names.is_array() { format!(" (only {})", joined(names)) } else { String::new() };
    let everywhere = share.get("everywhere").map(|names| match (share.get("within"), namespaced) {
        (Some(patterns), _) => format!("namespaces matching {}{}", joined(patterns), only(names)),
        (None, true) => format!("all namespaces{}", only(names)),
        (None, false) if names.is_array() => joined(names),
        (None, false) => "all".to_owned(),
    });
    let namespaces = share["namespaces"].as_object().into_iter().flatten();
    let parts: Vec<_> =
        everywhere.into_iter().chain(namespaces.map(|(name, names)| format!("{name}{}", only(names)))).collect();
    if parts.is_empty() { "nothing".to_owned() } else { parts.join(", ") }
}

fn table(report: &Value) -> Result<String, fmt::Error> {
    let (access, namespaced) = (&report["access"], report["namespaced"] == true);
    let share = |key: &str| describe_share(&access[key], namespaced);
    let mut facts = vec![
        ("User", text(&report["identity"]["username"]).to_owned()),
        ("Groups", joined(&report["identity"]["groups"])),
        ("Tenant", text(&report["tenant"]).to_owned()),
        ("Resource", format!("{} ({})", text(&report["resource"]), text(&report["apiVersion"]))),
        ("Cached", report["notCachedBecause"].as_str().map_or("yes".to_owned(), |why| format!("no, because {why}"))),
        ("Can list", share("list")),
        ("Can watch", share("watch")),
        ("List of all", text(&report["clusterWide"]["list"]).to_owned()),
        ("Watch of all", text(&report["clusterWide"]["watch"]).to_owned()),
    ];
    let notes = [
        (
            share("listOnly") != "nothing",
            "List only",
            format!("{}; a cluster-wide watch after a list gets 403", share("listOnly")),
        ),
        (share("watchOnly") != "nothing", "Watch only", share("watchOnly")),
        (
            access["narrowedTo"].is_array(),
            "Narrowed to",
            format!("{}, by the proxy's config", joined(&access["narrowedTo"])),
        ),
        (
            access["allowedElsewhere"] == true,
            "Note",
            "an authorizer other than RBAC allows cluster-wide reads".to_owned(),
        ),
        (
            access["answersEmpty"] == true,
            "Note",
            "cluster-wide reads are empty, not 403 (unreadable: empty)".to_owned(),
        ),
    ];
    facts.extend(notes.into_iter().filter(|(holds, ..)| *holds).map(|(_, label, note)| (label, note)));
    let mut out = columns(&facts.into_iter().map(|(label, fact)| vec![format!("{label}:"), fact]).collect::<Vec<_>>())?;

    let mut rows = vec![["NAMESPACE", "BINDING", "ROLE", "VERB", "NAMES", "SERVED"].map(str::to_owned).to_vec()];
    rows.extend(items(&access["grants"]).map(|grant| {
        vec![
            if grant["namespace"] == "" { "(cluster)" } else { text(&grant["namespace"]) }.to_owned(),
            text(&grant["binding"]).to_owned(),
            text(&grant["role"]).to_owned(),
            text(&grant["verb"]).to_owned(),
            if grant["names"].is_array() { joined(&grant["names"]) } else { "all".to_owned() },
            if grant["served"] == true { "yes" } else { "no" }.to_owned(),
        ]
    }));
    if rows.len() > 1 {
        write!(out, "\n{}", columns(&rows)?)?;
    } else {
        writeln!(out, "\nNo binding lets this user list or watch {}.", text(&report["resource"]))?;
    }
    Ok(out)
}

/// Anybody may name a binding, so control characters are escaped before they reach a terminal.
fn columns(rows: &[Vec<String>]) -> Result<String, fmt::Error> {
    let printable = |cell: &String| -> String {
        cell.chars().map(|it| if it.is_control() { it.escape_default().to_string() } else { it.to_string() }).collect()
    };
    let rows: Vec<Vec<String>> = rows.iter().map(|row| row.iter().map(printable).collect()).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(200);
    let widths: Vec<usize> = (0..rows[0].len()).map(width).collect();
    let mut out = String::new();
    for row in &rows {
        for (cell, width) in row.iter().zip(&widths) {
            write!(out, "{cell:width$}  ")?;
        }
        out.truncate(out.trim_end().len());
        out.push('\n');
    }
    Ok(out)
}
