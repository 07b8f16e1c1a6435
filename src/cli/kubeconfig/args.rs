//! The flags of `tenantmux kubeconfig`, and which of them go together.

use std::{path::PathBuf, time::Duration};

use anyhow::ensure;
use http::Uri;

const EXAMPLES: &str = "\
The token comes from the API server and is bound to a new, empty Secret beside the ServiceAccount. Deleting that \
Secret revokes this token alone. With --pod-token there is no token, and the document can be kept in git. The \
document goes to stdout, and notes go to stderr.

Examples:
  tenantmux kubeconfig --kubeconfig admin.yaml --server https://proxy.example.com --ca ca.pem \\
      --namespace team-a --service-account deployer > team-a.yaml

  tenantmux kubeconfig --pod-token --server https://tenantmux.tenantmux.svc --ca ca.pem \\
      --namespace team-a --service-account argocd --format argocd \\
      --project team-a --source-repo 'https://git.example.com/team-a/*' | kubectl apply --server-side -f -";

const POD_TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";
/// The bounds of a TokenRequest.
const SHORTEST_LIFE: Duration = Duration::from_mins(10);
const LONGEST_LIFE: Duration = Duration::from_secs(1 << 32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// A kubeconfig for kubectl, helm and operators
    Kubeconfig,
    /// A cluster Secret for Argo CD
    Argocd,
    /// A Secret for a Flux object's spec.kubeConfig.secretRef
    Flux,
}

/// Print a tenant's kubeconfig, or its Argo CD or Flux Secret, with a revocable token or with none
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
    /// The ServiceAccount's namespace
    #[arg(long, short = 'n', value_name = "NS", value_parser = parse_name)]
    pub(super) namespace: String,
    /// The ServiceAccount that the client acts as; without --pod-token it must exist
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    pub(super) service_account: String,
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
    /// The name of the context, or of the printed Secret and Argo CD's cluster [default: NS-SERVICEACCOUNT]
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
}

impl Args {
    pub(super) fn check(&self) -> anyhow::Result<()> {
        ensure!(self.project.is_none() || self.format == Format::Argocd, "--project needs --format argocd");
        ensure!(
            self.secret_namespace.is_none() || self.format != Format::Kubeconfig,
            "--secret-namespace needs --format argocd or --format flux"
        );
        // With --pod-token, no API server is asked that would notice.
        ensure!(
            self.namespace.len() <= 63 && !self.namespace.contains('.'),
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
            self.format != Format::Argocd || !self.server.parse::<Uri>()?.path().starts_with("/as/"),
            "--server must not have the prefix /as/, which is added from --namespace and --service-account"
        );
        Ok(())
    }

    /// Of the context, the Secret and Argo CD's cluster.
    pub(super) fn name(&self) -> String {
        self.name.clone().unwrap_or_else(|| format!("{}-{}", self.namespace, self.service_account))
    }

    #[cfg(test)]
    pub(super) fn of(flags: &[&str]) -> anyhow::Result<Self> {
        use clap::{Args as _, FromArgMatches};

        let line = ["kubeconfig", "--server=https://proxy.example/", "-n=team-a", "--service-account=bot"];
        let command = Self::augment_args(clap::Command::new("kubeconfig").args_override_self(true));
        let args = Self::from_arg_matches(&command.try_get_matches_from([&line, flags].concat())?)?;
        args.check().map(|()| args)
    }
}

pub fn parse_server(text: &str) -> Result<String, &'static str> {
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

fn parse_path(text: &str) -> Result<String, &'static str> {
    if !text.starts_with('/') || text.contains(char::is_control) {
        return Err("expected an absolute path inside the pod, such as /var/run/secrets/tenantmux/token");
    }
    Ok(text.to_owned())
}

fn parse_repository(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.contains(char::is_whitespace) {
        return Err("expected one repository's URL, or a pattern such as https://git.example.com/team-a/*");
    }
    Ok(text.to_owned())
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

    #[test]
    fn flags_that_do_not_go_together_are_refused_with_the_cause() {
        let cases: [(&[&str], &str); 9] = [
            (&["--pod-token", "--format=flux"], "Flux refuses a spec.kubeConfig that names a file"),
            (&["--pod-token", "--duration=8h"], "--duration"),
            (&["--pod-token", "--proxy-only"], "--token-file"),
            (&["--pod-token", "--token-file=token"], "absolute path"),
            (&["--pod-token", "-n=team.a"], "no dot"),
            (&["--pod-token", "--format=argocd", "--server=https://proxy.example/as/a/b"], "prefix /as/"),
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
