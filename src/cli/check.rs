//! `tenantmux check`: validates a config file as `serve` would, and shows what it means.

use std::{
    fmt::{self, Write as _},
    path::PathBuf,
    slice,
};

use anyhow::Context;

use crate::{
    api::Identity,
    authn::jwt::Issuers,
    config::{Config, Forwarding, Members, ShareChanges, Tenant, Unreadable, account_in_pattern},
};

const EXAMPLES: &str = "\
Needs no cluster and no network. Exits with 1 if the file is invalid, and names the line and column.

Examples:
  tenantmux check --config config/tenants.yaml
  kubectl get configmap NAME -o jsonpath='{.data.config\\.yaml}' | tenantmux check --config /dev/stdin";

/// Validate a config file, and show each tenant's effective settings
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The config file, in YAML or JSON
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let config = Config::load(&args.config)?;
    Issuers::new(&config.authentication.jwt).with_context(|| format!("config file {}", args.config.display()))?;
    for warning in shadowed_subjects(&config) {
        eprintln!("warning: {warning}");
    }
    super::print(format!("{} is valid\n{}", args.config.display(), summary(&config)?))
}

fn summary(config: &Config) -> Result<String, fmt::Error> {
    let mut text = String::new();
    for tenant in &config.tenants {
        let narrowing = tenant.narrowing("").map_or("not narrowed".to_owned(), |only| format!("narrowed to {only}"));
        let (name, Members { users, groups }) = (&tenant.name, &tenant.members);
        if tenant.members.are_patterns() {
            writeln!(text, "tenant {name}/{{namespace}}, one for each namespace: users {users:?}, {narrowing}")?;
        } else {
            writeln!(text, "tenant {name}: users {users:?}, groups {groups:?}, {narrowing}")?;
        }
        writeln!(text, "  {}", policy(config, Some(tenant)))?;
    }
    writeln!(text, "every other caller:\n  {}", policy(config, None))?;
    for (resource, mode) in config.cache_modes() {
        writeln!(text, "resource {resource}: {mode}")?;
    }
    for issuer in &config.authentication.jwt {
        writeln!(text, "issuer {}: audiences {:?}", issuer.url, issuer.audiences)?;
    }
    if config.forwarding == Forwarding::Token {
        writeln!(text, "forwarding: with each caller's own token")?;
    }
    Ok(text)
}

fn policy(config: &Config, tenant: Option<&Tenant>) -> String {
    let limits = config.limits(tenant);
    let unreadable = match config.unreadable(tenant) {
        Unreadable::Forbidden => "forbidden",
        Unreadable::Empty => "empty",
    };
    let changes = match config.share_changes(tenant) {
        ShareChanges::Live => "live",
        ShareChanges::Relist => "relist",
    };
    format!(
        "unreadable: {unreadable}, watches: {}, requestsPerSecond: {}, burst: {}, concurrentLists: {}, bufferedBytes: {}, \
         shareChanges: {changes}",
        limits.watches, limits.requests_per_second, limits.burst, limits.concurrent_lists, limits.buffered_bytes
    )
}

/// Users, groups and patterns that another entry takes, so that naming them has no effect.
pub(super) fn shadowed_subjects(config: &Config) -> Vec<String> {
    let entry_of = |user: &str| {
        // In a namespace that no entry is likely to name.
        let sample = if account_in_pattern(user).is_some() { user.replace('*', "0-0") } else { user.to_owned() };
        let identity = Identity::of_user(&sample).ok()?;
        config.tenant_of(identity.user(), identity.groups())
    };
    let mut warnings = Vec::new();
    for tenant in &config.tenants {
        let Members { users, groups } = &tenant.members;
        let users = users.iter().map(|user| ("user", user, entry_of(user)));
        let groups = groups.iter().map(|group| ("group", group, config.tenant_of("", slice::from_ref(group))));
        for (kind, subject, winner) in users.chain(groups) {
            if let Some(winner) = winner.filter(|winner| winner.name != tenant.name) {
                let is_by_order = winner.members.are_patterns() == tenant.members.are_patterns();
                let why = if is_by_order { "which comes first" } else { "since entries without a pattern win" };
                let (tenant, winner) = (&tenant.name, &winner.name);
                warnings.push(format!("tenant {tenant}: the {kind} {subject:?} belongs to {winner}, {why}"));
            }
        }
    }
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_summary_shows_inherited_settings() {
        let config = Config::parse(include_bytes!("../../config/tenants.yaml")).unwrap();
        let summary = summary(&config).unwrap();
        let team =
            "narrowed to team-a, team-a-*\n  unreadable: empty, watches: 2000, requestsPerSecond: 200, burst: 1000,";
        assert!(summary.contains(team) && summary.contains("resource secrets: forward\n"), "{summary}");
        assert!(shadowed_subjects(&config).is_empty());
    }

    #[test]
    fn a_subject_that_an_earlier_entry_takes_is_pointed_out() {
        let text = "tenants:
          - {name: all, match: {groups: ['system:serviceaccounts:ci']}}
          - {name: one, match: {users: ['system:serviceaccount:ci:bot', bob]}}";
        assert_eq!(
            shadowed_subjects(&Config::parse(text.as_bytes()).unwrap()),
            [r#"tenant one: the user "system:serviceaccount:ci:bot" belongs to all, which comes first"#]
        );
    }

    #[test]
    fn a_pattern_that_can_never_apply_is_pointed_out() {
        let warnings = |other: &str| {
            let teams = "{name: teams, match: {users: ['system:serviceaccount:*:argocd']}}";
            let text = format!("tenants: [{teams}, {{name: later, match: {other}}}]");
            shadowed_subjects(&Config::parse(text.as_bytes()).unwrap()).concat()
        };
        assert_eq!(warnings("{groups: ['system:serviceaccounts:ci']}"), "");
        assert_eq!(warnings("{users: ['system:serviceaccount:ci:argocd']}"), "");
        assert!(warnings("{users: ['system:serviceaccount:*:argocd']}").ends_with("to teams, which comes first"));
        assert!(warnings("{groups: ['system:serviceaccounts']}").ends_with("since entries without a pattern win"));
    }
}
