//! The documents that lead kubectl, Argo CD and Flux to the proxy.

use anyhow::Context;
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::{
    argocd,
    args::{Args, Format},
};
use crate::{api::Account, pki::Pem};

/// Without a `token`, the document has its reader use that of its pod.
pub fn render(args: &Args, account: Account, ca: Option<&str>, token: Option<&str>) -> anyhow::Result<String> {
    let user = token.map_or_else(|| json!({"tokenFile": args.token_file}), |token| json!({"token": token}));
    match args.format {
        Format::Kubeconfig => kubeconfig(args, ca, &user),
        Format::Flux => yaml(json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": args.name(), "namespace": args.secret_namespace.as_deref().unwrap_or(account.namespace)},
            "stringData": {"value": kubeconfig(args, ca, &user)?},
        })),
        Format::Argocd => {
            let ca = ca.map(|pem| STANDARD.encode(pem));
            let objects = [Some(argocd::cluster(args, account, ca.as_deref(), token)), argocd::project(args)];
            Ok(objects.into_iter().flatten().map(yaml).collect::<anyhow::Result<Vec<_>>>()?.join("---\n"))
        }
    }
}

pub fn kubeconfig(args: &Args, ca: Option<&str>, user: &Value) -> anyhow::Result<String> {
    let name = args.name();
    let ca = ca.map(|pem| STANDARD.encode(pem));
    yaml(json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{"name": name, "cluster": {"server": args.server, "certificate-authority-data": ca}}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": args.namespace}}],
    }))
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
pub fn certificates_only(flag: &str, file: &Pem) -> anyhow::Result<String> {
    let mut pem = String::new();
    for certificate in file.certificates()? {
        x509_parser::parse_x509_certificate(&certificate)
            .with_context(|| format!("{flag} holds a damaged certificate"))?;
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
    use super::*;

    fn rendered(flags: &str, ca: Option<&str>) -> Value {
        let args = Args::of(&flags.split_whitespace().collect::<Vec<_>>()).unwrap();
        let token = (!args.pod_token).then_some("t0ken");
        serde_saphyr::from_str(&render(&args, args.account().unwrap(), ca, token).unwrap()).unwrap()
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
    fn a_pods_kubeconfig_names_its_token_and_acts_as_nobody_else() {
        let kubeconfig = rendered("--pod-token", None);
        assert_eq!(kubeconfig["clusters"][0]["cluster"], json!({"server": "https://proxy.example"}));
        let user = json!({"tokenFile": "/var/run/secrets/kubernetes.io/serviceaccount/token"});
        assert_eq!(kubeconfig["users"][0]["user"], user);
        assert_eq!(rendered("--pod-token --token-file /t", None)["users"][0]["user"], json!({"tokenFile": "/t"}));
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
        assert_eq!(
            certificates_only("--ca", &Pem::new("it", format!("{key}{certificate}").as_bytes())).unwrap(),
            certificate
        );
        assert!(certificates_only("--ca", &Pem::new("it", key.as_bytes())).is_err());
    }
}
