//! The documents that carry a token to kubectl, Argo CD and Flux.

use anyhow::Context;
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::Args;
use crate::pki::Pem;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// A kubeconfig for kubectl, helm and operators
    Kubeconfig,
    /// A cluster Secret for Argo CD
    Argocd,
    /// A Secret for a Flux object's spec.kubeConfig.secretRef
    Flux,
}

pub fn render(args: &Args, ca: Option<&str>, token: &str) -> anyhow::Result<String> {
    let name = args.name.clone().unwrap_or_else(|| format!("{}-{}", args.namespace, args.service_account));
    let ca = ca.map(|pem| STANDARD.encode(pem));
    let kubeconfig = || {
        yaml(json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": {"server": args.server, "certificate-authority-data": ca}}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": args.namespace}}],
        }))
    };
    match args.format {
        Format::Kubeconfig => kubeconfig(),
        Format::Flux => yaml(json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": name, "namespace": args.secret_namespace.as_ref().unwrap_or(&args.namespace)},
            "stringData": {"value": kubeconfig()?},
        })),
        Format::Argocd => yaml(json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {
                "name": name,
                "namespace": args.secret_namespace.as_deref().unwrap_or("argocd"),
                "labels": {"argocd.argoproj.io/secret-type": "cluster"},
            },
            // No `namespaces` key: with one, Argo CD opens a watch per namespace.
            "stringData": {
                "name": name,
                // Argo CD keys clusters by URL, so each tenant needs its own. The proxy strips the prefix.
                "server": format!("{}/t/{name}", args.server),
                "project": args.project,
                "config": without_nulls(json!({"bearerToken": token, "tlsClientConfig": {"caData": ca}})).to_string(),
            },
        })),
    }
}

fn yaml(document: Value) -> anyhow::Result<String> {
    // Unfolded, as kubectl writes it: scripts expect a token on the line of its key.
    let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX };
    Ok(serde_saphyr::to_string_with_options(&without_nulls(document), options)?)
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(map) => map
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key, without_nulls(value)))
            .collect(),
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}

/// The file's certificates as PEM. A CA's file often holds its private key too, which must not reach a tenant.
pub fn certificates_only(file: &Pem) -> anyhow::Result<String> {
    let mut pem = String::new();
    for certificate in file.certificates()? {
        x509_parser::parse_x509_certificate(&certificate).context("--ca holds a damaged certificate")?;
        pem.push_str("-----BEGIN CERTIFICATE-----\n");
        for line in certificate.chunks(48) {
            STANDARD.encode_string(line, &mut pem);
            pem.push('\n');
        }
        pem.push_str("-----END CERTIFICATE-----\n");
    }
    Ok(pem)
}

#[cfg(test)]
mod tests {
    use clap::{Args as _, Command, FromArgMatches};

    use super::*;

    fn rendered(flags: &str, ca: Option<&str>) -> Value {
        let line = format!("kubeconfig --server https://proxy.example/ -n team-a --service-account bot {flags}");
        let matches = Args::augment_args(Command::new("kubeconfig")).get_matches_from(line.split_whitespace());
        serde_saphyr::from_str(&render(&Args::from_arg_matches(&matches).unwrap(), ca, "t0ken").unwrap()).unwrap()
    }

    #[test]
    fn a_kubeconfig_is_self_contained_and_flux_gets_the_same_one() {
        let kubeconfig = rendered("", Some("ca"));
        let cluster = json!({"server": "https://proxy.example", "certificate-authority-data": "Y2E="});
        assert_eq!(kubeconfig["clusters"][0]["cluster"], cluster);
        assert_eq!(kubeconfig["users"][0], json!({"name": "team-a-bot", "user": {"token": "t0ken"}}));
        assert_eq!(rendered("", None)["clusters"][0]["cluster"], json!({"server": "https://proxy.example"}));

        let secret = rendered("--format flux", Some("ca"));
        assert_eq!(secret["metadata"], json!({"name": "team-a-bot", "namespace": "team-a"}));
        assert_eq!(
            serde_saphyr::from_str::<Value>(secret["stringData"]["value"].as_str().unwrap()).unwrap(),
            kubeconfig
        );
    }

    #[test]
    fn argo_cd_gets_a_url_of_the_tenants_own() {
        let secret = rendered("--format argocd --name 007 --project pay", Some("ca"));
        assert_eq!(secret["metadata"]["labels"]["argocd.argoproj.io/secret-type"], "cluster");
        let config = r#"{"bearerToken":"t0ken","tlsClientConfig":{"caData":"Y2E="}}"#;
        let data = json!({"name": "007", "server": "https://proxy.example/t/007", "project": "pay", "config": config});
        assert_eq!(secret["stringData"], data);
    }

    #[test]
    fn a_long_token_stays_on_the_line_of_its_key() {
        let token = "t".repeat(900);
        assert_eq!(yaml(json!({"token": token})).unwrap(), format!("token: {token}\n"));
    }

    #[test]
    fn a_private_key_in_the_ca_file_is_left_out() {
        let ca = rcgen::generate_simple_self_signed(["ca".to_owned()]).unwrap();
        let (key, certificate) = (ca.signing_key.serialize_pem(), ca.cert.pem());
        assert_eq!(certificates_only(&Pem::new("it", format!("{key}{certificate}").as_bytes())).unwrap(), certificate);
        assert!(certificates_only(&Pem::new("it", key.as_bytes())).is_err());
    }
}
