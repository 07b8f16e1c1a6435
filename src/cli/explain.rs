//! `tenantmux explain`: asks the proxy, as a tenant, what that tenant sees of a type and why.

use std::{
    fmt::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, ensure};
use http::StatusCode;
use kube_client::Client;
use serde_json::Value;

use super::{
    client::{self, Refusal},
    discovery,
    kubeconfig::parse_server,
    printable,
};
use crate::{api::escape, kubeconfig::Profile, pki::Pem, read::EXPLAIN_PATH, upstream::JSON};

const EXAMPLES: &str = "\
Examples:
  tenantmux explain pods --kubeconfig team-a.kubeconfig
  tenantmux explain deployments.apps --output json
  tenantmux explain secrets --server https://proxy.example.com --ca ca.crt --as system:serviceaccount:team-a:argocd";

/// Show what a tenant sees of a resource type through the proxy, and why
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// As for kubectl: pods, deploy, certificates.cert-manager.io
    #[arg(default_value = "pods")]
    resource: String,
    /// The tenant's kubeconfig. It points at the proxy, unless --server does [default: $KUBECONFIG or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// A context other than the current one
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The proxy's address, in place of the kubeconfig's server
    #[arg(long, value_name = "URL", value_parser = parse_server)]
    server: Option<String>,
    /// The CA of the proxy's certificate, in PEM [default: the kubeconfig's]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Ask as another user, if you may impersonate it
    #[arg(long = "as", value_name = "USER")]
    as_user: Option<String>,
    /// A group of that user; can be repeated
    #[arg(long, value_name = "GROUP", requires = "as_user")]
    as_group: Vec<String>,
    /// The form of the report
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value = "table")]
    output: Output,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Table,
    Json,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let profile = profile(&args)?;
    let server = client::server_of(&profile);
    let client = client::connect(profile)?;
    let advice = if args.server.is_some() && args.ca.is_none() { " with the kubeconfig's CA (see --ca)" } else { "" };
    ensure!(
        is_proxy(&client).await.with_context(|| format!("cannot ask {server}{advice}"))?,
        "{server} is not a tenantmux proxy, but the API server itself or another program. Only the proxy can explain \
         a view: name it with --server URL and --ca FILE, or use a kubeconfig that points at it"
    );

    let types = discovery::served_types(&client).await.with_context(|| format!("cannot ask {server}"))?;
    let kind = types.iter().find(|kind| kind.is_called(&args.resource));
    let kind = &kind.with_context(|| format!("the cluster has no resource type {:?}", args.resource))?.key;
    let target = format!("{EXPLAIN_PATH}?group={}&resource={}", escape(&kind.group), escape(&kind.resource));
    let reply = client::get(&client, &target, JSON).await;
    let report: Value = client::parse(reply.with_context(|| format!("cannot explain {}", args.resource))?.body())?;
    super::print(match args.output {
        Output::Table => table(&report)?,
        Output::Json => format!("{report:#}\n"),
    })
}

fn profile(args: &Args) -> anyhow::Result<Profile> {
    let mut profile = client::profile(args.kubeconfig.clone(), args.context.as_deref())?;
    let config = &mut profile.config;
    if let Some(server) = &args.server {
        (config.cluster_url, config.tls_server_name) = (server.parse()?, None);
    }
    if let Some(path) = &args.ca {
        let authorities = Pem::read("--ca", path)?.certificates()?;
        config.root_cert = Some(authorities.iter().map(|certificate| certificate.to_vec()).collect());
        config.accept_invalid_certs = false;
    }
    if args.as_user.is_some() {
        let user = &mut config.auth_info;
        (user.impersonate, user.impersonate_groups) = (args.as_user.clone(), Some(args.as_group.clone()));
    }
    Ok(profile)
}

/// The proxy asks which resource is meant. The API server refuses the path to a tenant, and lacks it for an administrator.
async fn is_proxy(client: &Client) -> anyhow::Result<bool> {
    let Err(error) = client::get(client, EXPLAIN_PATH, JSON).await else { return Ok(false) };
    match error.downcast_ref::<Refusal>().map(|refusal| (refusal.code, &refusal.message)) {
        Some((StatusCode::BAD_REQUEST, _)) => Ok(true),
        Some((StatusCode::NOT_FOUND, _)) => Ok(false),
        Some((StatusCode::FORBIDDEN, message)) if message.contains(EXPLAIN_PATH) => Ok(false),
        Some((StatusCode::UNAUTHORIZED, _)) => Err(error.context(
            "it refuses the kubeconfig's credential. The proxy takes a client certificate only with --client-ca, and \
             the API server takes no --proxy-only token",
        )),
        _ => Err(error),
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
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
    let named = everywhere.into_iter().chain(namespaces.map(|(name, names)| format!("{name}{}", only(names))));
    let views = &share["views"];
    let labelled = items(&views["labels"]).map(|selector| format!("those with the labels {selector}"));
    let claimed = views.get("claimedIn").map(|claims| match describe_share(claims, true).as_str() {
        "nothing" => "those claimed where you may list claims, which is nowhere".to_owned(),
        namespaces => format!("those claimed in {namespaces}"),
    });
    let parts: Vec<_> = named.chain(labelled).chain(claimed).collect();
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
    }
    let views = view_rows(access);
    if views.len() > 1 {
        write!(out, "\n{}", columns(&views)?)?;
    } else if rows.len() == 1 {
        writeln!(out, "\nNo binding lets this user list or watch {}.", text(&report["resource"]))?;
    }
    let omitted = ["grants", "views", "names"].into_iter().filter_map(|what| {
        let count = access["omitted"][what].as_u64().filter(|count| *count > 0)?;
        Some(format!("{count} of the {what}"))
    });
    let omitted = omitted.collect::<Vec<_>>().join(", ");
    if !omitted.is_empty() {
        writeln!(out, "\nThe report is too long, and leaves out {omitted}.")?;
    }
    Ok(out)
}

fn view_rows(access: &Value) -> Vec<Vec<String>> {
    let rows = items(&access["views"]).map(|view| {
        let cells = ["namespace", "binding", "role", "view"].map(|key| match (key, text(&view[key])) {
            ("namespace", "") => "(cluster)".to_owned(),
            (_, "") => "(none)".to_owned(),
            (_, cell) => cell.to_owned(),
        });
        let served = view["voidBecause"].as_str().map_or("yes".to_owned(), |why| format!("no, because {why}"));
        cells.into_iter().chain([served]).collect()
    });
    [["NAMESPACE", "BINDING", "ROLE", "VIEW", "SERVED"].map(str::to_owned).to_vec()].into_iter().chain(rows).collect()
}

fn columns(rows: &[Vec<String>]) -> Result<String, fmt::Error> {
    let rows: Vec<Vec<String>> = rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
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
