//! Bearer tokens: finding one in a request, and asking the API server whose it is.

use std::{borrow::Cow, collections::BTreeMap};

use aws_lc_rs::digest;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http::{HeaderMap, HeaderValue, header};
use serde::Deserialize;
use serde_json::json;

use super::{Session, bearer::Bearer, error::AuthnError};
use crate::{
    api::{Identity, Status, header_items},
    upstream::Upstream,
};

/// Browsers cannot set headers on a WebSocket, so they send the token as a subprotocol.
const PROTOCOL_PREFIX: &[u8] = b"base64url.bearer.authorization.k8s.io.";

pub(super) type TokenHash = [u8; 32];

pub(super) fn hash(token: &str) -> TokenHash {
    let mut hash = TokenHash::default();
    hash.copy_from_slice(digest::digest(&digest::SHA256, token.as_bytes()).as_ref());
    hash
}

fn protocols(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    header_items(headers, header::SEC_WEBSOCKET_PROTOCOL)
}

/// Whether there is anything in a token's place, be it unusable.
pub(super) fn is_offered(headers: &HeaderMap) -> bool {
    headers.contains_key(header::AUTHORIZATION) || protocols(headers).any(|it| it.starts_with(PROTOCOL_PREFIX))
}

pub(super) fn find(headers: &HeaderMap) -> Option<Cow<'_, str>> {
    if let Some(authorization) = headers.get(header::AUTHORIZATION) {
        let mut words = authorization.to_str().ok()?.trim().split(' ');
        let is_bearer = words.next()?.eq_ignore_ascii_case("bearer");
        return words.next().filter(|token| is_bearer && !token.is_empty()).map(Cow::Borrowed);
    }
    // The server wants exactly one token, and another protocol that it can echo.
    let (tokens, others): (Vec<_>, Vec<_>) = protocols(headers).partition(|it| it.starts_with(PROTOCOL_PREFIX));
    let ([token], [_, ..], true) = (&*tokens, &*others, headers.contains_key(header::UPGRADE)) else { return None };
    let token = String::from_utf8(URL_SAFE_NO_PAD.decode(&token[PROTOCOL_PREFIX.len()..]).ok()?).ok()?;
    (!token.is_empty()).then_some(token.into())
}

/// Removes the caller's token, wherever it was sent.
pub fn without_token(headers: &mut HeaderMap) {
    headers.remove(header::AUTHORIZATION);
    if protocols(headers).any(|protocol| protocol.starts_with(PROTOCOL_PREFIX)) {
        let others: Vec<_> = protocols(headers).filter(|protocol| !protocol.starts_with(PROTOCOL_PREFIX)).collect();
        match HeaderValue::from_bytes(&others.join(&b", "[..])) {
            Ok(others) if !others.is_empty() => headers.insert(header::SEC_WEBSOCKET_PROTOCOL, others),
            _ => headers.remove(header::SEC_WEBSOCKET_PROTOCOL),
        };
    }
}

#[derive(Deserialize)]
struct Review {
    #[serde(default)]
    status: Verdict,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Verdict {
    authenticated: bool,
    user: User,
    audiences: Vec<String>,
    error: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User {
    username: String,
    uid: Option<String>,
    groups: Vec<String>,
    extra: BTreeMap<String, Option<Vec<String>>>,
}

/// The server reports a failure of its own, of etcd, a webhook or an issuer as it reports a bad token. These tell them apart.
const OUTAGE_SIGNS: [&str; 9] = [
    "context deadline exceeded",
    "context canceled",
    "connection refused",
    "connection reset",
    "i/o timeout",
    "etcdserver: ",
    "an error on the server",
    "the server is currently unable",
    "authenticator not initialized",
];

/// Quoted text does not count: it can come from the token, whose failure would then escape the login gate.
fn tells_of_outage(error: &str) -> bool {
    let error = error.replace(r"\\", "").replace(r#"\""#, "");
    error.split('"').step_by(2).any(|unquoted| OUTAGE_SIGNS.iter().any(|sign| unquoted.contains(sign)))
}

/// `None` if the token is not valid.
pub(super) async fn review(upstream: &Upstream, bearer: &Bearer<'_>) -> Result<Option<Session>, AuthnError> {
    let audience = bearer.audience.as_ref();
    let review = json!({
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenReview",
        "spec": {"token": bearer.text, "audiences": audience.map(|only| [only])},
    });
    let Review { status } = upstream.review("/apis/authentication.k8s.io/v1/tokenreviews", &review).await?;
    if !status.authenticated && tells_of_outage(&status.error) {
        return Err(AuthnError::Unavailable(Status::unavailable("the API server could not check the token")));
    }
    if !status.authenticated || audience.is_some_and(|asked| !status.audiences.contains(asked)) {
        return Ok(None);
    }
    let User { username, uid, groups, extra } = status.user;
    let extra = extra.into_iter().filter_map(|(key, values)| Some((key, values?))).collect();
    let identity = Identity::new(username, uid, groups, extra).inspect_err(
        |error| tracing::warn!(%error, "a valid token is refused, as its identity cannot be impersonated"),
    );
    let Ok(identity) = identity else { return Ok(None) };
    let mut session = Session::of_token(identity, bearer, bearer.expires);
    session.is_for_server = audience.is_none();
    Ok(Some(session).filter(|session| !session.has_expired()))
}

#[cfg(test)]
mod tests {
    use super::tells_of_outage;

    #[test]
    fn only_the_servers_own_words_tell_of_an_outage() {
        assert!(tells_of_outage(r#"[invalid bearer token, Post "https://hook/": dial tcp: connection refused]"#));
        assert!(!tells_of_outage(r#"token audiences ["a\\" "\" connection refused"] is invalid"#));
    }
}
