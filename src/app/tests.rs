//! A task that panics, which no API server can be made to cause. The rest is the whole proxy before a real one.

use std::{
    fs,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body_util::BodyExt;
use testbed::{ControlPlane, Credential, Endpoint, PATIENCE, Port, Reply, eventually, scratch_dir};

use super::{Options, run_with};
use crate::{
    api::Body,
    listener::TlsFiles,
    upstream::{Lane, SendError, Transport, Upstream},
};

/// Panics, once, in whichever task next reads this text from a watch.
struct Tripwire {
    inner: Arc<dyn Transport>,
    text: Arc<Mutex<Option<&'static str>>>,
}

impl Transport for Tripwire {
    fn send(&self, lane: Lane, request: Request<Body>) -> BoxFuture<'_, Result<Response<Body>, SendError>> {
        let text = if request.uri().to_string().contains("watch=true") { self.text.clone() } else { Arc::default() };
        let trip = move |frame: http_body::Frame<bytes::Bytes>| {
            let data = String::from_utf8_lossy(frame.data_ref().map_or(&[], |data| data));
            let tripped = text.lock().unwrap().take_if(|text| data.contains(*text));
            assert!(tripped.is_none(), "a panic that the test wants");
            frame
        };
        Box::pin(async { Ok(self.inner.send(lane, request).await?.map(|body| body.map_frame(trip).boxed_unsync())) })
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crashed_feed_starts_again_and_a_crashed_rbac_feed_stops_the_proxy() -> anyhow::Result<()> {
    let cluster = ControlPlane::builder().start().await?;
    let (dir, serving, port, admin) = (scratch_dir("app")?, cluster.ca().server()?, Port::reserve()?, Port::reserve()?);
    let file = |name: &str| dir.path().join(name);
    fs::write(file("tls.crt"), serving.cert)?;
    fs::write(file("tls.key"), serving.key)?;
    cluster.endpoint().write_kubeconfig(&file("kubeconfig"), Credential::Token(cluster.admin_token()), None)?;
    let options = Options {
        kubeconfig: Some(file("kubeconfig")),
        config: None,
        tls: TlsFiles { certificate: file("tls.crt"), key: file("tls.key"), client_ca: None },
        audit_log: file("audit.log"),
        listen: port.address(),
        admin_listen: admin.address(),
        max_connections: 100,
        max_header_bytes: 65536,
        handshake_timeout: PATIENCE,
        upstream_max_connection_age: Duration::from_secs(300),
        drain_delay: Duration::ZERO,
        drain_period: Duration::ZERO,
    };
    let text = Arc::new(Mutex::new(Some("trips-a-feed")));
    let tripwire = text.clone();
    let proxy = tokio::spawn(run_with(options, |inner| Upstream::new(Arc::new(Tripwire { inner, text: tripwire }))));
    eventually("readiness", || async { Reply::from_plain_http(admin.address(), "/readyz").await?.ok() }).await?;
    let client = Endpoint::via(&cluster.endpoint(), port.address()).client(cluster.admin_token());

    let target = "/api/v1/namespaces/default/configmaps?watch=1&resourceVersion=0";
    let watch = client.watch(target).await?;
    cluster.config_map("default", "trips-a-feed").await?;
    assert_eq!(watch.finish().await?.0.last().and_then(testbed::Event::error_code), Some(410));
    let mut again = eventually("a new feed", || client.watch(target)).await?;
    assert_eq!((again.header("x-tenantmux-source").is_some(), again.change().await?.name()), (true, "trips-a-feed"));
    assert!(!proxy.is_finished());

    *text.lock().unwrap() = Some("trips-rbac");
    let role = serde_json::json!({"metadata": {"name": "trips-rbac"}});
    cluster.create("/apis/rbac.authorization.k8s.io/v1/clusterroles", &role).await?;
    let error = tokio::time::timeout(PATIENCE, proxy).await??.unwrap_err();
    assert!(error.to_string().starts_with("an RBAC feed has crashed"), "{error}");
    Ok(())
}
