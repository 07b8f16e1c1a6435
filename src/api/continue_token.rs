//! The proxy's continue tokens. They hold all that a page needs, so any replica can go on from one.
//!
//! A token is not signed and grants nothing: each page is authorized afresh.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::Deserialize;
use serde_json::json;

/// The server's tokens are bare base64url, which has no dot.
const PREFIX: &str = "tm1.";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContinueToken {
    pub revision: u64,
    /// Of the scope that the first page was read under.
    pub scope_digest: u64,
    /// The key of the last object that the caller was given.
    pub after: String,
}

impl ContinueToken {
    pub fn encode(&self) -> String {
        let Self { revision, scope_digest, after } = self;
        format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(format!("{revision}:{scope_digest:x}:{after}")))
    }

    pub fn decode(token: &str) -> Option<Self> {
        let text = String::from_utf8(URL_SAFE_NO_PAD.decode(token.strip_prefix(PREFIX)?).ok()?).ok()?;
        let mut parts = text.splitn(3, ':');
        Some(Self {
            revision: parts.next()?.parse().ok().filter(|revision| *revision > 0)?,
            scope_digest: u64::from_str_radix(parts.next()?, 16).ok()?,
            after: parts.next()?.to_owned(),
        })
    }

    /// The server's token for going on after `key`, which is relative to the listed collection.
    ///
    /// Keeping the server's own token instead could show the caller a key that the proxy filtered out.
    pub fn for_server(revision: u64, key: &str) -> String {
        URL_SAFE_NO_PAD.encode(json!({"v": "meta.k8s.io/v1", "rv": revision, "start": format!("{key}\0")}).to_string())
    }

    pub fn is_servers(token: &str) -> bool {
        #[derive(Deserialize)]
        struct Token {
            #[serde(rename = "rv")]
            _revision: i64,
        }
        let is_token = |json: Vec<u8>| json.starts_with(b"{") && serde_json::from_slice::<Token>(&json).is_ok();
        URL_SAFE_NO_PAD.decode(token).is_ok_and(is_token)
    }
}
