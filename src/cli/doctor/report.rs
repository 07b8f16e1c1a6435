//! The findings, as text or JSON.

use std::fmt::{self, Write};

use clap::ValueEnum;
use serde::Serialize;

use super::{Args, Check, finding::Finding, survey::Survey};
use crate::cli::printable;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    proxy_user: String,
    config: String,
    /// The accounts, users and groups whose rights were looked at.
    callers: usize,
    skipped: Vec<Check>,
    problems: Vec<Entry>,
    notes: Vec<Entry>,
    /// So that a pasted command goes to the cluster that was checked.
    #[serde(skip)]
    kubectl_flags: Vec<String>,
}

#[derive(Serialize)]
struct Entry {
    check: Check,
    message: String,
    cure: String,
    command: Option<String>,
}

impl Report {
    pub(super) fn new(survey: &Survey, args: &Args) -> Self {
        let kubeconfig = args.kubeconfig.iter().map(|path| ["--kubeconfig".to_owned(), path.display().to_string()]);
        let context = args.context.iter().map(|name| ["--context".to_owned(), name.clone()]);
        Self {
            proxy_user: survey.install.identity.user().to_owned(),
            config: survey.install.config_origin.clone(),
            callers: survey.callers.len(),
            skipped: args.skip.clone(),
            problems: Vec::new(),
            notes: Vec::new(),
            kubectl_flags: kubeconfig.chain(context).flatten().collect(),
        }
    }

    pub(super) fn add(&mut self, check: Check, findings: Vec<Finding>) {
        for Finding { is_problem, message, cure, command } in findings {
            let command = command.and_then(|command| command.line(&self.kubectl_flags));
            let entry = Entry { check, message: printable(&message), cure: printable(&cure), command };
            if is_problem { &mut self.problems } else { &mut self.notes }.push(entry);
        }
    }

    pub fn has_problems(&self) -> bool {
        !self.problems.is_empty()
    }

    pub fn text(&self) -> Result<String, fmt::Error> {
        let mut out = String::new();
        writeln!(out, "Proxy:    {}", printable(&self.proxy_user))?;
        writeln!(out, "Config:   {}", printable(&self.config))?;
        writeln!(out, "Callers:  {}", self.callers)?;
        if !self.skipped.is_empty() {
            writeln!(out, "Skipped:  {}", self.skipped.iter().copied().map(name).collect::<Vec<_>>().join(", "))?;
        }
        for (heading, entries) in [("Problem", &self.problems), ("Note", &self.notes)] {
            for Entry { check, message, cure, command } in entries {
                writeln!(out, "\n{heading} ({}): {message}\n  Cure: {cure}", name(*check))?;
                if let Some(command) = command {
                    writeln!(out, "    {command}")?;
                }
            }
        }
        match self.problems.len() {
            0 => writeln!(out, "\nNo problems.")?,
            1 => writeln!(out, "\n1 problem.")?,
            count => writeln!(out, "\n{count} problems.")?,
        }
        Ok(out)
    }
}

fn name(check: Check) -> String {
    check.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}
