//! The public keys of a JSON Web Key Set.

use anyhow::{Context, ensure};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use serde::Deserialize;
use serde_json::Value;

use super::token::Signature;

/// 2048 bits, the least that the crypto library verifies.
const MIN_RSA_BYTES: usize = 256;

#[derive(Debug)]
pub struct KeySet {
    keys: Vec<Key>,
}

#[derive(Debug)]
struct Key {
    id: Option<String>,
    algorithms: Vec<Algorithm>,
    public: DecodingKey,
}

impl KeySet {
    pub fn parse(jwks: &[u8]) -> anyhow::Result<Self> {
        let set = Self::parse_even_if_empty(jwks)?;
        ensure!(!set.keys.is_empty(), "no usable signing key (RSA of 2048 bits or more, P-256, P-384 or Ed25519)");
        Ok(set)
    }

    /// Skips keys of other kinds and uses, which issuers publish beside their signing keys.
    pub(super) fn parse_even_if_empty(jwks: &[u8]) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct Document {
            keys: Vec<Value>,
        }
        let jwks = jwks.strip_prefix("\u{feff}".as_bytes()).unwrap_or(jwks);
        let document: Document = serde_json::from_slice(jwks).context("not a JSON Web Key Set")?;
        Ok(Self { keys: document.keys.iter().filter_map(Key::from_jwk).collect() })
    }

    /// Whether one of the keys signed the token. Its claims are not looked at.
    pub fn signed(&self, token: &str) -> bool {
        Signature::of(token).is_ok_and(|signature| self.made(&signature))
    }

    pub(super) fn made(&self, signature: &Signature<'_>) -> bool {
        let Signature { algorithm, key_id, signed_part, encoded } = signature;
        let is_candidate = |key: &&Key| {
            key.algorithms.contains(algorithm) && (key_id.is_none() || key.id.is_none() || key.id == *key_id)
        };
        self.keys.iter().filter(is_candidate).any(|key| {
            jsonwebtoken::crypto::verify(encoded, signed_part.as_bytes(), &key.public, *algorithm).unwrap_or(false)
        })
    }

    pub(super) fn has_key_named_by(&self, signature: &Signature<'_>) -> bool {
        signature.key_id.is_some() && self.keys.iter().any(|key| key.id == signature.key_id)
    }
}

impl Key {
    fn from_jwk(jwk: &Value) -> Option<Self> {
        let text = |name: &str| jwk.get(name)?.as_str();
        // Some issuers pad their base64, against the standard.
        let encoded = |name: &str| text(name).map(|value| value.trim_end_matches('='));
        let operations = jwk.get("key_ops").and_then(Value::as_array);
        if text("use").is_some_and(|purpose| purpose != "sig")
            || operations.is_some_and(|operations| !operations.iter().any(|operation| operation == "verify"))
        {
            return None;
        }
        let curve_point = || DecodingKey::from_ec_components(encoded("x")?, encoded("y")?).ok();
        let (mut algorithms, public) = match (text("kty")?, text("crv")) {
            ("RSA", _) => (AlgorithmFamily::Rsa.algorithms().to_vec(), rsa_key(encoded("n")?, encoded("e")?)?),
            ("EC", Some("P-256")) => (vec![Algorithm::ES256], curve_point()?),
            ("EC", Some("P-384")) => (vec![Algorithm::ES384], curve_point()?),
            ("OKP", Some("Ed25519")) => (vec![Algorithm::EdDSA], DecodingKey::from_ed_components(encoded("x")?).ok()?),
            _ => return None,
        };
        if let Some(only) = text("alg") {
            let only: Algorithm = only.parse().ok()?;
            algorithms.retain(|algorithm| *algorithm == only);
        }
        (!algorithms.is_empty()).then(|| Self { id: text("kid").map(str::to_owned), algorithms, public })
    }
}

fn rsa_key(modulus: &str, exponent: &str) -> Option<DecodingKey> {
    // Issuers written in Java may put a sign byte first, which the crypto library refuses.
    let unsigned = |encoded: &str| -> Option<Vec<u8>> {
        Some(URL_SAFE_NO_PAD.decode(encoded).ok()?.into_iter().skip_while(|byte| *byte == 0).collect())
    };
    let (modulus, exponent) = (unsigned(modulus)?, unsigned(exponent)?);
    (modulus.len() >= MIN_RSA_BYTES).then(|| DecodingKey::from_rsa_raw_components(&modulus, &exponent))
}
