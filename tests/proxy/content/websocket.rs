//! Watches over WebSocket, and on the legacy `/watch/` paths.

use anyhow::{Context, Result, bail};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use testbed::{Endpoint, PATIENCE};
use tokio_tungstenite::tungstenite::{self, ClientRequestBuilder, Message};

use crate::scene::{CONFIG_MAPS, Scene, config_maps};

type Socket = tokio_tungstenite::WebSocketStream<tokio_rustls::client::TlsStream<tokio::net::TcpStream>>;

pub const ORIGIN: (&str, &str) = ("origin", "https://example.com");

/// The socket and the protocol that was agreed, or the refusal's status.
pub async fn open(
    endpoint: &Endpoint,
    target: &str,
    headers: &[(&str, &str)],
) -> Result<Result<(Socket, Option<String>), u16>> {
    let request = ClientRequestBuilder::new(format!("wss://{}{target}", endpoint.address).parse()?);
    let request = headers.iter().fold(request, |request, (name, value)| request.with_header(*name, *value));
    match tokio_tungstenite::client_async(request, endpoint.anonymous().http1().connect().await?).await {
        Ok((socket, response)) => {
            let protocol = response.headers().get("sec-websocket-protocol").and_then(|it| it.to_str().ok());
            Ok(Ok((socket, protocol.map(str::to_owned))))
        }
        Err(tungstenite::Error::Http(response)) => Ok(Err(response.status().as_u16())),
        Err(error) => Err(error.into()),
    }
}

/// An event, a pong's payload, or a close code.
pub async fn next(socket: &mut Socket) -> Result<Value> {
    Ok(match tokio::time::timeout(PATIENCE, socket.next()).await?.context("the socket has ended")?? {
        Message::Text(text) => serde_json::from_str(&text)?,
        Message::Pong(payload) => String::from_utf8_lossy(&payload).into(),
        Message::Close(Some(frame)) => u16::from(frame.code).into(),
        other => bail!("unexpected {other:?}"),
    })
}

#[tokio::test]
async fn handshakes_and_messages_are_the_servers() -> Result<()> {
    let scene = Scene::new().await?;
    scene.cluster.config_map(&scene.a, "second").await?;
    let proxy = scene.proxy().await?;
    let bearer = format!("Bearer {}", scene.alice.token);
    let bearer = ("authorization", bearer.as_str());
    let token = format!("base64url.bearer.authorization.k8s.io.{}", URL_SAFE_NO_PAD.encode(&scene.alice.token));
    let (with_other, twice) = (format!("{token}, other"), format!("{token}, {token}, other"));
    let offer = "sec-websocket-protocol";
    let target = format!("{}?watch=1&timeoutSeconds=2", config_maps(&scene.a));

    let cases = [
        (vec![ORIGIN, bearer], None),
        (vec![ORIGIN, (offer, &*with_other)], None),
        (vec![bearer], Some(403)),
        (vec![ORIGIN, ("authorization", "Bearer junk")], Some(401)),
        (vec![ORIGIN, (offer, &*token)], Some(401)),
        (vec![ORIGIN, (offer, &*twice)], Some(401)),
    ];
    for (headers, refusal) in cases {
        let transcript = async |endpoint: Endpoint| {
            anyhow::Ok(match open(&endpoint, &target, &headers).await? {
                Ok((mut socket, protocol)) => {
                    Ok(json!([protocol, next(&mut socket).await?, next(&mut socket).await?, next(&mut socket).await?]))
                }
                Err(status) => Err(status),
            })
        };
        let (direct, proxied) = tokio::try_join!(transcript(scene.cluster.endpoint()), transcript(proxy.endpoint()))?;
        assert_eq!(direct.as_ref().err(), refusal.as_ref());
        assert_eq!(proxied, direct);
    }
    Ok(())
}

#[tokio::test]
async fn a_merged_socket_gets_its_share_answers_pings_and_ends_with_410() -> Result<()> {
    let scene = Scene::new().await?;
    let proxy = scene.proxy().await?;
    let headers = [ORIGIN, ("authorization", &format!("Bearer {}", scene.alice.token))];
    let opened = open(&proxy.endpoint(), &format!("{CONFIG_MAPS}?watch=1"), &headers).await?;
    let (mut socket, _) = opened.expect("an upgrade");
    assert_eq!(next(&mut socket).await?["object"]["metadata"]["name"], "of-a");

    scene.cluster.config_map(&scene.b, "hidden").await?;
    let created = scene.cluster.config_map(&scene.a, "new").await?;
    assert_eq!(next(&mut socket).await?, json!({"type": "ADDED", "object": created}));
    socket.send(Message::Ping("hello".into())).await?;
    assert_eq!(next(&mut socket).await?, "hello");
    scene.cluster.revoke(&scene.alices_grant).await?;
    assert_eq!(next(&mut socket).await?["object"]["code"], 410);
    assert_eq!(next(&mut socket).await?, 1000);
    Ok(())
}

#[tokio::test]
async fn a_legacy_path_with_a_name_watches_that_object_alone() -> Result<()> {
    let scene = Scene::new().await?;
    let proxy = scene.proxy().await?;
    let (alice, direct) = (proxy.client(&scene.alice.token), scene.cluster.client(&scene.alice.token));
    let path = format!("/api/v1/watch/namespaces/{}/configmaps/wanted", scene.a);
    let mut watch = alice.watch(&format!("{path}?watch=false")).await?;
    scene.cluster.config_map(&scene.a, "other").await?;
    let created = scene.cluster.config_map(&scene.a, "wanted").await?;
    assert_eq!((watch.change().await?.object, watch.header("x-tenantmux-source").is_some()), (created, true));

    for target in [
        &format!("{path}?fieldSelector=metadata.name%3Dother"),
        &format!("{path}?sendInitialEvents=true&resourceVersionMatch=NotOlderThan"),
        "/api/v1/watch/configmaps/wanted",
        "/api/v1/watch",
    ] {
        let (reply, expected) = (alice.get(target).stream().await?, direct.get(target).stream().await?);
        assert_eq!(reply.status(), expected.status(), "{target}");
    }
    Ok(())
}
