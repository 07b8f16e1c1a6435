//! From the claims of a token with a good signature to an identity.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use serde_json::Value;

use super::{Verified, token::Token};
use crate::{
    api::Identity,
    config::{JwtAuthenticator, PrefixedClaim},
};

/// How far an issuer's clock may run ahead. Expiry gets no such slack, as streams are promised to end on time.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

pub(super) fn accept(config: &JwtAuthenticator, token: &Token<'_>, now: SystemTime) -> Result<Verified, String> {
    let expires = token.time("exp").ok_or("the token has no expiry (exp)")?;
    if expires <= now {
        return Err("the token has expired".to_owned());
    }
    if token.claim("nbf").is_some() && token.time("nbf").is_none_or(|start| start > now + CLOCK_SKEW) {
        return Err("the token is not valid yet (nbf)".to_owned());
    }
    let audiences = token.texts("aud").unwrap_or_default();
    if !config.audiences.iter().any(|wanted| audiences.contains(&wanted.as_str())) {
        return Err("the token is for another audience (aud)".to_owned());
    }
    if let Some((claim, _)) = config.required_claims.iter().find(|(claim, value)| token.text(claim) != Some(value)) {
        return Err(format!("the claim {claim:?} does not have the required value"));
    }

    let user = user(&config.username, token)?;
    let groups = config.groups.as_ref().map(|mapping| groups(mapping, token)).transpose()?.unwrap_or_default();
    let uid = config.uid_claim.as_ref().map(|claim| required_text(token, claim)).transpose()?;
    // Checked after prefixing: the prefix `sys` and the claim `tem:masters` are harmless only apart.
    if groups.iter().chain([&user]).any(|name| name.starts_with("system:")) {
        return Err("a JWT cannot name a user or group that starts with system:".to_owned());
    }
    let identity = Identity::new(user, uid.map(str::to_owned), groups, BTreeMap::new())
        .map_err(|_| "the token's user, UID or a group has outer spaces or control characters")?;
    Ok(Verified { identity, expires })
}

fn user(mapping: &PrefixedClaim, token: &Token<'_>) -> Result<String, String> {
    let name = required_text(token, &mapping.claim)?;
    // Many issuers let people enter any address.
    if mapping.claim == "email" && token.claim("email_verified").is_some_and(|verified| *verified != Value::Bool(true))
    {
        return Err("the token's email address is not verified".to_owned());
    }
    Ok(format!("{}{name}", mapping.prefix))
}

fn groups(PrefixedClaim { claim, prefix }: &PrefixedClaim, token: &Token<'_>) -> Result<Vec<String>, String> {
    // Going on without the groups would let a member slip out of its tenant's narrowing and limits.
    if token.claim(claim).is_none() && token.claim("_claim_names").is_some_and(|names| names.get(claim).is_some()) {
        return Err(format!("the claim {claim:?} is a distributed claim, which is not supported"));
    }
    let names = token.texts(claim).ok_or_else(|| format!("the claim {claim:?} is not text or a list of texts"))?;
    Ok(names.into_iter().filter(|name| !name.is_empty()).map(|name| format!("{prefix}{name}")).collect())
}

fn required_text<'a>(token: &'a Token<'_>, claim: &str) -> Result<&'a str, String> {
    let text = token.text(claim).filter(|text| !text.is_empty());
    text.ok_or_else(|| format!("the claim {claim:?} is missing, empty or not text"))
}
