//! The ways in which a request to the API server fails.

use std::{fmt::Display, time::Duration};

use http::{HeaderMap, StatusCode, header};

use crate::api::Status;

/// Priority and fairness asks for 32 s at most.
const LONGEST_DELAY: Duration = Duration::from_secs(60);

/// A server that answers, but that the proxy's settings rule out.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Unsuitable(pub String);

/// A request that got no answer.
#[derive(Clone, Debug, thiserror::Error)]
pub enum SendError {
    #[error("cannot reach the API server: {0}")]
    Unsent(String),
    /// The kubeconfig's CA or server name rules out the server's certificate, or the server has no HTTP/2.
    #[error("cannot reach the API server: {0}")]
    Untrusted(String),
    /// The server may have received it.
    #[error("the API server did not answer: {0}")]
    Unanswered(String),
}

impl SendError {
    pub fn unsent(cause: impl Display) -> Self {
        Self::Unsent(format!("{cause:#}"))
    }

    pub fn unanswered(cause: impl Display) -> Self {
        Self::Unanswered(format!("{cause:#}"))
    }

    pub(super) fn of_dialling(error: &anyhow::Error) -> Self {
        if error.is::<Unsuitable>() { Self::Untrusted(error.to_string()) } else { Self::unsent(error) }
    }
}

/// Why a request that the proxy wrote did not succeed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum UpstreamError {
    /// The server's answer, in its own words.
    #[error("{1}")]
    Refused(Refusal, Status),
    /// The proxy's own kubeconfig is at fault, so waiting will not help.
    #[error("{0}")]
    Misconfigured(String),
    /// An answer that makes no sense, and will make none if it is asked for again.
    #[error("{0}")]
    Unreadable(String),
    /// No answer, or only a part of one.
    #[error("{0}")]
    Unavailable(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    BadRequest,
    Invalid,
    Forbidden,
    NotFound,
    Expired,
    Throttled,
    Internal,
    /// Mostly a revision that lies in the future.
    Timeout,
    Other,
}

impl UpstreamError {
    pub fn refused(code: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let mut status = Status::from_upstream(code, body);
        // Priority and fairness answers in plain text, with the delay only in this header.
        if let Some(seconds) = headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok()) {
            status = status.retry_after(Duration::from_secs(seconds));
        }
        let refusal = match status.code {
            StatusCode::BAD_REQUEST => Refusal::BadRequest,
            StatusCode::UNPROCESSABLE_ENTITY => Refusal::Invalid,
            StatusCode::FORBIDDEN => Refusal::Forbidden,
            StatusCode::NOT_FOUND => Refusal::NotFound,
            StatusCode::GONE => Refusal::Expired,
            StatusCode::TOO_MANY_REQUESTS => Refusal::Throttled,
            StatusCode::INTERNAL_SERVER_ERROR => Refusal::Internal,
            StatusCode::GATEWAY_TIMEOUT => Refusal::Timeout,
            _ => Refusal::Other,
        };
        Self::Refused(refusal, status)
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::Unavailable(message.to_string())
    }

    pub fn unreadable(message: impl Display) -> Self {
        Self::Unreadable(message.to_string())
    }

    pub fn credential_refused() -> Self {
        Self::Misconfigured("the API server does not accept the proxy's own credential".to_owned())
    }

    /// Whether something that is stored may be the cause, as when the server cannot encode an object.
    pub fn may_be_about_content(&self) -> bool {
        matches!(self, Self::Unreadable(_) | Self::Refused(Refusal::Internal, _))
    }

    /// How long a server that is too busy wants to be left alone.
    pub fn delay(&self) -> Option<Duration> {
        let Self::Refused(Refusal::Throttled, status) = self else { return None };
        let asked = Duration::from_secs(status.detail("retryAfterSeconds")?.as_u64()?);
        Some(asked.clamp(Duration::from_secs(1), LONGEST_DELAY))
    }

    /// The same error, but one that asks for a delay of `longest` at most.
    pub fn hurried(self, longest: Duration) -> Self {
        match (self.delay(), self) {
            (Some(delay), Self::Refused(refusal, status)) => {
                Self::Refused(refusal, status.retry_after(delay.min(longest)))
            }
            (_, other) => other,
        }
    }

    pub fn refusal(&self) -> Option<Refusal> {
        if let Self::Refused(refusal, _) = self { Some(*refusal) } else { None }
    }
}

impl From<SendError> for UpstreamError {
    fn from(error: SendError) -> Self {
        match error {
            SendError::Untrusted(_) => Self::Misconfigured(error.to_string()),
            SendError::Unsent(_) | SendError::Unanswered(_) => Self::unavailable(error),
        }
    }
}

impl From<UpstreamError> for Status {
    fn from(error: UpstreamError) -> Self {
        match error {
            UpstreamError::Refused(_, status) => status,
            UpstreamError::Misconfigured(message) => Self::unavailable(message).because("proxy_credential"),
            UpstreamError::Unreadable(message) | UpstreamError::Unavailable(message) => Self::unavailable(message),
        }
    }
}
