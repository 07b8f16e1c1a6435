//! Watches over WebSocket: one message for each event, as text for JSON and binary for protobuf.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use http::{HeaderValue, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        handshake::derive_accept_key,
        protocol::{
            CloseFrame, Role, WebSocketConfig,
            frame::{
                Frame,
                coding::{CloseCode, Data, OpCode},
            },
        },
    },
};

use crate::{
    api::{Attributes, Body, Encoding, Status, empty_body, protobuf},
    authn::without_token,
    call::{Call, Tunnel},
    listener::Peer,
};

/// A watcher has nothing to say but pings and its goodbye.
const MAX_INCOMING_BYTES: usize = 4096;

/// The 101 for a request that asks for a WebSocket, and `None` for any other.
pub(super) fn accept(call: &Call<'_>, request: &Attributes) -> Result<Option<Response<Body>>, Status> {
    if !call.upgrade().is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket")) {
        return Ok(None);
    }
    let mut headers = call.parts.headers.clone();
    let version = headers.get(header::SEC_WEBSOCKET_VERSION);
    let key = headers.get(header::SEC_WEBSOCKET_KEY).filter(|_| version.is_some_and(|version| version == "13"));
    let key =
        key.ok_or_else(|| Status::bad_request("a WebSocket needs Sec-WebSocket-Key and Sec-WebSocket-Version 13"))?;
    if !headers.contains_key(header::ORIGIN) {
        return Err(call.forbidden(request, "a WebSocket watch needs an Origin header"));
    }
    let mut response = Response::builder()
        .status(StatusCode::SWITCHING_PROTOCOLS)
        .header(header::CONNECTION, "Upgrade")
        .header(header::UPGRADE, "websocket")
        .header(header::SEC_WEBSOCKET_ACCEPT, derive_accept_key(key.as_bytes()));
    without_token(&mut headers);
    let offered = headers.get(header::SEC_WEBSOCKET_PROTOCOL).and_then(|offered| offered.to_str().ok());
    if let Some(first) = offered.and_then(|offered| HeaderValue::from_str(offered.split(',').next()?.trim()).ok()) {
        response = response.header(header::SEC_WEBSOCKET_PROTOCOL, first);
    }
    response.body(empty_body()).map(Some).map_err(Status::bad_request)
}

pub(super) fn tunnel(client: OnUpgrade, peer: Arc<Peer>, encoding: Encoding) -> Tunnel {
    Box::new(move |events, _| {
        Box::pin(async move {
            relay(client, events, encoding).await;
            // Until now it counts as a connection.
            drop(peer);
        })
    })
}

async fn relay(client: OnUpgrade, mut events: Body, encoding: Encoding) -> Option<()> {
    let config = WebSocketConfig::default()
        .read_buffer_size(MAX_INCOMING_BYTES)
        .max_message_size(Some(MAX_INCOMING_BYTES))
        .max_frame_size(Some(MAX_INCOMING_BYTES));
    let mut socket =
        WebSocketStream::from_raw_socket(TokioIo::new(client.await.ok()?), Role::Server, Some(config)).await;
    loop {
        let frame = tokio::select! {
            frame = events.frame() => frame,
            incoming = socket.next() => {
                incoming?.ok()?;
                // Waits for any pong, so that a client that only pings cannot pile them up.
                socket.flush().await.ok()?;
                continue;
            }
        };
        let Some(frame) = frame else { break };
        let mut chunk = frame.ok()?.into_data().ok()?;
        while !chunk.is_empty() {
            socket.feed(take_event(&mut chunk, encoding)?).await.ok()?;
        }
        socket.flush().await.ok()?;
    }
    socket.close(Some(CloseFrame { code: CloseCode::Normal, reason: "".into() })).await.ok()
}

/// A chunk holds only whole events.
fn take_event(chunk: &mut Bytes, encoding: Encoding) -> Option<Message> {
    Some(match encoding {
        Encoding::Json => {
            let line = chunk.split_to(memchr::memchr(b'\n', chunk)? + 1);
            // As a raw frame, since an object need not be UTF-8. The API server sends it as it is, too.
            Message::Frame(Frame::message(line, OpCode::Data(Data::Text), true))
        }
        Encoding::Protobuf => {
            Message::Binary(chunk.split_to(protobuf::frame_size(chunk)?).slice(protobuf::FRAME_PREFIX..))
        }
    })
}
