//! What a ServiceAccount's token says of itself, and whether somebody has to replace it by hand. Nothing is verified.

use std::time::{Duration, SystemTime};

use super::jwt::{BoundObject, Token, Unverified};
use crate::api::split_service_account;

/// Whoever asks for less means to ask again, or to be done by then.
const LONG_LIFE: Duration = Duration::from_hours(24);
const LONGEST_NOTICE: Duration = Duration::from_hours(7 * 24);
/// Tools that renew a token do so before the last fifth of its life.
const NOTICE_DIVISOR: u32 = 5;

/// How long before its end a stored token with this life is due for replacement. `None` if it is meant to lapse.
pub fn notice_for(life: Duration) -> Option<Duration> {
    (life >= LONG_LIFE).then(|| LONGEST_NOTICE.min(life / NOTICE_DIVISOR))
}

#[derive(Clone)]
pub struct AccountToken {
    /// Of valid names only, so it is short and safe to print.
    pub user: String,
    pub namespace: String,
    pub expires: Option<SystemTime>,
    pub life: Duration,
    /// Set if it names exactly one.
    pub sole_audience: Option<String>,
    bound_to: Option<BoundObject>,
}

impl AccountToken {
    /// `None` unless the token is a JWT that names a ServiceAccount.
    pub fn peek(token: &str) -> Option<Self> {
        Self::of(Token::split(token)?.unverified())
    }

    pub(super) fn of(Unverified { subject, mut audiences, issued, expires, bound_to, .. }: Unverified) -> Option<Self> {
        let user = subject?;
        let namespace = split_service_account(&user)?.0.to_owned();
        let life = issued.zip(expires).map(|(issued, expires)| expires.duration_since(issued).unwrap_or_default());
        let sole_audience = audiences.pop().filter(|_| audiences.is_empty());
        Some(Self { user, namespace, expires, life: life.unwrap_or(Duration::MAX), sole_audience, bound_to })
    }

    /// The name of the Secret that it is bound to.
    pub fn secret(&self) -> Option<&str> {
        if let Some(BoundObject::Secret { name }) = &self.bound_to { Some(name) } else { None }
    }

    pub fn is_stored(&self) -> bool {
        match self.bound_to {
            // The kubelet renews it, although it may say that it lasts a year.
            Some(BoundObject::Pod) => false,
            // As from `tenantmux kubeconfig`. The API server may have cut its life short.
            Some(BoundObject::Secret { .. }) => true,
            None => self.life >= LONG_LIFE,
        }
    }

    pub fn has_expired(&self) -> bool {
        self.expires_within(Duration::ZERO)
    }

    pub fn is_due_for_replacement(&self) -> bool {
        self.is_stored() && notice_for(self.life).is_some_and(|notice| self.expires_within(notice))
    }

    fn expires_within(&self, time: Duration) -> bool {
        self.expires.is_some_and(|expires| expires <= SystemTime::now() + time)
    }
}

#[cfg(test)]
mod tests {
    use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
    use serde_json::{Value, json};

    use super::AccountToken;

    fn peek(claims: &Value) -> Option<AccountToken> {
        AccountToken::peek(&format!("e30.{}.", URL_SAFE_NO_PAD.encode(claims.to_string())))
    }

    #[test]
    fn only_a_stored_token_near_its_end_is_due() {
        let at = |hours: i64| jiff::Timestamp::now().as_second() + hours * 3600;
        for (bound_to, life, left, expected) in [
            ("secret", 720, 145, (true, false)),
            ("secret", 720, 143, (true, true)),
            ("secret", 8760, 169, (true, false)),
            ("secret", 8760, 167, (true, true)),
            ("secret", 2, 0, (true, false)),
            ("nothing", 24, 5, (true, false)),
            ("nothing", 24, 4, (true, true)),
            ("nothing", 23, 1, (false, false)),
            ("pod", 1, 0, (false, false)),
            ("pod", 8760, 1, (false, false)),
        ] {
            let (user, bound) = ("system:serviceaccount:a:b", json!({(bound_to): {"name": "c"}}));
            let claims = json!({"sub": user, "iat": at(left - life), "exp": at(left), "kubernetes.io": bound});
            let token = peek(&claims).unwrap();
            assert_eq!((token.is_stored(), token.is_due_for_replacement()), expected, "{claims}");
        }
        let endless = peek(&json!({"sub": "system:serviceaccount:a:b"})).unwrap();
        assert!(endless.is_stored() && !endless.is_due_for_replacement() && !endless.has_expired());
    }

    #[test]
    fn only_valid_names_are_an_account() {
        for names in ["a", "a:", ":b", "a:b:c", "A:b", "a:b\n", "a:b c", "a:b\"", &format!("a:{}", "b".repeat(254))] {
            assert!(peek(&json!({"sub": format!("system:serviceaccount:{names}")})).is_none(), "{names:?}");
        }
        assert!(peek(&json!({"sub": "alice"})).is_none() && peek(&json!({"sub": 7})).is_none());
    }
}
