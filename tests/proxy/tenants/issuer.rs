//! OIDC issuers: one whose keys are in a file, and one that answers on loopback.

use std::{
    collections::HashMap,
    fs,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use anyhow::{Context, Result};
use aws_lc_rs::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http::Uri;
use serde_json::{Value, json};
use tempfile::TempDir;
use testbed::{Authority, ControlPlane, Subject, scratch_dir, unique};

use super::support::Team;
use crate::scene::{Answer, Server, json_reply};

/// Its URL is only a name: the keys are in a file.
pub struct Issuer {
    pub url: String,
    key_id: String,
    key: EcdsaKeyPair,
    dir: TempDir,
}

impl Issuer {
    pub fn new() -> Result<Self> {
        let url = format!("https://{}.invalid", unique("issuer"));
        let issuer = Self { url, key_id: unique("key"), key: new_key()?, dir: scratch_dir("issuer")? };
        issuer.publish()?;
        Ok(issuer)
    }

    pub fn rotate(&mut self) -> Result<()> {
        (self.key_id, self.key) = (unique("key"), new_key()?);
        self.publish()
    }

    fn keys_file(&self) -> PathBuf {
        self.dir.path().join("keys.json")
    }

    fn keys(&self) -> Value {
        let (x, y) = self.key.public_key().as_ref()[1..].split_at(32);
        let [x, y] = [x, y].map(|coordinate| URL_SAFE_NO_PAD.encode(coordinate));
        json!({"keys": [{"kty": "EC", "crv": "P-256", "kid": self.key_id, "x": x, "y": y}]})
    }

    fn publish(&self) -> Result<()> {
        let draft = self.dir.path().join("draft");
        fs::write(&draft, self.keys().to_string())?;
        Ok(fs::rename(draft, self.keys_file())?)
    }

    pub fn entry(&self, prefix: &str) -> Value {
        json!({
            "issuer": {"url": self.url, "audiences": ["proxy"], "jwksFile": self.keys_file()},
            "claimMappings": {
                "username": {"claim": "sub", "prefix": prefix},
                "groups": {"claim": "groups", "prefix": prefix},
            },
        })
    }

    /// A token for `ann` in `group`, with `changes` to its claims.
    pub fn token(&self, group: &str, changes: &Value) -> String {
        let mut claims = json!({"iss": self.url, "aud": "proxy", "sub": "ann", "groups": [group], "exp": now() + 3600});
        for (claim, value) in changes.as_object().into_iter().flatten() {
            claims[claim] = value.clone();
        }
        let parts = [json!({"alg": "ES256", "kid": self.key_id}), claims];
        let signed = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature = self.key.sign(&SystemRandom::new(), signed.as_bytes()).expect("a generated key signs");
        format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature))
    }

    fn answer(&self, target: &Uri) -> Result<Answer> {
        match target.path() {
            "/.well-known/openid-configuration" => {
                json_reply(200, &json!({"issuer": self.url, "jwks_uri": format!("{}/keys", self.url)}))
            }
            "/keys" => json_reply(200, &self.keys()),
            // Stands for a whole login. As at a real issuer, a token has groups only if that scope was asked for.
            "/login" => {
                let pairs = target.query().unwrap_or_default().split('&');
                let query: HashMap<_, _> = pairs.filter_map(|pair| pair.split_once('=')).collect();
                let mut claims = json!({"aud": query["client_id"], "sub": query["person"]});
                if !query["scope"].split('+').any(|scope| scope == "groups") {
                    claims["groups"] = json!([]);
                }
                json_reply(200, &json!(self.token(query["group"], &claims)))
            }
            _ => json_reply(404, &json!({})),
        }
    }
}

/// An issuer with discovery, under a CA of its own.
pub struct OnlineIssuer {
    pub issuer: Arc<Issuer>,
    pub ca: String,
    _server: Server,
}

impl OnlineIssuer {
    pub async fn start() -> Result<Self> {
        let ca = Authority::new("issuer")?;
        // Its URL is known only once it listens.
        let slot = Arc::new(OnceLock::<Arc<Issuer>>::new());
        let served = slot.clone();
        let server = Server::start(&ca, move |request| {
            std::future::ready(served.get().context("not started").and_then(|issuer| issuer.answer(request.uri())))
        })
        .await?;
        let issuer = Arc::new(Issuer { url: format!("https://{}", server.address), ..Issuer::new()? });
        Ok(Self { issuer: slot.get_or_init(|| issuer).clone(), ca: ca.pem(), _server: server })
    }

    /// Fits the API server's `jwt` list as well as the proxy's.
    pub fn entry(&self) -> Value {
        let mut entry = self.issuer.entry("oidc:");
        entry["issuer"] = json!({"url": self.issuer.url, "audiences": ["proxy"], "certificateAuthority": self.ca});
        entry
    }
}

/// Of a kind that the API server verifies too.
fn new_key() -> Result<EcdsaKeyPair> {
    Ok(EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING)?)
}

pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// A team whose rights also go to the group `oidc:NAMESPACE`.
pub async fn team_with_group(cluster: &ControlPlane) -> Result<Team> {
    let team = Team::onboard(cluster).await?;
    cluster.grant(Subject::Group(format!("oidc:{}", team.namespace)), Some(&team.namespace), &[Team::rule()]).await?;
    Ok(team)
}
