//! HTTP/1.1 written by hand, for requests that stop half-way.

use anyhow::{Context, Result, ensure};
use testbed::{PATIENCE, Proxy};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::client::TlsStream;

pub struct Connection(BufReader<TlsStream<TcpStream>>);

impl Connection {
    pub async fn open(proxy: &Proxy) -> Result<Self> {
        Ok(Self(BufReader::new(proxy.endpoint().anonymous().http1().connect().await?)))
    }

    /// Sends the head of a POST whose JSON body will have `length` bytes.
    pub async fn posting(proxy: &Proxy, token: &str, target: &str, length: usize) -> Result<Self> {
        let mut connection = Self::open(proxy).await?;
        let headers =
            format!("Authorization: Bearer {token}\r\nContent-Type: application/json\r\nContent-Length: {length}");
        connection.send(&format!("POST {target} HTTP/1.1\r\nHost: proxy\r\n{headers}\r\n\r\n")).await?;
        Ok(connection)
    }

    pub async fn send(&mut self, text: &str) -> Result<()> {
        self.0.write_all(text.as_bytes()).await?;
        Ok(self.0.flush().await?)
    }

    pub async fn status(&mut self) -> Result<u16> {
        let mut line = String::new();
        timeout(PATIENCE, self.0.read_line(&mut line)).await.context("no response")??;
        Ok(line.split(' ').nth(1).context("no status line")?.parse()?)
    }

    pub async fn expect_close(self) -> Result<()> {
        expect_close(self.0).await
    }
}

pub async fn expect_close(mut stream: impl AsyncRead + Unpin) -> Result<()> {
    let read = timeout(PATIENCE, stream.read(&mut [0; 1])).await.context("the connection stays open")?;
    ensure!(!matches!(read, Ok(1..)), "the proxy answered");
    Ok(())
}
