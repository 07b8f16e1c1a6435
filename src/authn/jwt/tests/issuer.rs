//! Signing keys, and an HTTPS issuer on loopback that publishes them.

use std::{convert::Infallible, sync::Arc};

use aws_lc_rs::{
    rand::SystemRandom,
    rsa::KeySize,
    signature::{self, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaKeyPair},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http::{Request, Response, StatusCode};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::ServerConfig;
use serde_json::{Value, json};
use testbed::Certificate;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

pub fn encode(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

type Sign = Box<dyn Fn(&[u8]) -> Vec<u8>>;

pub struct Signer {
    pub jwk: Value,
    pub header: Value,
    sign: Sign,
}

impl Signer {
    pub fn new(algorithm: &str, id: &str) -> Self {
        let (mut jwk, sign) = match algorithm {
            "RS256" => rsa(&signature::RSA_PKCS1_SHA256),
            "PS512" => rsa(&signature::RSA_PSS_SHA512),
            "ES256" => ecdsa("P-256", &signature::ECDSA_P256_SHA256_FIXED_SIGNING),
            "ES384" => ecdsa("P-384", &signature::ECDSA_P384_SHA384_FIXED_SIGNING),
            "EdDSA" => ed25519(),
            other => panic!("no signer for {other}"),
        };
        jwk["kid"] = id.into();
        Self { jwk, header: json!({"alg": algorithm, "kid": id}), sign }
    }

    pub fn token(&self, claims: &Value) -> String {
        let signed_part = format!("{}.{}", encode(self.header.to_string()), encode(claims.to_string()));
        format!("{signed_part}.{}", encode((self.sign)(signed_part.as_bytes())))
    }
}

fn rsa(padding: &'static dyn signature::RsaEncoding) -> (Value, Sign) {
    let pair = RsaKeyPair::generate(KeySize::Rsa2048).unwrap();
    let public = pair.public_key();
    let n = encode(public.modulus().big_endian_without_leading_zero());
    let e = encode(public.exponent().big_endian_without_leading_zero());
    let sign = move |message: &[u8]| {
        let mut signature = vec![0; pair.public_modulus_len()];
        pair.sign(padding, &SystemRandom::new(), message, &mut signature).unwrap();
        signature
    };
    (json!({"kty": "RSA", "n": n, "e": e}), Box::new(sign))
}

fn ecdsa(curve: &str, algorithm: &'static signature::EcdsaSigningAlgorithm) -> (Value, Sign) {
    let pair = EcdsaKeyPair::generate(algorithm).unwrap();
    let point = &pair.public_key().as_ref()[1..];
    let (x, y) = point.split_at(point.len() / 2);
    let jwk = json!({"kty": "EC", "crv": curve, "x": encode(x), "y": encode(y)});
    (jwk, Box::new(move |message| pair.sign(&SystemRandom::new(), message).unwrap().as_ref().to_vec()))
}

fn ed25519() -> (Value, Sign) {
    let pair = Ed25519KeyPair::generate().unwrap();
    let jwk = json!({"kty": "OKP", "crv": "Ed25519", "x": encode(pair.public_key())});
    (jwk, Box::new(move |message| pair.sign(message).as_ref().to_vec()))
}

pub fn jwks(signers: &[&Signer]) -> String {
    json!({"keys": signers.iter().map(|signer| &signer.jwk).collect::<Vec<_>>()}).to_string()
}

pub struct Site {
    pub metadata: Value,
    pub jwks: String,
    pub status: StatusCode,
    pub hangs: bool,
    pub discoveries: usize,
}

pub struct TestIssuer {
    pub url: String,
    pub certificate: String,
    pub site: Arc<Mutex<Site>>,
    _server: AbortOnDropHandle<()>,
}

impl TestIssuer {
    pub async fn start(signers: &[&Signer]) -> Self {
        Self::serving(Certificate::self_signed(false).unwrap(), signers).await
    }

    pub async fn serving(identity: Certificate, signers: &[&Signer]) -> Self {
        let tls = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_cert_resolver(identity.resolver().unwrap());
        let acceptor = TlsAcceptor::from(Arc::new(tls));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let metadata = json!({"issuer": url, "jwks_uri": format!("{url}/keys")});
        let site = Site { metadata, jwks: jwks(signers), status: StatusCode::OK, hangs: false, discoveries: 0 };
        let site = Arc::new(Mutex::new(site));
        let server = AbortOnDropHandle::new(tokio::spawn(serve(listener, acceptor, Arc::clone(&site))));
        Self { url, certificate: identity.cert, site, _server: server }
    }
}

async fn serve(listener: TcpListener, acceptor: TlsAcceptor, site: Arc<Mutex<Site>>) {
    while let Ok((tcp, _)) = listener.accept().await {
        let (acceptor, site) = (acceptor.clone(), Arc::clone(&site));
        tokio::spawn(async move {
            let tls = TokioIo::new(acceptor.accept(tcp).await.ok()?);
            http1::Builder::new().serve_connection(tls, service_fn(|request| answer(&site, request))).await.ok()
        });
    }
}

async fn answer(site: &Mutex<Site>, request: Request<Incoming>) -> Result<Response<String>, Infallible> {
    let (hangs, status, body) = {
        let mut site = site.lock();
        match request.uri().path() {
            "/.well-known/openid-configuration" => {
                site.discoveries += 1;
                (site.hangs, site.status, site.metadata.to_string())
            }
            "/keys" => (site.hangs, site.status, site.jwks.clone()),
            _ => (false, StatusCode::NOT_FOUND, String::new()),
        }
    };
    if hangs {
        std::future::pending::<()>().await;
    }
    Ok(Response::builder().status(status).body(body).unwrap())
}
