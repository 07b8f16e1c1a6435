//! The serving certificate and the CA of client certificates, both replaceable while running.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, ensure};
use arc_swap::ArcSwap;
use rustls::{
    CipherSuite, RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    server::{NoServerSessionStorage, WebPkiClientVerifier, danger::ClientCertVerifier},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::batching::BATCH_BYTES;

pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub client_ca: Option<PathBuf>,
}

pub struct Tls {
    pub files: TlsFiles,
    current: ArcSwap<Loaded>,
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
        Ok(Self { current: ArcSwap::from_pointee(files.load()?), files })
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
}

impl TlsFiles {
    fn load(&self) -> anyhow::Result<Loaded> {
        let chain = certificates(&self.certificate, "--tls-cert")?;
        let (_, leaf) = x509_parser::parse_x509_certificate(&chain[0])
            .with_context(|| format!("--tls-cert {} is not an X.509 certificate", self.certificate.display()))?;
        let expires = leaf.validity().not_after.timestamp();
        let key = PrivateKeyDer::from_pem_file(&self.key)
            .with_context(|| format!("cannot read a PEM private key from --tls-key {}", self.key.display()))?;
        let mut provider = rustls::crypto::aws_lc_rs::default_provider();
        // The API server's choice too, and the cheapest: processors have instructions for both of its halves.
        provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
        let provider = Arc::new(provider);
        let verifier = match &self.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(path) => {
                let mut roots = RootCertStore::empty();
                for certificate in certificates(path, "--client-ca")? {
                    roots.add(certificate).with_context(|| format!("--client-ca {} is unusable", path.display()))?;
                }
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                    .allow_unauthenticated()
                    .build()?
            }
        };
        let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let config = config.with_client_cert_verifier(verifier.clone()).with_single_cert(chain, key);
        let mut config = config.with_context(|| {
            format!("--tls-key {} does not go with --tls-cert {}", self.key.display(), self.certificate.display())
        })?;
        config.ignore_client_order = true;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        // client-go never resumes a session, so tickets would only slow each handshake.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Loaded { config: Arc::new(config), verifier, expires })
    }
}

fn certificates(path: &Path, flag: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates = certificates.with_context(|| format!("cannot read {flag} {}", path.display()))?;
    ensure!(!certificates.is_empty(), "{flag} {} holds no PEM certificate", path.display());
    Ok(certificates)
}
