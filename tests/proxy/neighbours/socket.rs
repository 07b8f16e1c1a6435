//! A WebSocket watch that is read as bytes, since a library refuses text that is not UTF-8.

use anyhow::{Context, Result, ensure};
use testbed::{Endpoint, PATIENCE};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

pub struct Socket(BufReader<TlsStream<TcpStream>>);

impl Socket {
    pub async fn open(endpoint: &Endpoint, token: &str, target: &str) -> Result<Self> {
        let mut stream = BufReader::new(endpoint.anonymous().http1().connect().await?);
        let request = format!(
            "GET {target} HTTP/1.1\r\nHost: {}\r\nAuthorization: Bearer {token}\r\nOrigin: https://example.com\r\n\
             Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
             Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n",
            endpoint.address
        );
        stream.write_all(request.as_bytes()).await?;
        stream.flush().await?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            let read = tokio::time::timeout(PATIENCE, stream.read_line(&mut head)).await.context("no response")??;
            ensure!(read > 0, "the connection ended after {head:?}");
        }
        ensure!(head.starts_with("HTTP/1.1 101"), "the upgrade was refused: {head}");
        Ok(Self(stream))
    }

    /// The payload of the next frame, which must be a whole text message.
    pub async fn message(&mut self) -> Result<Vec<u8>> {
        const FINAL_TEXT: u8 = 0x81;
        let read = async {
            let kind = self.0.read_u8().await?;
            ensure!(kind == FINAL_TEXT, "a frame starts with {kind:#x}");
            let length = match self.0.read_u8().await? {
                127 => self.0.read_u64().await?,
                126 => self.0.read_u16().await?.into(),
                short => short.into(),
            };
            let mut payload = vec![0; length.try_into()?];
            self.0.read_exact(&mut payload).await?;
            Ok(payload)
        };
        tokio::time::timeout(PATIENCE, read).await.context("no message came")?
    }
}
