//! A team's cluster in Argo CD, and the project that keeps the team to it.

use serde_json::{Value, json};

use super::args::Args;
use crate::api::Account;

/// Prints the token in the file `$1` as a credential that lasts 10 s.
///
/// client-go keeps one without an expiry until a request fails with 401, and Argo CD answers that by dropping its
/// cache, or a whole type. The path is an argument, so no shell ever parses it.
const READ_TOKEN: &str = concat!(
    r#"token=$(cat "$1") && expiry=$(date -u -d @$(($(date +%s) + 10)) +%Y-%m-%dT%H:%M:%SZ) && "#,
    r#"printf '{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","#,
    r#""status":{"token":"%s","expirationTimestamp":"%s"}}' "$token" "$expiry""#,
);

pub fn cluster(args: &Args, account: Account, ca: Option<&str>, token: Option<&str>) -> Value {
    let name = args.name();
    // Argo CD keys clusters by URL, so each team needs its own. `/t/` is only a label; `/as/` names whom to act as.
    let (prefix, mut config) = if let Some(token) = token {
        (format!("t/{name}"), json!({"bearerToken": token}))
    } else {
        let plugin = json!({
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": "sh",
            "args": ["-c", READ_TOKEN, "sh", args.token_file],
        });
        (format!("as/{account}"), json!({"execProviderConfig": plugin}))
    };
    config["tlsClientConfig"] = ca.map_or_else(|| json!({}), |ca| json!({"caData": ca}));
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "namespace": home(args), "labels": {"argocd.argoproj.io/secret-type": "cluster"}},
        // No `namespaces` key: with one, Argo CD opens a watch per namespace.
        "stringData": {
            "name": name,
            "server": format!("{}/{prefix}", args.server),
            "project": args.project,
            "config": config.to_string(),
        },
    })
}

/// Only with `--source-repo`, so that a command that renews a token never overwrites a project that exists.
pub fn project(args: &Args) -> Option<Value> {
    let name = args.project.as_ref().filter(|_| !args.source_repo.is_empty())?;
    Some(json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "AppProject",
        "metadata": {"name": name, "namespace": home(args)},
        "spec": {
            "sourceRepos": args.source_repo,
            // By name, as Argo CD would read an IPv6 address as a pattern. RBAC decides the namespaces.
            "destinations": [{"name": args.name(), "namespace": "*"}],
            "permitOnlyProjectScopedClusters": true,
        },
    }))
}

fn home(args: &Args) -> &str {
    args.secret_namespace.as_deref().unwrap_or("argocd")
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Output};

    use jiff::Timestamp;

    use super::*;

    fn run_plugin(token_file: &std::path::Path) -> Output {
        let args = Args::of(&["--pod-token", "--format=argocd", "--token-file", token_file.to_str().unwrap()]).unwrap();
        let secret = cluster(&args, args.account().unwrap(), None, None);
        assert_eq!(secret["stringData"]["server"], "https://proxy.example/as/team-a/bot");
        let config: Value = serde_json::from_str(secret["stringData"]["config"].as_str().unwrap()).unwrap();
        let plugin = &config["execProviderConfig"];
        let arguments = plugin["args"].as_array().unwrap().iter().map(|argument| argument.as_str().unwrap());
        Command::new(plugin["command"].as_str().unwrap()).args(arguments).env("TZ", "EAST-9").output().unwrap()
    }

    #[test]
    fn the_plugin_reads_any_path_and_its_credential_soon_expires() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join(r#"a b'c"d $(exit 1) `e`; %s \n *"#);
        let missing = run_plugin(&file);
        assert!(!missing.status.success() && missing.stdout.is_empty(), "{missing:?}");

        std::fs::write(&file, "t0.k-e_n\n").unwrap();
        let before = Timestamp::now().as_second();
        let credential: Value = serde_json::from_slice(&run_plugin(&file).stdout).unwrap();
        assert_eq!(credential["status"]["token"], "t0.k-e_n");
        let expiry: Timestamp = credential["status"]["expirationTimestamp"].as_str().unwrap().parse().unwrap();
        assert!((before..=Timestamp::now().as_second()).contains(&(expiry.as_second() - 10)), "{expiry}");
    }

    #[test]
    fn a_project_is_printed_only_for_repositories_and_keeps_to_its_cluster() {
        assert_eq!(project(&Args::of(&["--format=argocd", "--project=pay"]).unwrap()), None);
        let args = Args::of(&["--format=argocd", "--project=pay", "--source-repo=a/*", "--source-repo=b"]).unwrap();
        let spec = json!({
            "sourceRepos": ["a/*", "b"],
            "destinations": [{"name": "team-a-bot", "namespace": "*"}],
            "permitOnlyProjectScopedClusters": true,
        });
        assert_eq!(project(&args).unwrap()["spec"], spec);
    }
}
