//! A JWT taken apart. Nothing here is verified.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, AlgorithmFamily};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Map, Value};

/// The start of the year 9999. Later times are clamped, so that no arithmetic on them overflows.
const LATEST_SECONDS: f64 = 253_370_764_800.0;

/// What a token says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unverified {
    pub issuer: Option<String>,
    pub subject: Option<String>,
    pub audiences: Vec<String>,
    pub issued: Option<SystemTime>,
    pub expires: Option<SystemTime>,
    pub bound_to: Option<BoundObject>,
}

/// What Kubernetes has tied a ServiceAccount's token to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BoundObject {
    Pod,
    Secret { name: String },
}

pub struct Token<'a> {
    text: &'a str,
    claims: Map<String, Value>,
}

/// A token's signature, with an algorithm that is safe to check.
pub(super) struct Signature<'a> {
    pub algorithm: Algorithm,
    pub key_id: Option<String>,
    pub signed_part: &'a str,
    pub encoded: &'a str,
}

#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    crit: Option<IgnoredAny>,
}

impl<'a> Signature<'a> {
    pub fn of(token: &'a str) -> Result<Self, &'static str> {
        let malformed = "the token's header is malformed";
        let (signed_part, encoded) = token.rsplit_once('.').ok_or(malformed)?;
        let header: Header = signed_part.split_once('.').and_then(|(header, _)| decode(header)).ok_or(malformed)?;
        if header.crit.is_some() {
            return Err("the token needs an extension (crit) that is not supported");
        }
        // With HMAC, anybody could sign by using a public key as the secret.
        let algorithm = header.alg.parse::<Algorithm>().ok().filter(|parsed| parsed.family() != AlgorithmFamily::Hmac);
        Ok(Self {
            algorithm: algorithm
                .ok_or("the token's algorithm is none of RS256/384/512, PS256/384/512, ES256/384, EdDSA")?,
            key_id: header.kid.filter(|id| !id.is_empty()),
            signed_part,
            encoded,
        })
    }
}

impl<'a> Token<'a> {
    /// `None` if the text is not shaped like a JWT.
    pub fn split(text: &'a str) -> Option<Self> {
        let (_, payload) = text.rsplit_once('.')?.0.split_once('.')?;
        Some(Self { text, claims: decode(payload)? })
    }

    pub(super) fn signature(&self) -> Result<Signature<'a>, &'static str> {
        Signature::of(self.text)
    }

    pub fn unverified(&self) -> Unverified {
        Unverified {
            issuer: self.issuer().map(str::to_owned),
            subject: self.text("sub").map(str::to_owned),
            audiences: self.texts("aud").unwrap_or_default().into_iter().map(str::to_owned).collect(),
            issued: self.time("iat"),
            expires: self.time("exp"),
            bound_to: self.claim("kubernetes.io").and_then(|named| {
                let secret =
                    || BoundObject::Secret { name: named["secret"]["name"].as_str().unwrap_or_default().into() };
                named["pod"]
                    .is_object()
                    .then_some(BoundObject::Pod)
                    .or_else(|| named["secret"].is_object().then(secret))
            }),
        }
    }

    pub fn issuer(&self) -> Option<&str> {
        self.text("iss")
    }

    pub fn claim(&self, name: &str) -> Option<&Value> {
        self.claims.get(name)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.claim(name)?.as_str()
    }

    /// A claim that is absent, one text or a list of texts. `None` if it is anything else.
    pub fn texts(&self, name: &str) -> Option<Vec<&str>> {
        match self.claim(name) {
            None | Some(Value::Null) => Some(Vec::new()),
            Some(Value::Array(items)) => items.iter().map(Value::as_str).collect(),
            Some(single) => Some(vec![single.as_str()?]),
        }
    }

    pub fn time(&self, name: &str) -> Option<SystemTime> {
        let seconds = self.claim(name)?.as_f64()?.clamp(0.0, LATEST_SECONDS);
        UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?)
    }
}

fn decode<T: DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(part).ok()?).ok()
}
