//! `tenantmux kubeconfig`: prints credentials that reach the cluster through the proxy.

mod document;
mod token;

use std::{io::Write, path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use http::Uri;
use tokio::signal::unix::{SignalKind, signal};

use self::{
    document::Format,
    token::{Anchor, Token},
};
use super::client;
use crate::{config::Authentication, pki::Pem};

const EXAMPLES: &str = "\
The token comes from the API server and is bound to a new, empty Secret beside the ServiceAccount. Deleting that \
Secret revokes this token alone. The document goes to stdout; the expiry and the command that revokes go to stderr.

Examples:
  tenantmux kubeconfig --kubeconfig admin.yaml --server https://proxy.example.com --ca ca.pem \\
      --namespace team-a --service-account deployer > team-a.yaml

  tenantmux kubeconfig --server https://tenantmux.tenantmux.svc --ca ca.pem --proxy-only \\
      --namespace team-a --service-account argocd --format argocd | kubectl apply --server-side -f -";

/// The bounds of a TokenRequest.
const SHORTEST_LIFE: Duration = Duration::from_mins(10);
const LONGEST_LIFE: Duration = Duration::from_secs(1 << 32);
/// Keeps a difference between the two clocks from passing for a shortened life.
const CLOCK_SKEW: Duration = Duration::from_mins(1);

/// Print a tenant's kubeconfig, or its Argo CD or Flux Secret, with a revocable token
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Your own kubeconfig, used to request the token [default: $KUBECONFIG, ~/.kube/config or in-cluster]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context of your kubeconfig [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The proxy's address, as the tenant reaches it
    #[arg(long, value_name = "URL", value_parser = parse_server)]
    server: String,
    /// The CA of the proxy's certificate, in PEM [default: the tenant's system roots]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// The ServiceAccount's namespace
    #[arg(long, short = 'n', value_name = "NS", value_parser = parse_name)]
    namespace: String,
    /// The ServiceAccount that the token stands for; it must exist
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    service_account: String,
    /// The token's life, such as 8h or 90d; the API server may shorten it
    #[arg(long, default_value = "30d", value_parser = parse_life)]
    duration: Duration,
    /// Make a token that the proxy accepts and the API server refuses
    #[arg(long)]
    proxy_only: bool,
    /// With --proxy-only: the proxy's authentication.audience, if you changed it [default: tenantmux]
    #[arg(long, requires = "proxy_only", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    audience: Option<String>,
    /// What to print
    #[arg(long, value_enum, default_value_t = Format::Kubeconfig)]
    format: Format,
    /// The name of the context, or of the printed Secret and Argo CD's cluster [default: NS-SERVICEACCOUNT]
    #[arg(long, value_parser = parse_name)]
    name: Option<String>,
    /// The printed Secret's namespace [default: argocd for Argo CD, --namespace for Flux]
    #[arg(long, value_name = "NS", value_parser = parse_name)]
    secret_namespace: Option<String>,
    /// With --format argocd: the only project that may use the cluster
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    project: Option<String>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    ensure!(args.project.is_none() || args.format == Format::Argocd, "--project needs --format argocd");
    ensure!(
        args.secret_namespace.is_none() || args.format != Format::Kubeconfig,
        "--secret-namespace needs --format argocd or --format flux"
    );
    let ca = args.ca.as_deref().map(|path| document::certificates_only(&Pem::read("--ca", path)?)).transpose()?;
    let client = client::connect(client::profile(args.kubeconfig.clone(), args.context.as_deref())?)?;
    let anchor = Anchor::plan(client, &args.namespace, &args.service_account).await?;

    // From here on a signal waits for the current call, so that the Secret is known to exist or not, and is removed.
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let uid = anchor.create(args.duration).await?;
    let outcome = tokio::select! {
        biased;
        _ = interrupt.recv() => Err(anyhow::anyhow!("interrupted")),
        _ = terminate.recv() => Err(anyhow::anyhow!("terminated")),
        outcome = issue_and_print(&args, ca.as_deref(), &anchor, uid) => outcome,
    };
    match outcome {
        Ok(token) => {
            eprintln!("{}", notes(&args, &token, &anchor));
            Ok(())
        }
        Err(error) => Err(anchor.abandon(error).await),
    }
}

async fn issue_and_print(args: &Args, ca: Option<&str>, anchor: &Anchor, uid: String) -> anyhow::Result<Token> {
    let audience = args.proxy_only.then(|| args.audience.clone().unwrap_or(Authentication::default().audience));
    let token = anchor.request_token(uid, audience, args.duration).await?;
    let document = document::render(args, ca, &token.text)?;
    let mut stdout = std::io::stdout().lock();
    stdout.write_all(document.as_bytes()).and_then(|()| stdout.flush()).context("writing to stdout")?;
    Ok(token)
}

fn notes(args: &Args, token: &Token, anchor: &Anchor) -> String {
    let mut lines = Vec::new();
    if token.life + CLOCK_SKEW < args.duration {
        lines.push(format!(
            "warning: the API server shortened the token's life from {} to {}",
            humantime::format_duration(args.duration),
            humantime::format_duration(token.life)
        ));
    }
    lines.push(format!("The token of {}/{} expires at {}.", args.namespace, args.service_account, token.expires));
    lines.push(format!("To revoke it: {}", anchor.delete_command()));
    lines.join("\n")
}

fn parse_server(text: &str) -> Result<String, &'static str> {
    let has_host = text.parse::<Uri>().is_ok_and(|url| url.host().is_some_and(|host| !host.is_empty()));
    if !has_host || !text.starts_with("https://") || text.contains(['?', '#', '@']) {
        return Err("expected an https URL, such as https://proxy.example.com:8443");
    }
    Ok(text.trim_end_matches('/').to_owned())
}

/// These names go into URLs and into a command that the user may paste.
fn parse_name(text: &str) -> Result<String, &'static str> {
    let is_label = |label: &str| {
        label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
            && !label.is_empty()
            && label.trim_matches('-') == label
    };
    if text.len() > 253 || !text.split('.').all(is_label) {
        return Err("expected a Kubernetes name: lower-case letters, digits, and inner dashes or dots");
    }
    Ok(text.to_owned())
}

fn parse_life(text: &str) -> Result<Duration, String> {
    let life = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if !(SHORTEST_LIFE..=LONGEST_LIFE).contains(&life) {
        return Err("the API server issues tokens for at least 10 minutes and at most 136 years".to_owned());
    }
    Ok(life)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_are_checked_before_anything_is_created() {
        assert_eq!(parse_server("https://proxy.example:8443/").unwrap(), "https://proxy.example:8443");
        for server in ["proxy.example", "http://proxy.example", "https://", "https://a:b@proxy.example", "https://a/?b"]
        {
            assert!(parse_server(server).is_err(), "{server}");
        }
        assert!(parse_name("team-a.v2").is_ok());
        for name in ["", "..", "a/b", "Team", "-a", "a b", "a;b"] {
            assert!(parse_name(name).is_err(), "{name}");
        }
        assert_eq!(parse_life("90d"), Ok(Duration::from_hours(90 * 24)));
        for life in ["9m", "200y", "3600"] {
            assert!(parse_life(life).is_err(), "{life}");
        }
    }
}
