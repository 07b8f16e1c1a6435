//! `Status`, the form of every error that the proxy makes.

use std::{
    fmt::{self, Display},
    time::Duration,
};

use http::{HeaderValue, Response, StatusCode, header};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Attributes, Encoding, TypeKey, json_response, protobuf, status_protobuf};
use crate::shorten;

/// The proxy's messages quote requests, and are kept until they are read.
const MAX_MESSAGE_BYTES: usize = 2048;
/// More than any name that the API server takes for an object.
const MAX_NAME_BYTES: usize = 320;

#[derive(Clone, Debug)]
pub struct Status {
    pub code: StatusCode,
    pub message: String,
    /// The `reason` label of the refusals metric.
    pub cause: &'static str,
    reason: Box<str>,
    details: Option<Box<Value>>,
    is_also_warning: bool,
}

impl Status {
    fn new(code: StatusCode, reason: &str, cause: &'static str, message: impl Display) -> Self {
        let message = shorten::text(&message.to_string(), MAX_MESSAGE_BYTES).into_owned();
        Self { code, message, cause, reason: reason.into(), details: None, is_also_warning: false }
    }

    fn with_details(self, details: Value) -> Self {
        Self { details: Some(Box::new(details)), ..self }
    }

    pub fn because(self, cause: &'static str) -> Self {
        Self { cause, ..self }
    }

    /// For an error that discovery meets too. There kubectl prints a warning, but not an error's message.
    pub fn also_as_warning(self) -> Self {
        Self { is_also_warning: true, ..self }
    }

    pub fn retry_after(self, delay: Duration) -> Self {
        let mut details = self.details.as_deref().and_then(Value::as_object).cloned().unwrap_or_default();
        let seconds = delay.as_secs().saturating_add((delay.subsec_nanos() > 0).into());
        details.insert("retryAfterSeconds".to_owned(), seconds.into());
        self.with_details(details.into())
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "BadRequest", "bad_request", message)
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, "Invalid", "bad_request", message)
    }

    pub fn unauthorized() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "Unauthorized", "unauthenticated", "Unauthorized")
    }

    /// The API server's own wording of a denial, followed by `why` if the proxy has more to say.
    pub fn forbidden(user: &str, request: &Attributes, why: Option<&str>) -> Self {
        let Attributes { verb, kind: TypeKey { group, resource, .. }, subresource, namespace, name } = request;
        let name = shorten::text(name, MAX_NAME_BYTES);
        let named = if name.is_empty() { String::new() } else { format!(" {name:?}") };
        let path = if subresource.is_empty() { resource.clone() } else { format!("{resource}/{subresource}") };
        let place = match namespace.as_str() {
            "" => "at the cluster scope".to_owned(),
            namespace => format!("in the namespace {namespace:?}"),
        };
        let why = why.map(|why| format!(": {why}")).unwrap_or_default();
        let message = format!(
            "{}{named} is forbidden: User {user:?} cannot {verb} resource {path:?} in API group {group:?} {place}{why}",
            request.kind,
        );
        let [group, kind] = [group, resource].map(|text| shorten::text(text, MAX_NAME_BYTES));
        let details = [("name", name), ("group", group), ("kind", kind)];
        let details = details.into_iter().filter(|(_, value)| !value.is_empty());
        Self::new(StatusCode::FORBIDDEN, "Forbidden", "forbidden", message).with_details(details.collect())
    }

    /// For a caller that `forwarding: token` cannot serve.
    pub fn unforwardable(message: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, "Forbidden", "unforwardable", message).also_as_warning()
    }

    pub fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "NotFound", "not_found", "the server could not find the requested resource")
            .with_details(json!({}))
    }

    pub fn method_not_allowed(message: impl Display) -> Self {
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", "unsupported", message)
    }

    pub fn not_acceptable(message: impl Display) -> Self {
        Self::new(StatusCode::NOT_ACCEPTABLE, "NotAcceptable", "unsupported", message)
    }

    pub fn expired(message: impl Display) -> Self {
        Self::new(StatusCode::GONE, "Expired", "expired", message)
    }

    pub fn too_many_requests(cause: &'static str, message: impl Display) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", cause, message)
            .with_details(json!({"retryAfterSeconds": 1}))
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable", "unavailable", message)
            .with_details(json!({"retryAfterSeconds": 1}))
    }

    /// A request that was sent but not answered. It has no `Retry-After`, as that makes clients repeat writes.
    pub fn outcome_unknown(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, "InternalError", "unavailable", message)
    }

    /// Clients recognise this error by its cause.
    pub fn future_revision(wanted: u64, current: u64) -> Self {
        let message = format!("Timeout: Too large resource version: {wanted}, current: {current}");
        Self::new(StatusCode::GATEWAY_TIMEOUT, "Timeout", "future_revision", message).with_details(json!({
            "causes": [{"reason": "ResourceVersionTooLarge", "message": "Too large resource version"}],
            "retryAfterSeconds": 1,
        }))
    }

    /// Reads the API server's error, in all its words. Its `metadata` is left behind: a continue token there names any object.
    pub fn from_upstream(code: StatusCode, body: &[u8]) -> Self {
        #[derive(Deserialize, Default)]
        #[serde(default)]
        struct Wire {
            code: u16,
            reason: Box<str>,
            message: String,
            details: Option<Box<Value>>,
        }
        let is_protobuf = body.starts_with(protobuf::MAGIC);
        let wire = if is_protobuf {
            serde_json::from_value::<Wire>(status_protobuf::to_json(body).unwrap_or_default())
        } else {
            serde_json::from_slice(body)
        };
        match wire {
            Ok(Wire { code: stated, reason, message, details }) => Self {
                message,
                details,
                ..Self::new(StatusCode::from_u16(stated).unwrap_or(code), &reason, "upstream", "")
            },
            Err(_) if code == StatusCode::NOT_FOUND => Self::not_found(),
            Err(_) => {
                let reason = if code == StatusCode::TOO_MANY_REQUESTS { "TooManyRequests" } else { "" };
                let text =
                    if is_protobuf { b"the API server's error is unreadable" } else { &body[..body.len().min(512)] };
                Self::new(code, reason, "upstream", String::from_utf8_lossy(text).trim())
            }
        }
    }

    pub fn detail(&self, key: &str) -> Option<&Value> {
        self.details.as_ref()?.get(key)
    }

    pub fn to_json(&self) -> Value {
        let mut status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": self.message, "code": self.code.as_u16(),
        });
        if !self.reason.is_empty() {
            status["reason"] = (&*self.reason).into();
        }
        if let Some(details) = &self.details {
            status["details"] = (**details).clone();
        }
        status
    }

    pub fn to_response(&self) -> Response<String> {
        let mut response = json_response(self.code, format!("{}\n", self.to_json()));
        if let Some(seconds) = self.detail("retryAfterSeconds").and_then(Value::as_u64) {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(seconds));
        }
        // For text without control characters, a JSON string is also HTTP's quoted string.
        if self.is_also_warning
            && let Ok(warning) = HeaderValue::try_from(format!("299 - {}", json!(self.message)))
        {
            response.headers_mut().insert(header::WARNING, warning);
        }
        response
    }

    /// The event that ends a watch with this error.
    pub fn to_watch_event(&self, encoding: Encoding) -> Vec<u8> {
        match encoding {
            Encoding::Json => format!("{{\"type\":\"ERROR\",\"object\":{}}}\n", self.to_json()).into(),
            Encoding::Protobuf => status_protobuf::to_frame(&self.to_json()),
        }
    }
}

impl Display for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({})", self.message, self.code.as_u16())
    }
}

impl std::error::Error for Status {}
