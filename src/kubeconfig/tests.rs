use std::fs;

use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Origin, Profile};
use crate::files::WatchedFiles;

const PLAIN: &str = "
current-context: c
contexts: [{name: c, context: {cluster: k, user: u}}]
clusters: [{name: k, cluster: {server: 'https://k.example'}}]
users: [{name: u, user: {token: s3cret, exec: {command: login}}}]
";

/// Loads the files whose names start with `config`, merged.
fn load(files: &[(&str, &str)]) -> Result<(Profile, TempDir), String> {
    let dir = TempDir::new().unwrap();
    for (name, text) in files {
        fs::write(dir.path().join(name), text).unwrap();
    }
    let names = files.iter().map(|(name, _)| *name).filter(|name| name.starts_with("config"));
    let origin = Origin::Defaults(names.chain(["absent"]).map(|name| dir.path().join(name)).collect());
    let profile = Profile::load(&origin, None, &mut WatchedFiles::default()).map_err(|error| format!("{error:#}"))?;
    Ok((profile, dir))
}

fn meaning(text: &str) -> Value {
    let (Profile { config, certificate }, _) = load(&[("config", text)]).unwrap_or_else(|why| panic!("{why}: {text}"));
    json!({
        "server": config.cluster_url.to_string(), "name": config.tls_server_name, "roots": config.root_cert,
        "insecure": config.accept_invalid_certs, "user": config.auth_info, "certificate": certificate.is_some(),
    })
}

#[test]
fn an_empty_field_is_an_absent_one() {
    let fields = [
        ("server:", "certificate-authority certificate-authority-data insecure-skip-tls-verify tls-server-name"),
        ("server:", "proxy-url disable-compression extensions"),
        ("token:", "tokenFile client-certificate client-certificate-data client-key client-key-data username password"),
        ("token:", "as as-uid as-groups as-user-extra auth-provider extensions"),
        ("command:", "args env installHint interactiveMode provideClusterInfo"),
        ("user: u", "namespace extensions"),
    ];
    for (before, keys) in fields {
        for (key, empty) in keys.split(' ').flat_map(|key| ["''", "null", "[]", "{}"].map(|empty| (key, empty))) {
            assert_eq!(meaning(&PLAIN.replace(before, &format!("{key}: {empty}, {before}"))), meaning(PLAIN), "{key}");
        }
    }
    assert_eq!(meaning(&PLAIN.replace("s3cret", "''"))["user"]["token"], Value::Null);
}

#[test]
fn a_plugins_arguments_and_variables_stay_as_written() {
    let exec = "command: bin/login, args: ['', 8080, 007, no, true], env: [{name: A, value: ''}, {name: B, value: }]";
    let (profile, dir) = load(&[("config", &PLAIN.replace("command: login", exec))]).unwrap();
    let expected = json!({
        "command": dir.path().join("bin/login"),
        "args": ["", "8080", "007", "no", "true"],
        "env": [{"name": "A", "value": ""}, {"name": "B", "value": ""}],
        "provideClusterInfo": false,
    });
    assert_eq!(json!(profile.config.auth_info.exec), expected);
    assert_eq!(meaning(&PLAIN.replace("server:", "insecure-skip-tls-verify: yes, server:"))["insecure"], true);
}

#[test]
fn the_first_file_to_name_something_wins_and_unused_entries_do_not_matter() {
    let first = "current-context: ''\nusers: [{name: u, user: {tokenFile: token}}, {name: odd, user: {exec: 7}}]";
    let (profile, _) = load(&[("config-1", first), ("config-2", PLAIN), ("token", "\u{feff}filed\r\n")]).unwrap();
    assert_eq!(profile.config.auth_info.token.unwrap().expose_secret(), "filed");
}

#[test]
fn a_token_stands_in_only_for_a_file_that_cannot_be_read() {
    let both = PLAIN.replace("token:", "tokenFile: token, token:");
    for (file, expected) in [("token", "filed"), ("other", "s3cret")] {
        let (profile, _) = load(&[("config", &both), (file, "filed")]).unwrap();
        assert_eq!(profile.config.auth_info.token.unwrap().expose_secret(), expected);
    }
}

#[test]
fn an_error_names_its_cause_and_quotes_no_credential() {
    for (from, to, cause) in [
        ("s3cret,", "s3cret, [,", "bad YAML"),
        ("s3cret", "'Bearer s3cret'", "its token has a space"),
        ("current-context: c", "", "no current-context"),
        ("current-context: c", "current-context: 1.30", "current-context needs quotes"),
        ("command: login", "command: login, args: [1.10]", "put it in quotes"),
        ("command: login", "command: login, args: --secret=s3cret", "string, expected a sequence"),
        ("cluster: k,", "cluster: other,", "no cluster \"other\""),
        ("server:", "proxy-url: 'http://p', server:", "proxy-url is not supported"),
        ("server:", "certificate-authority-data: '-----BEGIN', server:", "certificate-authority-data is not base64"),
        ("server:", "certificate-authority-data: YQ==, server:", "holds no PEM certificate"),
        ("token:", "client-certificate-data: YQ==, token:", "no client-key"),
    ] {
        let error = load(&[("config", &PLAIN.replace(from, to))]).err().unwrap();
        assert!(error.contains(cause) && !error.contains("s3cret"), "{error}");
    }
}
