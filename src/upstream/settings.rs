//! Where the API server is and how the proxy proves itself, read from a kubeconfig or the pod's own files.

use std::{
    future::ready,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, bail, ensure};
use futures_util::{TryFutureExt, future::BoxFuture};
use http::{Request, Response, Uri};
use kube_client::{
    Config,
    client::{ConfigExt, middleware::AuthLayer},
    config::{KubeConfigOptions, Kubeconfig},
};
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::{net::TcpStream, time::Instant};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tower::{Layer, ServiceExt};

use crate::{api::Body, files::WatchedFiles};

/// What a connection is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dial {
    Http2,
    Http1,
    /// HTTP/2, with no client certificate and no token.
    Anonymous,
}

pub struct Dialled {
    pub stream: TlsStream<TcpStream>,
    /// From then on it must get no new request.
    pub expires: Option<Instant>,
}

pub struct Settings {
    server: Uri,
    server_name: ServerName<'static>,
    http2: Arc<ClientConfig>,
    http1: Arc<ClientConfig>,
    auth: Option<AuthLayer>,
}

impl Settings {
    fn new(mut config: Config) -> anyhow::Result<Self> {
        let user = &mut config.auth_info;
        ensure!(
            user.impersonate.is_none()
                && user.impersonate_groups.is_none()
                && user.impersonate_uid.is_none()
                && user.impersonate_user_extra.is_none(),
            "its user impersonates somebody (`as`), which cannot be combined with impersonating tenants"
        );
        // Read here because kube-client would keep a replaced token for a minute, and a final newline for ever.
        if let Some(path) = user.token_file.take() {
            let token = std::fs::read_to_string(&path).with_context(|| format!("cannot read the token file {path}"))?;
            ensure!(!token.trim().is_empty(), "the token file {path} is empty");
            user.token = Some(token.trim().to_owned().into());
        }
        let server = config.cluster_url.clone();
        ensure!(server.scheme_str() == Some("https"), "the server {server} is not an https URL");
        let name = config.tls_server_name.clone().unwrap_or_else(|| host(&server).to_owned());
        let tls = config.rustls_client_config().context("its certificates or key are unusable")?;
        let offering = |protocol: &[u8]| {
            let mut tls = tls.clone();
            tls.alpn_protocols = vec![protocol.to_vec()];
            Arc::new(tls)
        };
        Ok(Self {
            server_name: ServerName::try_from(name.clone()).with_context(|| format!("invalid server name {name:?}"))?,
            server,
            http2: offering(b"h2"),
            http1: offering(b"http/1.1"),
            auth: config.auth_layer().context("its credentials are unusable")?,
        })
    }

    pub async fn connect(&self, dial: Dial) -> anyhow::Result<Dialled> {
        ensure!(dial != Dial::Anonymous, "anonymous connections are not supported");
        let http2 = dial != Dial::Http1;
        let socket = TcpStream::connect((host(&self.server), self.server.port_u16().unwrap_or(443))).await?;
        socket.set_nodelay(true)?;
        let tls = if http2 { &self.http2 } else { &self.http1 };
        let stream = TlsConnector::from(tls.clone()).connect(self.server_name.clone(), socket).await?;
        if http2 && stream.get_ref().1.alpn_protocol() != Some(b"h2") {
            bail!("it does not offer HTTP/2");
        }
        Ok(Dialled { stream, expires: None })
    }

    /// The server has refused the credential of a request that was prepared at `sent`.
    pub fn note_refused(&self, _sent: Instant) {}

    /// Adds the server's address and the proxy's credential. The path and query stay as they are, byte for byte.
    pub async fn prepare(&self, mut request: Request<Body>, dial: Dial) -> anyhow::Result<Request<Body>> {
        let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
        let target = format!("{}{target}", self.server.path().trim_end_matches('/'));
        let authority = self.server.authority().map_or("", |authority| authority.as_str());
        if dial != Dial::Http1 {
            *request.uri_mut() = Uri::builder().scheme("https").authority(authority).path_and_query(target).build()?;
        } else {
            *request.uri_mut() = Uri::builder().path_and_query(target).build()?;
            request.headers_mut().insert(http::header::HOST, authority.parse()?);
        }
        let Some(auth) = &self.auth else { return Ok(request) };
        authorize(auth, request).await
    }
}

/// The layer is made to wrap a client. This one just hands the request back.
fn authorize(auth: &AuthLayer, request: Request<Body>) -> BoxFuture<'static, anyhow::Result<Request<Body>>> {
    let echo = tower::service_fn(|request: Request<Body>| ready(Ok::<_, tower::BoxError>(Response::new(request))));
    Box::pin(auth.layer(echo).oneshot(request).map_ok(Response::into_body).map_err(anyhow::Error::from_boxed))
}

fn host(server: &Uri) -> &str {
    server.host().unwrap_or_default().trim_matches(['[', ']'])
}

/// Reads the settings again whenever one of their files changes.
pub struct SettingsSource {
    kubeconfig: Option<PathBuf>,
    files: WatchedFiles,
}

impl SettingsSource {
    /// Without a path: the pod's ServiceAccount, or the default kubeconfig.
    pub fn new(kubeconfig: Option<PathBuf>) -> Self {
        Self { kubeconfig, files: WatchedFiles::default() }
    }

    pub fn changed(&mut self) -> bool {
        self.files.changed()
    }

    pub async fn load(&mut self) -> anyhow::Result<Settings> {
        let origin = match &self.kubeconfig {
            Some(path) => format!("cannot use the kubeconfig {}", path.display()),
            None => "cannot use the in-cluster config or the default kubeconfig".to_owned(),
        };
        self.read().await.context(origin)
    }

    async fn read(&mut self) -> anyhow::Result<Settings> {
        let kubeconfig = match &self.kubeconfig {
            Some(path) => {
                self.files.add(path);
                Some(Kubeconfig::read_from(path)?)
            }
            None if std::env::var_os("KUBECONFIG").is_none() && Config::incluster().is_ok() => None,
            None => Some(Kubeconfig::read()?),
        };
        let config = match kubeconfig {
            Some(kubeconfig) => {
                let clusters = kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref());
                clusters.filter_map(|cluster| cluster.certificate_authority.as_ref()).for_each(|ca| self.files.add(ca));
                let config = Config::from_custom_kubeconfig(kubeconfig.clone(), &KubeConfigOptions::default()).await?;
                ensure!(!names_a_proxy(&kubeconfig), "proxy-url is not supported");
                config
            }
            None => Config::incluster()?,
        };
        let user = &config.auth_info;
        let credentials = [&user.token_file, &user.client_certificate, &user.client_key].into_iter().flatten();
        credentials.map(Path::new).chain(config.root_cert_file.as_deref()).for_each(|path| self.files.add(path));
        Settings::new(config)
    }
}

fn names_a_proxy(kubeconfig: &Kubeconfig) -> bool {
    let current = kubeconfig.contexts.iter().find(|named| Some(&named.name) == kubeconfig.current_context.as_ref());
    let name = current.and_then(|named| named.context.as_ref()).map(|context| &context.cluster);
    let cluster = kubeconfig.clusters.iter().find(|named| Some(&named.name) == name);
    cluster.and_then(|named| named.cluster.as_ref()).is_some_and(|cluster| cluster.proxy_url.is_some())
}
