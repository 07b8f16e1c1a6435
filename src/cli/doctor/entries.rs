//! Entries of the config that match nobody. Whoever they were meant for has the defaults, and is not narrowed.

use super::{finding::Finding, survey::Survey};
use crate::{api::split_service_account, cli::check::shadowed_subjects, config::account_in_pattern};

const ALL_ACCOUNTS: &str = "system:serviceaccounts";
/// Both an account's user name and its groups start so.
const OF_ACCOUNTS: &str = "system:serviceaccount";

pub fn unmatched(survey: &Survey) -> Vec<Finding> {
    let config = &survey.install.config;
    let mut findings = Vec::new();
    for entry in &config.tenants {
        let users = entry.members.users.iter().map(|user| (false, user));
        for (is_group, name) in users.chain(entry.members.groups.iter().map(|group| (true, group))) {
            let subject =
                format!("The {} {name:?} of the entry {}", if is_group { "group" } else { "user" }, entry.name);
            if name.starts_with(OF_ACCOUNTS) && !has_account(survey, is_group, name) {
                findings.push(Finding::problem(
                    format!("{subject} matches no ServiceAccount."),
                    "Correct the name, create the account, or remove the name from the entry. An account is the user \
                     system:serviceaccount:NAMESPACE:NAME, in the group system:serviceaccounts:NAMESPACE.",
                ));
            } else if !name.starts_with("system:") && !survey.rbac.subjects.contains(&(is_group, name.as_str().into()))
            {
                // Kubernetes keeps no list of people, and they may have their rights under another name.
                findings.push(Finding::note(
                    format!("{subject} is named by no binding, so it may be misspelt."),
                    "Compare it with what `kubectl auth whoami` shows to such a caller.",
                ));
            }
        }
    }
    let cure = "Remove the name from one of the two entries, or change their order.";
    findings.extend(shadowed_subjects(config).iter().map(|warning| Finding::problem(format!("In {warning}."), cure)));
    findings
}

fn has_account(survey: &Survey, is_group: bool, name: &str) -> bool {
    if is_group {
        let namespace = name.strip_prefix(ALL_ACCOUNTS).and_then(|rest| rest.strip_prefix(':'));
        name == ALL_ACCOUNTS || namespace.is_some_and(|namespace| survey.accounts_in(namespace).next().is_some())
    } else if let Some(wanted) = account_in_pattern(name) {
        survey.accounts.iter().filter_map(|user| split_service_account(user)).any(|(_, account)| account == wanted)
    } else {
        survey.accounts.contains(name)
    }
}
