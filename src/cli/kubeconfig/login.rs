//! A person's login at an OIDC issuer, which the plugin `kubectl oidc-login` (int128/kubelogin) carries out.

use std::path::PathBuf;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::values::is_plain_https;

pub const INSTALL_HINT: &str = "Logging in needs kubectl and its plugin oidc-login, 1.32 or later: \
                                `kubectl krew install oidc-login`, or see https://github.com/int128/kubelogin";

/// Every flag of a login names these itself, since clap waives a `requires` whose target has a conflict.
const FOR_ACCOUNTS: [&str; 11] = [
    "service_account",
    "kubeconfig",
    "context",
    "pod_token",
    "token_file",
    "duration",
    "proxy_only",
    "audience",
    "secret_namespace",
    "project",
    "source_repo",
];

#[derive(Debug, clap::Args)]
#[group(id = "login", requires_all = ["issuer", "client_id"])]
#[command(next_help_heading = "Browser login")]
pub struct Login {
    /// Print a kubeconfig that logs its user in at this issuer, written exactly as in its tokens. Needs no cluster
    #[arg(long = "oidc-issuer", value_name = "URL", value_parser = parse_issuer)]
    #[arg(required = false, conflicts_with_all = FOR_ACCOUNTS)]
    issuer: String,
    /// The ID of a public client at the issuer, which becomes the tokens' audience
    #[arg(long = "oidc-client-id", value_name = "ID", value_parser = parse_client_id)]
    #[arg(required = false, conflicts_with_all = FOR_ACCOUNTS)]
    client_id: String,
    /// Scopes to ask for besides openid, such as email,groups,offline_access; repeatable
    #[arg(long = "oidc-extra-scope", value_name = "SCOPE", value_delimiter = ',', value_parser = parse_scope)]
    #[arg(conflicts_with_all = FOR_ACCOUNTS)]
    scopes: Vec<String>,
    /// The CA of the issuer's certificate, in PEM [default: the user's system roots]
    #[arg(long = "oidc-ca", value_name = "FILE", conflicts_with_all = FOR_ACCOUNTS)]
    pub(super) issuer_ca: Option<PathBuf>,
    /// Show a URL to open on any device, for machines without a browser [default: the local browser, with PKCE]
    #[arg(long = "oidc-device-flow", conflicts_with_all = FOR_ACCOUNTS)]
    device_flow: bool,
}

impl Login {
    /// The kubeconfig's `user`. It names no file, so it works on every machine.
    pub(super) fn user(&self, issuer_ca: Option<&str>) -> Value {
        let mut args = vec![
            "oidc-login".to_owned(),
            "get-token".to_owned(),
            format!("--oidc-issuer-url={}", self.issuer),
            format!("--oidc-client-id={}", self.client_id),
        ];
        // The plugin adds `openid` itself.
        let extra_scopes = self.scopes.iter().filter(|scope| *scope != "openid");
        args.extend(extra_scopes.map(|scope| format!("--oidc-extra-scope={scope}")));
        args.extend(issuer_ca.map(|pem| format!("--certificate-authority-data={}", STANDARD.encode(pem))));
        let flow = if self.device_flow {
            ["--grant-type=device-code", "--skip-open-browser"]
        } else {
            // Left to itself, the plugin drops PKCE where the issuer does not advertise it.
            ["--grant-type=authcode", "--oidc-pkce-method=S256"]
        };
        args.extend(flow.map(str::to_owned));
        json!({"exec": {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": "kubectl",
            "args": args,
            // Neither flow reads stdin, which stays with k9s or `apply -f -`.
            "interactiveMode": "Never",
            "installHint": INSTALL_HINT,
        }})
    }
}

/// A final slash stays: the plugin compares the text with what the issuer calls itself.
fn parse_issuer(text: &str) -> Result<String, &'static str> {
    if !is_plain_https(text) {
        return Err("expected an https URL without credentials, query or fragment, such as https://login.example.com");
    }
    if text.trim_end_matches('/').ends_with("/.well-known/openid-configuration") {
        return Err("expected the issuer itself, which is the `issuer` field of that document");
    }
    Ok(text.to_owned())
}

fn parse_client_id(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.trim() != text || !text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return Err("expected a client ID: printable ASCII, with no space at either end");
    }
    Ok(text.to_owned())
}

/// By RFC 6749, 3.3. That also keeps out the quotes that the plugin would read as CSV.
fn parse_scope(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte)) {
        return Err("expected scopes with commas between them and no spaces or quotes, such as email,groups");
    }
    Ok(text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::{super::Args, *};

    const LOGIN: [&str; 2] = ["--oidc-issuer=https://login.example/", "--oidc-client-id=kubectl"];

    fn refusal(flags: &[&str]) -> String {
        let error = Args::of_only(flags).unwrap_err().to_string();
        // The usage line below names every flag.
        error.split("Usage:").next().unwrap().to_owned()
    }

    #[test]
    fn each_value_stays_one_argument_of_the_plugin() {
        let flags = [
            LOGIN[0],
            "--oidc-client-id=--a b $(c)",
            "--oidc-extra-scope=openid,email",
            "--oidc-extra-scope=api://x/y",
        ];
        let user = Args::of_only(&flags).unwrap().login.unwrap().user(Some("ca"));
        let args = json!([
            "oidc-login",
            "get-token",
            "--oidc-issuer-url=https://login.example/",
            "--oidc-client-id=--a b $(c)",
            "--oidc-extra-scope=email",
            "--oidc-extra-scope=api://x/y",
            "--certificate-authority-data=Y2E=",
            "--grant-type=authcode",
            "--oidc-pkce-method=S256",
        ]);
        assert_eq!(user["exec"]["args"], args);
    }

    #[test]
    fn a_flag_for_accounts_is_refused_by_name() {
        for flag in [
            "--service-account=bot",
            "--kubeconfig=admin.yaml",
            "--context=admin",
            "--pod-token",
            "--token-file=/token",
            "--duration=8h",
            "--proxy-only",
            "--audience=proxy",
            "--secret-namespace=flux",
            "--project=pay",
            "--source-repo=*",
            "--format=argocd",
            "--format=flux",
        ] {
            let error = refusal(&[LOGIN[0], LOGIN[1], flag]);
            assert!(error.contains(flag.split('=').next().unwrap()) && error.contains("--oidc-issuer"), "{error}");
        }
    }

    #[test]
    fn a_part_of_a_login_is_never_ignored() {
        for flag in [LOGIN[1], "--oidc-extra-scope=email", "--oidc-ca=ca.pem", "--oidc-device-flow"] {
            let alone = refusal(&[flag]);
            assert!(alone.contains("--oidc-issuer") && !alone.contains("--service-account"), "{alone}");
            let for_account = refusal(&[flag, "-n=team-a", "--service-account=bot"]);
            assert!(for_account.contains("cannot be used with"), "{for_account}");
        }
        assert!(refusal(&[LOGIN[0]]).contains("--oidc-client-id"));
        assert!(refusal(&["-n=team-a"]).contains("--service-account"));
        assert!(refusal(&["--service-account=bot"]).contains("--namespace"));
    }

    #[test]
    fn a_bad_value_is_refused_with_the_cause() {
        for (flag, cause) in [
            ("--oidc-issuer=http://login.example", "https URL"),
            ("--oidc-issuer=https://ann:secret@login.example", "without credentials"),
            ("--oidc-issuer=https://login.example/.well-known/openid-configuration", "the issuer itself"),
            ("--oidc-client-id=", "a client ID"),
            ("--oidc-client-id=kubectl\r", "a client ID"),
            ("--oidc-extra-scope=email groups", "commas between them"),
            ("--oidc-extra-scope=email,", "commas between them"),
            ("--oidc-extra-scope=\"email\"", "quotes"),
            ("-n=team.a", "no dot"),
        ] {
            let error = refusal(&[LOGIN[0], LOGIN[1], flag]);
            assert!(error.contains(cause), "{flag}: {error}");
        }
    }
}
