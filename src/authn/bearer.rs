//! A token with what it says of itself, which is decoded once for all of its checks. Nothing is verified.

use std::time::SystemTime;

use super::{account_token::AccountToken, jwt::Token};

/// It keeps few of the claims, since strangers choose their size and it may wait in a line. Not `Debug`, so that it
/// cannot end up in a log.
pub(super) struct Bearer<'a> {
    pub text: &'a str,
    pub expires: Option<SystemTime>,
    pub account: Option<AccountToken>,
    /// The audience to review it for. `None` is the server's own.
    pub audience: Option<String>,
}

impl<'a> Bearer<'a> {
    /// `jwt` is `text` taken apart. A token that names `proxys_audience` is reviewed for that one.
    pub fn new(text: &'a str, jwt: Option<&Token<'_>>, proxys_audience: Option<&str>) -> Self {
        let Some(claims) = jwt.map(Token::unverified) else {
            return Self { text, expires: None, account: None, audience: None };
        };
        let audience = claims.audiences.iter().find(|named| Some(named.as_str()) == proxys_audience).cloned();
        Self { text, expires: claims.expires, audience, account: AccountToken::of(claims) }
    }

    pub fn for_server(text: &'a str) -> Self {
        Self::new(text, Token::split(text).as_ref(), None)
    }
}
