//! Where the API server is and how the proxy proves itself there.

mod exec;
mod plugin;
#[cfg(test)]
mod tests;

use std::{future::ready, path::PathBuf, sync::Arc};

use anyhow::{Context, ensure};
use futures_util::{TryFutureExt, future::BoxFuture};
use http::{Request, Response, Uri, header};
use kube_client::{
    client::{ConfigExt, middleware::AuthLayer},
    config::AuthInfo,
};
use rustls::{AlertDescription, ClientConfig, client::Resumption, pki_types::ServerName};
use tokio::{net::TcpStream, task::spawn_blocking, time::Instant};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tower::{Layer, ServiceExt};

use self::{
    exec::{Exec, Turns},
    plugin::Plugin,
};
use super::{error::Unsuitable, mandate::Party};
use crate::{
    api::Body,
    files::WatchedFiles,
    kubeconfig::{Origin, Profile},
    pki::{self, KeyPair},
};

/// Without HTTP/2, each watch would take a connection, and no ping would show that one has fallen silent.
const NO_HTTP2: &str = "it does not offer HTTP/2, which the proxy needs. \
    Have its load balancer pass TLS through or offer h2, or name an API server directly";

/// The protocol of a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dial {
    Http2,
    Http1,
}

pub struct Dialled {
    pub stream: TlsStream<TcpStream>,
    /// From then on it must get no new request.
    pub expires: Option<Instant>,
}

pub struct Settings {
    server: Uri,
    host: String,
    server_name: ServerName<'static>,
    /// It has no client certificate.
    tls: ClientConfig,
    certificate: Option<KeyPair>,
    login: Login,
}

enum Login {
    None,
    /// A token, a password or an `auth-provider`.
    Header(AuthLayer),
    Plugin(Arc<Plugin>),
}

impl Settings {
    async fn new(profile: Profile, turns: &Turns) -> anyhow::Result<Self> {
        let (host, server_name) = (profile.host().to_owned(), profile.server_name()?);
        let Profile { mut config, certificate } = profile;
        let server = config.cluster_url.clone();
        ensure!(server.scheme_str() == Some("https"), "the server {server} is not an https URL");
        let mut user = std::mem::take(&mut config.auth_info);
        ensure!(!impersonates(&user), "its user impersonates somebody (`as`), which the proxy must do for its tenants");

        let mut tls = config.rustls_client_config().context("its certificate-authority is unusable")?;
        // A resumed session has the client certificate of the first, be it an old one or on a connection that must have none.
        tls.resumption = Resumption::disabled();
        let exec = user.exec.take();
        config.auth_info = user;
        // An `auth-provider` may run a command.
        let header = spawn_blocking(move || config.auth_layer().context("its credentials are unusable")).await??;
        let login = match (header, exec) {
            (Some(header), _) => Login::Header(header),
            (None, Some(exec)) => Login::Plugin(Plugin::start(Exec::new(exec, turns.clone())?).await?),
            (None, None) => Login::None,
        };
        Ok(Self { server, host, server_name, tls, certificate, login })
    }

    pub async fn connect(&self, party: Party<'_>, dial: Dial) -> anyhow::Result<Dialled> {
        let (certificate, expires) = match party {
            Party::Proxy => self.certificate().await,
            Party::Caller(_) | Party::Nobody => (None, None),
        };
        let protocol: &[u8] = if dial == Dial::Http2 { b"h2" } else { b"http/1.1" };
        let mut tls = self.tls.clone();
        tls.alpn_protocols = vec![protocol.to_vec()];
        if let Some(certificate) = certificate {
            tls.client_auth_cert_resolver = certificate.resolver;
        }
        let socket = TcpStream::connect((&*self.host, self.server.port_u16().unwrap_or(443))).await?;
        socket.set_nodelay(true)?;
        let handshake = TlsConnector::from(Arc::new(tls)).connect(self.server_name.clone(), socket).await;
        let stream = handshake.map_err(|error| match pki::tls_error(&error) {
            Some(refusal @ rustls::Error::InvalidCertificate(_)) => Unsuitable(pki::explain(refusal)).into(),
            Some(rustls::Error::AlertReceived(AlertDescription::NoApplicationProtocol)) if dial == Dial::Http2 => {
                Unsuitable(NO_HTTP2.to_owned()).into()
            }
            _ => anyhow::Error::new(error),
        })?;
        let is_agreed = dial != Dial::Http2 || stream.get_ref().1.alpn_protocol() == Some(protocol);
        ensure!(is_agreed, Unsuitable(NO_HTTP2.to_owned()));
        Ok(Dialled { stream, expires })
    }

    /// The one to present, and until when a connection may rely on it.
    async fn certificate(&self) -> (Option<KeyPair>, Option<Instant>) {
        if let Login::Plugin(plugin) = &self.login {
            let lease = plugin.lease().await;
            if let Some(certificate) = &lease.credential.certificate {
                return (Some(certificate.clone()), lease.connection_expiry());
            }
        }
        (self.certificate.clone(), None)
    }

    /// Whether the proxy can prove itself on a connection that has no client certificate.
    pub async fn needs_no_certificate(&self) -> bool {
        !matches!(self.login, Login::None) && self.certificate().await.0.is_none()
    }

    /// The server has refused the credential of a request that was prepared at `sent`.
    pub fn note_refused(&self, sent: Instant) {
        if let Login::Plugin(plugin) = &self.login {
            plugin.note_refused(sent);
        }
    }

    /// Adds the server's address and the party's token. The path and query stay as they are, byte for byte.
    pub async fn prepare(
        &self,
        mut request: Request<Body>,
        party: Party<'_>,
        dial: Dial,
    ) -> anyhow::Result<Request<Body>> {
        let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
        let target = format!("{}{target}", self.server.path().trim_end_matches('/'));
        let authority = self.server.authority().map_or("", |authority| authority.as_str());
        if dial == Dial::Http2 {
            *request.uri_mut() = Uri::builder().scheme("https").authority(authority).path_and_query(target).build()?;
        } else {
            *request.uri_mut() = Uri::builder().path_and_query(target).build()?;
            request.headers_mut().insert(header::HOST, authority.parse()?);
        }
        match (party, &self.login) {
            (Party::Caller(token), _) => {
                request.headers_mut().insert(header::AUTHORIZATION, token.authorization()?);
                Ok(request)
            }
            (Party::Nobody, _) | (Party::Proxy, Login::None) => Ok(request),
            (Party::Proxy, Login::Header(layer)) => authorize(layer, request).await,
            (Party::Proxy, Login::Plugin(plugin)) => {
                if let Some(token) = &plugin.lease().await.credential.authorization {
                    request.headers_mut().insert(header::AUTHORIZATION, token.clone());
                }
                Ok(request)
            }
        }
    }
}

fn impersonates(user: &AuthInfo) -> bool {
    user.impersonate.is_some()
        || user.impersonate_groups.is_some()
        || user.impersonate_uid.is_some()
        || user.impersonate_user_extra.is_some()
}

/// The layer is made to wrap a client. This one just hands the request back.
fn authorize(auth: &AuthLayer, request: Request<Body>) -> BoxFuture<'static, anyhow::Result<Request<Body>>> {
    let echo = tower::service_fn(|request: Request<Body>| ready(Ok::<_, tower::BoxError>(Response::new(request))));
    Box::pin(auth.layer(echo).oneshot(request).map_ok(Response::into_body).map_err(anyhow::Error::from_boxed))
}

/// Reads the settings again whenever one of their files changes.
pub struct SettingsSource {
    origin: Origin,
    files: WatchedFiles,
    turns: Turns,
}

impl SettingsSource {
    /// Without a path: the default kubeconfig, or the pod's ServiceAccount.
    pub fn new(kubeconfig: Option<PathBuf>) -> Self {
        Self { origin: Origin::for_server(kubeconfig), files: WatchedFiles::default(), turns: Turns::default() }
    }

    pub fn changed(&mut self) -> bool {
        self.files.changed()
    }

    pub async fn load(&mut self) -> anyhow::Result<Settings> {
        let profile = Profile::load(&self.origin, None, &mut self.files)?;
        Box::pin(Settings::new(profile, &self.turns)).await.with_context(|| format!("cannot use {}", self.origin))
    }
}
