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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BoundObject {
    Pod,
    Secret,
}

/// `None` if the token is not shaped like a JWT.
pub fn peek(token: &str) -> Option<Unverified> {
    let token = Token::split(token)?;
    Some(Unverified {
        issuer: token.issuer().map(str::to_owned),
        subject: token.text("sub").map(str::to_owned),
        audiences: token.texts("aud").unwrap_or_default().into_iter().map(str::to_owned).collect(),
        issued: token.time("iat"),
        expires: token.time("exp"),
        bound_to: token.claim("kubernetes.io").and_then(|named| {
            let kinds = [("pod", BoundObject::Pod), ("secret", BoundObject::Secret)];
            kinds.into_iter().find(|(key, _)| named[key].is_object()).map(|(_, kind)| kind)
        }),
    })
}

pub(super) struct Token<'a> {
    header: &'a str,
    signed_part: &'a str,
    signature: &'a str,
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

impl<'a> Token<'a> {
    pub fn split(token: &'a str) -> Option<Self> {
        let (signed_part, signature) = token.rsplit_once('.')?;
        let (header, payload) = signed_part.split_once('.')?;
        Some(Self { header, signed_part, signature, claims: decode(payload)? })
    }

    pub fn signature(&self) -> Result<Signature<'a>, &'static str> {
        let header: Header = decode(self.header).ok_or("the token's header is malformed")?;
        if header.crit.is_some() {
            return Err("the token needs an extension (crit) that is not supported");
        }
        // With HMAC, anybody could sign by using a public key as the secret.
        let algorithm = header.alg.parse::<Algorithm>().ok().filter(|parsed| parsed.family() != AlgorithmFamily::Hmac);
        Ok(Signature {
            algorithm: algorithm
                .ok_or("the token's algorithm is none of RS256/384/512, PS256/384/512, ES256/384, EdDSA")?,
            key_id: header.kid.filter(|id| !id.is_empty()),
            signed_part: self.signed_part,
            encoded: self.signature,
        })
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
