//! The serving certificate and the CA of client certificates, both replaceable while running.

use std::{io, net::IpAddr, num::NonZeroU32, path::PathBuf, sync::Arc, time::UNIX_EPOCH};

use arc_swap::ArcSwap;
use rustls::{
    CipherSuite, ServerConfig,
    pki_types::{CertificateDer, UnixTime},
    server::{NoServerSessionStorage, WebPkiClientVerifier, danger::ClientCertVerifier},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::batching::BATCH_BYTES;
use crate::{
    pki::{self, KeyPair, Pem},
    rate::RateLimit,
};

/// After this many at once, one refused handshake a second is logged.
const LOGGED_AT_ONCE: NonZeroU32 = NonZeroU32::new(10).unwrap();

pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub client_ca: Option<PathBuf>,
}

pub struct Tls {
    pub files: TlsFiles,
    current: ArcSwap<Loaded>,
    log_lines: RateLimit,
}

struct Loaded {
    config: Arc<ServerConfig>,
    verifier: Arc<dyn ClientCertVerifier>,
    expires: i64,
}

/// A chain that a client proved to hold, and that was trusted at the handshake.
#[derive(Clone)]
pub struct ClientCertificate {
    chain: Arc<[CertificateDer<'static>]>,
    tls: Arc<Tls>,
}

impl ClientCertificate {
    pub fn leaf(&self) -> &[u8] {
        &self.chain[0]
    }

    /// A connection can outlive its certificate, or the CA's place in the file.
    pub fn is_trusted(&self) -> bool {
        self.tls.current.load().verifier.verify_client_cert(&self.chain[0], &self.chain[1..], UnixTime::now()).is_ok()
    }
}

impl Tls {
    pub fn new(files: TlsFiles) -> anyhow::Result<Self> {
        let log_lines = RateLimit::new(NonZeroU32::MIN, LOGGED_AT_ONCE);
        Ok(Self { current: ArcSwap::from_pointee(files.load()?), files, log_lines })
    }

    /// On failure, as between the renames of a certificate and its key, the old files stay in use.
    pub fn reload(&self) -> anyhow::Result<()> {
        self.current.store(Arc::new(self.files.load()?));
        Ok(())
    }

    /// In seconds since 1970.
    pub fn expires(&self) -> i64 {
        self.current.load().expires
    }

    pub(super) async fn accept(
        self: &Arc<Self>,
        socket: TcpStream,
    ) -> io::Result<(Box<TlsStream<TcpStream>>, Option<ClientCertificate>)> {
        let acceptor = TlsAcceptor::from(self.current.load().config.clone());
        // Room for a whole batch with its records' overhead, so that it goes out in one write.
        let stream = acceptor.accept_with(socket, |tls| tls.set_buffer_limit(Some(BATCH_BYTES + 4096))).await?;
        let chain = stream.get_ref().1.peer_certificates().filter(|chain| !chain.is_empty());
        let certificate = chain.map(|chain| ClientCertificate { chain: chain.into(), tls: self.clone() });
        Ok((Box::new(stream), certificate))
    }

    /// Logs a failed handshake, of which its client learns little. Returns whether either side refused the other.
    pub(super) fn report(&self, client: IpAddr, error: &io::Error) -> bool {
        // Port scans and balancers' probes fail too, but before they have spoken TLS.
        let refusal = pki::tls_error(error).filter(|error| !matches!(error, rustls::Error::InvalidMessage(_)));
        match refusal {
            Some(refusal) if self.log_lines.take(1) => {
                tracing::warn!(%client, cause = pki::explain(refusal), "a client's TLS handshake failed");
            }
            _ => tracing::debug!(%client, %error, "a TLS handshake failed"),
        }
        refusal.is_some()
    }
}

impl TlsFiles {
    fn load(&self) -> anyhow::Result<Loaded> {
        let pair = KeyPair::new(&Pem::read("--tls-cert", &self.certificate)?, &Pem::read("--tls-key", &self.key)?)?;
        let expires = pair.expires.duration_since(UNIX_EPOCH)?.as_secs().try_into()?;
        let mut provider = rustls::crypto::aws_lc_rs::default_provider();
        // The API server's choice too, and the cheapest: processors have instructions for both of its halves.
        provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
        let provider = Arc::new(provider);
        let verifier = match &self.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(path) => {
                let roots = Pem::read("--client-ca", path)?.authorities()?;
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                    .allow_unauthenticated()
                    .build()?
            }
        };
        let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let mut config = config.with_client_cert_verifier(verifier.clone()).with_cert_resolver(pair.resolver);
        config.ignore_client_order = true;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        // client-go never resumes a session, so tickets would only slow each handshake.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Loaded { config: Arc::new(config), verifier, expires })
    }
}
