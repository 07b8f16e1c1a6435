//! The one body type of every request and response.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};

pub type Body = UnsyncBoxBody<Bytes, anyhow::Error>;

pub fn empty_body() -> Body {
    Body::default()
}

pub fn full_body(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

pub async fn read_body(mut body: Body, max_bytes: usize) -> anyhow::Result<Bytes> {
    let mut whole = Vec::new();
    while let Some(frame) = body.frame().await {
        whole.extend_from_slice(frame?.data_ref().map_or(&[], |data| data));
        anyhow::ensure!(whole.len() <= max_bytes, "it is larger than {max_bytes} bytes");
    }
    Ok(whole.into())
}

pub fn json_response<B>(code: StatusCode, body: B) -> Response<B> {
    let mut response = Response::new(body);
    *response.status_mut() = code;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache, private"));
    response
}

/// A response that was read whole, and perhaps changed. Its `body` is to carry its own charge.
pub fn rebuilt_response(code: StatusCode, mut headers: HeaderMap, body: Bytes) -> Response<Body> {
    headers.remove(header::CONTENT_LENGTH);
    let mut response = Response::new(full_body(body));
    (*response.status_mut(), *response.headers_mut()) = (code, headers);
    response
}
