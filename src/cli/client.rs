//! The client with which subcommands call a cluster or a proxy. It never repeats a call.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::TokioExecutor,
};
use kube_client::{
    Client,
    client::{Body, ConfigExt},
};
use tower::{BoxError, ServiceBuilder};

use crate::{
    files::WatchedFiles,
    kubeconfig::{Origin, Profile},
    pki,
};

pub fn profile(kubeconfig: Option<PathBuf>, context: Option<&str>) -> anyhow::Result<Profile> {
    Profile::load(&Origin::for_command(kubeconfig), context, &mut WatchedFiles::default())
}

/// Put together here, since kube-client's own refuses some certificates and keys that kubectl presents.
pub fn connect(profile: Profile) -> anyhow::Result<Client> {
    let server_name = FixedServerNameResolver::new(profile.server_name()?);
    let Profile { config, certificate } = profile;
    let mut tls = config.rustls_client_config().context("the kubeconfig's certificates are unusable")?;
    if let Some(certificate) = certificate {
        tls.client_auth_cert_resolver = certificate.resolver;
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_connect_timeout(config.connect_timeout);
    let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    let connector = connector.with_server_name_resolver(server_name).enable_http1().wrap_connector(tcp);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer().context("the kubeconfig's credentials are unusable")?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(legacy::Client::builder(TokioExecutor::new()).build::<_, Body>(connector));
    Ok(Client::new(service, config.default_namespace))
}

/// Why a call got no answer, without the layers that passed the error on.
pub fn failure(error: kube_client::Error) -> anyhow::Error {
    let error = anyhow!(error);
    let refusal = error.chain().find_map(|cause| pki::tls_error(cause.downcast_ref()?));
    anyhow!(refusal.map_or_else(|| error.root_cause().to_string(), pki::explain))
}
