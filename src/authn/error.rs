//! The ways in which a credential fails to get a session.

use crate::{
    api::Status,
    upstream::{Refusal, UpstreamError},
};

#[derive(Clone, Debug)]
pub enum AuthnError {
    /// The only verdict on the credential, and so the only one that revokes its session or counts as a failed login.
    Invalid,
    /// It cannot be checked now.
    Unavailable(Status),
    /// Its check did not get a turn, here or at the API server.
    Throttled(Status),
}

impl From<UpstreamError> for AuthnError {
    fn from(error: UpstreamError) -> Self {
        match error {
            UpstreamError::Refused(Refusal::Throttled, status) => Self::Throttled(status),
            other => Self::Unavailable(other.into()),
        }
    }
}

impl From<AuthnError> for Status {
    fn from(error: AuthnError) -> Self {
        match error {
            AuthnError::Invalid => Self::unauthorized(),
            AuthnError::Unavailable(status) | AuthnError::Throttled(status) => status,
        }
    }
}
