//! `tenantmux kubeconfig`: prints credentials that reach the cluster through the proxy.

mod argocd;
mod args;
mod document;
mod login;
mod token;
mod values;

use std::{io::Write, path::Path, time::Duration};

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};

pub use self::{args::Args, values::parse_server};
use self::{
    args::Format,
    token::{Anchor, Token},
};
use super::client;
use crate::{api::Account, config::Authentication, pki::Pem};

/// Keeps a difference between the two clocks from passing for a shortened life.
const CLOCK_SKEW: Duration = Duration::from_mins(1);

pub async fn run(args: Args) -> anyhow::Result<()> {
    args.check()?;
    let ca = read_ca("--ca", args.ca.as_deref())?;
    if let Some(login) = &args.login {
        let user = login.user(read_ca("--oidc-ca", login.issuer_ca.as_deref())?.as_deref());
        print(&document::kubeconfig(&args, ca.as_deref(), &user)?)?;
        eprintln!("This kubeconfig holds no secret, so a whole team can share it.\n{}", login::INSTALL_HINT);
        return Ok(());
    }
    let account = args.account().context("give --namespace and --service-account, or --oidc-issuer")?;
    if args.pod_token {
        print(&document::render(&args, account, ca.as_deref(), None)?)?;
        eprintln!("{}", pod_token_note(&args, account));
    } else {
        with_stored_token(&args, account, ca.as_deref()).await?;
    }
    if args.format == Format::Argocd {
        eprintln!("{}", project_note(&args));
    }
    Ok(())
}

fn read_ca(flag: &str, path: Option<&Path>) -> anyhow::Result<Option<String>> {
    path.map(|path| document::certificates_only(flag, &Pem::read(flag, path)?)).transpose()
}

async fn with_stored_token(args: &Args, account: Account<'_>, ca: Option<&str>) -> anyhow::Result<()> {
    let client = client::connect(client::profile(args.kubeconfig.clone(), args.context.as_deref())?)?;
    let anchor = Anchor::plan(client, account.namespace, account.name).await?;

    // From here on a signal waits for the current call, so that the Secret is known to exist or not, and is removed.
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let uid = anchor.create(args.duration).await?;
    let outcome = tokio::select! {
        biased;
        _ = interrupt.recv() => Err(anyhow::anyhow!("interrupted")),
        _ = terminate.recv() => Err(anyhow::anyhow!("terminated")),
        outcome = issue_and_print(args, account, ca, &anchor, uid) => outcome,
    };
    match outcome {
        Ok(token) => {
            eprintln!("{}", token_notes(args, account, &token, &anchor));
            Ok(())
        }
        Err(error) => Err(anchor.abandon(error).await),
    }
}

async fn issue_and_print(
    args: &Args,
    account: Account<'_>,
    ca: Option<&str>,
    anchor: &Anchor,
    uid: String,
) -> anyhow::Result<Token> {
    let audience = args.proxy_only.then(|| args.audience.clone().unwrap_or(Authentication::default().audience));
    let token = anchor.request_token(uid, audience, args.duration).await?;
    print(&document::render(args, account, ca, Some(&token.text))?)?;
    Ok(token)
}

/// A closed pipe is an error here: nobody has the token then.
fn print(document: &str) -> anyhow::Result<()> {
    let mut stdout = std::io::stdout().lock();
    stdout.write_all(document.as_bytes()).and_then(|()| stdout.flush()).context("writing to stdout")
}

fn token_notes(args: &Args, account: Account, token: &Token, anchor: &Anchor) -> String {
    let mut lines = Vec::new();
    if token.life + CLOCK_SKEW < args.duration {
        lines.push(format!(
            "warning: the API server shortened the token's life from {} to {}",
            humantime::format_duration(args.duration),
            humantime::format_duration(token.life)
        ));
    }
    lines.push(format!("The token of {account} expires at {}.", token.expires));
    lines.push(format!("To revoke it: {}", anchor.delete_command()));
    lines.join("\n")
}

fn pod_token_note(args: &Args, account: Account) -> String {
    if args.format == Format::Argocd {
        format!("Argo CD's own accounts need `impersonate` on the ServiceAccount {account}.")
    } else {
        format!("This kubeconfig acts as whichever pod reads it, so run that pod as the ServiceAccount {account}.")
    }
}

fn project_note(args: &Args) -> String {
    let mut note = "Any AppProject whose destinations match this cluster can deploy through it, as `default` does \
                    until you lock it."
        .to_owned();
    if args.source_repo.is_empty() {
        note.push_str(" With --project and --source-repo, this command also prints a project that keeps to it.");
    }
    note
}
