//! One server and the credential for it, with their files read.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use kube_client::{
    Config,
    config::{AuthInfo, Cluster},
};
use rustls::{RootCertStore, pki_types::ServerName};
use secrecy::ExposeSecret;

use super::{document::Documents, origin::Origin};
use crate::{
    files::{self, WatchedFiles},
    pki::{KeyPair, Pem},
};

pub struct Profile {
    /// It names no file, and lacks the client certificate.
    pub config: Config,
    pub certificate: Option<KeyPair>,
}

impl Profile {
    /// Each file is added to `watched` before it is read, so that mending one that is refused counts as a change.
    pub fn load(origin: &Origin, context: Option<&str>, watched: &mut WatchedFiles) -> anyhow::Result<Self> {
        let entries = match origin {
            Origin::File(path) => documents(std::slice::from_ref(path), watched).and_then(|all| all.select(context)),
            Origin::Defaults(paths) => documents(paths, watched).and_then(|all| all.select(context)),
            Origin::Pod => pod_account(context),
        };
        let profile = entries.and_then(|(cluster, user)| Self::new(&cluster, user, watched));
        profile.with_context(|| format!("cannot use {origin}"))
    }

    fn new(cluster: &Cluster, mut user: AuthInfo, watched: &mut WatchedFiles) -> anyhow::Result<Self> {
        ensure!(cluster.proxy_url.is_none(), "proxy-url is not supported; the server must be reachable directly");
        let server = cluster.server.as_deref().context("its cluster has no server")?.trim();
        let mut config = Config::new(server.parse().with_context(|| format!("the server {server:?} is not a URL"))?);
        config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
        config.tls_server_name.clone_from(&cluster.tls_server_name);

        let (data, path) = (cluster.certificate_authority_data.as_deref(), cluster.certificate_authority.clone());
        if let Some(authorities) = pem("certificate-authority", data, path, watched)? {
            let mut usable = authorities.certificates()?;
            // client-go too passes over the damaged ones of a bundle.
            usable.retain(|certificate| RootCertStore::empty().add(certificate.clone()).is_ok());
            ensure!(!usable.is_empty(), "its certificate-authority is not an X.509 certificate");
            config.root_cert = Some(usable.iter().map(|certificate| certificate.to_vec()).collect());
        }
        if let Some(exec) = user.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
            exec.cluster = Some(cluster.try_into()?);
        }
        let certificate = take_certificate(&mut user, watched)?;
        user.token = token(&user, watched)?.map(Into::into);
        config.auth_info = AuthInfo { token_file: None, ..user };
        Ok(Self { config, certificate })
    }

    pub fn host(&self) -> &str {
        self.config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']'])
    }

    /// The name that the server's certificate must have.
    pub fn server_name(&self) -> anyhow::Result<ServerName<'static>> {
        let name = self.config.tls_server_name.as_deref().unwrap_or(self.host());
        ServerName::try_from(name.to_owned()).with_context(|| format!("invalid server name {name:?}"))
    }
}

fn documents(paths: &[PathBuf], watched: &mut WatchedFiles) -> anyhow::Result<Documents> {
    let mut documents = Documents::default();
    for path in paths {
        watched.add(path);
        let folder = path.parent().unwrap_or(Path::new(""));
        match (fs::read(path), paths) {
            (file, [_]) => documents.add(&file?, folder)?,
            (Err(error), _) if error.kind() == ErrorKind::NotFound => {}
            (file, _) => {
                let added = file.map_err(Into::into).and_then(|file| documents.add(&file, folder));
                added.with_context(|| path.display().to_string())?;
            }
        }
    }
    Ok(documents)
}

fn pod_account(context: Option<&str>) -> anyhow::Result<(Cluster, AuthInfo)> {
    ensure!(context.is_none(), "it has no contexts");
    let Config { cluster_url, root_cert_file, auth_info, .. } = Config::incluster()?;
    let certificate_authority = root_cert_file.map(|path| path.to_string_lossy().into_owned());
    Ok((Cluster { server: Some(cluster_url.to_string()), certificate_authority, ..Cluster::default() }, auth_info))
}

/// What the setting `KEY-data` holds, or else the file that `KEY` names.
fn pem(key: &str, data: Option<&str>, path: Option<String>, watched: &mut WatchedFiles) -> anyhow::Result<Option<Pem>> {
    if let Some(data) = data {
        let bytes = STANDARD.decode(data).ok().with_context(|| format!("{key}-data is not base64"))?;
        return Ok(Some(Pem::new(format!("{key}-data"), &bytes)));
    }
    path.inspect(|path| watched.add(path)).map(|path| Pem::read(key, path.as_ref())).transpose()
}

fn take_certificate(user: &mut AuthInfo, watched: &mut WatchedFiles) -> anyhow::Result<Option<KeyPair>> {
    let (data, path) = (user.client_certificate_data.take(), user.client_certificate.take());
    let (key_data, key_path) = (user.client_key_data.take(), user.client_key.take());
    // To kubectl, a key without a certificate means nothing.
    let Some(certificate) = pem("client-certificate", data.as_deref(), path, watched)? else { return Ok(None) };
    let key = pem("client-key", key_data.as_ref().map(ExposeSecret::expose_secret), key_path, watched)?;
    KeyPair::new(&certificate, &key.context("its user has a client-certificate but no client-key")?).map(Some)
}

/// As in client-go, a token file that can be read comes before a token.
fn token(user: &AuthInfo, watched: &mut WatchedFiles) -> anyhow::Result<Option<String>> {
    let from_file = user.token_file.as_ref().map(|path| {
        watched.add(path);
        let file = fs::read(path).with_context(|| format!("cannot read the token file {path}"))?;
        checked_token(&files::text(&file), &format!("the token file {path}"))
    });
    match (from_file, &user.token) {
        (None | Some(Err(_)), Some(token)) => checked_token(token.expose_secret(), "its token").map(Some),
        (from_file, _) => from_file.transpose(),
    }
}

/// The token without the space around it, if it fits into a header.
pub fn checked_token(text: &str, origin: &str) -> anyhow::Result<String> {
    match text.trim() {
        "" => bail!("{origin} is empty"),
        token if token.contains(|letter: char| letter.is_control() || letter.is_whitespace()) => {
            bail!("{origin} has a space, a line break or a control character inside; it must be one token alone")
        }
        token => Ok(token.to_owned()),
    }
}
