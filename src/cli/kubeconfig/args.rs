//! The flags of `tenantmux kubeconfig`, and which of them go together.

use std::{path::PathBuf, time::Duration};

use anyhow::ensure;
use http::Uri;

use super::{
    login::Login,
    values::{parse_life, parse_name, parse_path, parse_repository, parse_server},
};
use crate::api::{Account, strip_prefixes};

const EXAMPLES: &str = "\
The token comes from the API server and is bound to a new, empty Secret beside the ServiceAccount. Deleting that \
Secret revokes this token alone. With --pod-token or --oidc-issuer there is no token, and the document can be \
shared or kept in git. The document goes to stdout, and notes go to stderr.

Examples:
  tenantmux kubeconfig --kubeconfig admin.yaml --server https://proxy.example.com --ca ca.pem \\
      --namespace team-a --service-account deployer > team-a.yaml

  tenantmux kubeconfig --server https://proxy.example.com --ca ca.pem \\
      --oidc-issuer https://login.example.com --oidc-client-id tenantmux \\
      --oidc-extra-scope email,groups,offline_access > people.yaml

  tenantmux kubeconfig --pod-token --server https://tenantmux.tenantmux.svc --ca ca.pem \\
      --namespace team-a --service-account argocd --format argocd \\
      --project team-a --source-repo 'https://git.example.com/team-a/*' | kubectl apply --server-side -f -";

const POD_TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// A kubeconfig for kubectl, helm and operators
    Kubeconfig,
    /// A cluster Secret for Argo CD
    Argocd,
    /// A Secret for a Flux object's spec.kubeConfig.secretRef
    Flux,
}

/// Print a tenant's kubeconfig, or its Argo CD or Flux Secret, with a revocable token, a browser login or a pod's token
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Your own kubeconfig, used to request the token [default: $KUBECONFIG, ~/.kube/config or in-cluster]
    #[arg(long, value_name = "FILE")]
    pub(super) kubeconfig: Option<PathBuf>,
    /// The context of your kubeconfig [default: its current one]
    #[arg(long, value_name = "NAME")]
    pub(super) context: Option<String>,
    /// The proxy's address, as the tenant reaches it
    #[arg(long, value_name = "URL", value_parser = parse_server)]
    pub(super) server: String,
    /// The CA of the proxy's certificate, in PEM [default: the tenant's system roots]
    #[arg(long, value_name = "FILE")]
    pub(super) ca: Option<PathBuf>,
    /// The ServiceAccount's namespace, and the context's; optional with --oidc-issuer
    #[arg(long, short = 'n', value_name = "NS", value_parser = parse_name, required_unless_present = "login")]
    pub(super) namespace: Option<String>,
    /// The ServiceAccount that the client acts as; without --pod-token it must exist
    #[arg(long, value_name = "NAME", value_parser = parse_name, required_unless_present = "login")]
    service_account: Option<String>,
    /// Print no token: the client reads that of its own pod. Needs no cluster
    #[arg(long, conflicts_with = "duration")]
    pub(super) pod_token: bool,
    /// With --pod-token: where the pod has its token
    #[arg(long, value_name = "PATH", requires = "pod_token", default_value = POD_TOKEN, value_parser = parse_path)]
    pub(super) token_file: String,
    /// The token's life, such as 8h or 90d; the API server may shorten it
    #[arg(long, default_value = "30d", value_parser = parse_life)]
    pub(super) duration: Duration,
    /// Make a token that the proxy accepts and the API server refuses
    #[arg(long)]
    pub(super) proxy_only: bool,
    /// With --proxy-only: the proxy's authentication.audience, if you changed it [default: tenantmux]
    #[arg(long, requires = "proxy_only", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(super) audience: Option<String>,
    /// What to print
    #[arg(long, value_enum, default_value_t = Format::Kubeconfig)]
    pub(super) format: Format,
    /// The name of the context, or of the printed Secret and Argo CD's cluster [default: NS-SERVICEACCOUNT; for a
    /// login, the proxy's address]
    #[arg(long, value_parser = parse_name)]
    pub(super) name: Option<String>,
    /// The printed Secret's namespace [default: argocd for Argo CD, --namespace for Flux]
    #[arg(long, value_name = "NS", value_parser = parse_name)]
    pub(super) secret_namespace: Option<String>,
    /// With --format argocd: the project to add the cluster to. This keeps no other project from using it
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    pub(super) project: Option<String>,
    /// With --project: also print an AppProject that deploys only to this cluster and from this repository; repeatable
    #[arg(long, value_name = "URL", requires = "project", value_parser = parse_repository)]
    pub(super) source_repo: Vec<String>,
    #[command(flatten)]
    pub(super) login: Option<Login>,
}

impl Args {
    pub(super) fn check(&self) -> anyhow::Result<()> {
        ensure!(self.project.is_none() || self.format == Format::Argocd, "--project needs --format argocd");
        ensure!(
            self.secret_namespace.is_none() || self.format != Format::Kubeconfig,
            "--secret-namespace needs --format argocd or --format flux"
        );
        ensure!(
            self.login.is_none() || self.format == Format::Kubeconfig,
            "--oidc-issuer cannot be used with --format argocd or --format flux: a controller has no browser to log \
             in with. Use --service-account for it"
        );
        // Without a token to request, no API server is asked that would notice.
        ensure!(
            self.namespace.as_ref().is_none_or(|namespace| namespace.len() <= 63 && !namespace.contains('.')),
            "--namespace: a namespace's name has no dot and at most 63 characters"
        );
        if !self.pod_token {
            return Ok(());
        }
        ensure!(
            self.format != Format::Flux,
            "--format flux cannot use --pod-token: Flux refuses a spec.kubeConfig that names a file, since a tenant \
             could read the controller's token that way. Leave --format out, and give that kubeconfig to the \
             controller itself"
        );
        ensure!(
            !self.proxy_only,
            "--proxy-only cannot change a pod's token. Give the pod a projected token for the proxy's audience, and \
             name it with --token-file"
        );
        ensure!(
            self.format != Format::Argocd || matches!(strip_prefixes(self.server.parse::<Uri>()?.path()).0, Ok(None)),
            "--server must not have the prefix /as/, which is added from --namespace and --service-account"
        );
        Ok(())
    }

    /// A login has none.
    pub(super) fn account(&self) -> Option<Account<'_>> {
        Some(Account { namespace: self.namespace.as_deref()?, name: self.service_account.as_deref()? })
    }

    /// Of the context, the Secret and Argo CD's cluster.
    pub(super) fn name(&self) -> String {
        self.name.clone().unwrap_or_else(|| match self.account() {
            Some(account) => format!("{}-{}", account.namespace, account.name),
            // Two clusters' kubeconfigs can then be merged.
            None => self.server.trim_start_matches("https://").to_owned(),
        })
    }

    #[cfg(test)]
    pub(super) fn of(flags: &[&str]) -> anyhow::Result<Self> {
        Self::of_only(&[&["-n=team-a", "--service-account=bot"], flags].concat())
    }

    #[cfg(test)]
    pub(super) fn of_only(flags: &[&str]) -> anyhow::Result<Self> {
        use clap::{Args as _, FromArgMatches};

        let line = ["kubeconfig", "--server=https://proxy.example/"];
        let command = Self::augment_args(clap::Command::new("kubeconfig").args_override_self(true));
        let args = Self::from_arg_matches(&command.try_get_matches_from([&line, flags].concat())?)?;
        args.check().map(|()| args)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_that_do_not_go_together_are_refused_with_the_cause() {
        let cases: [(&[&str], &str); 10] = [
            (&["--pod-token", "--format=flux"], "Flux refuses a spec.kubeConfig that names a file"),
            (&["--pod-token", "--duration=8h"], "--duration"),
            (&["--pod-token", "--proxy-only"], "--token-file"),
            (&["--pod-token", "--token-file=token"], "absolute path"),
            (&["--pod-token", "-n=team.a"], "no dot"),
            (&["--pod-token", "--format=argocd", "--server=https://proxy.example/as/a/b"], "prefix /as/"),
            (&["--pod-token", "--format=argocd", "--server=https://proxy.example/t/x/as/a/b"], "prefix /as/"),
            (&["--token-file=/token"], "--pod-token"),
            (&["--format=argocd", "--source-repo=*"], "--project"),
            (&["--format=argocd", "--project=a", "--source-repo="], "repository's URL"),
        ];
        for (flags, cause) in cases {
            let error = Args::of(flags).unwrap_err().to_string();
            assert!(error.contains(cause), "{flags:?}: {error}");
        }
    }
}
