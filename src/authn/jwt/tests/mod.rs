mod issuer;
mod rotation;
mod tokens;

use serde_json::{Value, json};

use super::{Issuers, JwtError, Token, Verified};
use crate::config::{Config, JwtAuthenticator};

/// In the year 2100.
const EXPIRY: u64 = 4_102_444_800;

fn authenticator(url: &str) -> JwtAuthenticator {
    let config = json!({"authentication": {"jwt": [{
        "issuer": {"url": url, "audiences": ["proxy", "spare"]},
        "claimValidationRules": [{"claim": "hd", "requiredValue": "example.com"}],
        "claimMappings": {
            "username": {"claim": "email", "prefix": "u:"},
            "groups": {"claim": "groups", "prefix": "g:"},
            "uid": {"claim": "sub"},
        },
    }]}});
    Config::parse(config.to_string().as_bytes()).unwrap().authentication.jwt.remove(0)
}

fn claims(url: &str) -> Value {
    json!({
        "iss": url, "aud": "proxy", "exp": EXPIRY, "sub": "17", "hd": "example.com",
        "email": "dev@example.com", "groups": ["a", "b"],
    })
}

async fn verify(issuers: &Issuers, token: &str) -> Option<Result<Verified, JwtError>> {
    issuers.verify(&Token::split(token)?).await
}

/// The HTTP status that the token would earn.
async fn status(issuers: &Issuers, token: &str) -> u16 {
    match verify(issuers, token).await.expect("a token of a configured issuer") {
        Ok(_) => 200,
        Err(JwtError::Invalid(_)) => 401,
        Err(JwtError::Unavailable(_)) => 503,
    }
}
