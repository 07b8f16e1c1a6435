//! Which tokens are accepted, and as whom.

use std::time::{Duration, UNIX_EPOCH};

use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::URL_SAFE};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{
    EXPIRY, authenticator, claims,
    issuer::{Signer, encode, jwks},
    status, verify,
};
use crate::{
    authn::jwt::{Issuers, JwtError, KeySet, Token, Unverified},
    config::JwtAuthenticator,
};

const URL: &str = "https://issuer.example";

fn trusting(config: JwtAuthenticator, signers: &[&Signer]) -> (Issuers, NamedTempFile) {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, jwks(signers)).unwrap();
    (Issuers::new(&[JwtAuthenticator { jwks_file: Some(file.path().into()), ..config }]).unwrap(), file)
}

/// The usual claims with some changed; a null removes one.
fn claims_with(changes: &Value) -> Value {
    let mut claims = claims(URL);
    let map = claims.as_object_mut().unwrap();
    map.extend(changes.as_object().unwrap().clone());
    map.retain(|_, value| !value.is_null());
    claims
}

#[tokio::test]
async fn each_kind_of_key_yields_the_mapped_identity() {
    for algorithm in ["RS256", "PS512", "ES256", "ES384", "EdDSA"] {
        let signer = Signer::new(algorithm, "k");
        let (issuers, _file) = trusting(authenticator(URL), &[&signer]);
        let verified = verify(&issuers, &signer.token(&claims(URL))).await.unwrap().expect(algorithm);
        assert_eq!(verified.identity.user(), "u:dev@example.com");
        assert_eq!(verified.identity.groups(), ["g:a", "g:b", "system:authenticated"]);
        assert_eq!(verified.expires, UNIX_EPOCH + Duration::from_secs(EXPIRY));
        assert_eq!(status(&issuers, &Signer::new(algorithm, "k").token(&claims(URL))).await, 401);
    }
}

#[tokio::test]
async fn claims_are_checked() {
    let signer = Signer::new("ES256", "k");
    let (issuers, _file) = trusting(authenticator(URL), &[&signer]);
    let now = jsonwebtoken::get_current_timestamp();
    for changes in [
        json!({"aud": ["other", "spare"]}),
        json!({"groups": "a", "email_verified": true}),
        json!({"groups": null, "nbf": now + 30, "exp": 1e300}),
    ] {
        assert_eq!(status(&issuers, &signer.token(&claims_with(&changes))).await, 200, "{changes}");
    }
    for (changes, reason) in [
        (json!({"exp": now - 1}), "expired"),
        (json!({"exp": -5}), "expired"),
        (json!({"exp": null}), "no expiry"),
        (json!({"exp": EXPIRY.to_string()}), "no expiry"),
        (json!({"nbf": now + 3600}), "not valid yet"),
        (json!({"nbf": "soon"}), "not valid yet"),
        (json!({"aud": "other"}), "audience"),
        (json!({"aud": null}), "audience"),
        (json!({"hd": "example.org"}), "required value"),
        (json!({"hd": null}), "required value"),
        (json!({"email": ""}), "\"email\" is missing"),
        (json!({"email_verified": false}), "not verified"),
        (json!({"email": "a\r\nImpersonate-Group: x"}), "control characters"),
        (json!({"sub": 17}), "\"sub\" is missing"),
        (json!({"groups": ["a", 1]}), "list of texts"),
        (json!({"groups": null, "_claim_names": {"groups": "src1"}}), "distributed"),
    ] {
        let outcome = verify(&issuers, &signer.token(&claims_with(&changes))).await.unwrap();
        assert!(matches!(&outcome, Err(JwtError::Invalid(why)) if why.contains(reason)), "{changes}: {outcome:?}");
    }
}

#[tokio::test]
async fn no_system_name_comes_out_of_a_jwt() {
    let signer = Signer::new("ES256", "k");
    for (prefix, name, expected) in [("", "system:masters", 401), ("sys", "tem:masters", 401), ("x:", "system:a", 200)]
    {
        let mut config = authenticator(URL);
        config.username.prefix = prefix.to_owned();
        config.groups.as_mut().unwrap().prefix = prefix.to_owned();
        let (issuers, _file) = trusting(config, &[&signer]);
        for changes in [json!({"email": name}), json!({"groups": ["a", name]})] {
            assert_eq!(status(&issuers, &signer.token(&claims_with(&changes))).await, expected, "{changes}");
        }
    }
}

#[tokio::test]
async fn only_an_asymmetric_signature_over_these_claims_counts() {
    let mut signer = Signer::new("ES256", "k");
    let mut shared_secret = Signer::new("ES256", "shared");
    shared_secret.jwk = json!({"kty": "oct", "kid": "shared", "k": encode("secret")});
    let (issuers, _file) = trusting(authenticator(URL), &[&signer, &shared_secret]);
    let unsigned = |header: Value| format!("{}.{}", encode(header.to_string()), encode(claims(URL).to_string()));

    assert_eq!(status(&issuers, &format!("{}.", unsigned(json!({"alg": "none"})))).await, 401);
    let message = unsigned(json!({"alg": "HS256", "kid": "shared"}));
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b"secret"), message.as_bytes());
    assert_eq!(status(&issuers, &format!("{message}.{}", encode(tag))).await, 401);
    let other = signer.token(&claims_with(&json!({"sub": "18"})));
    let spliced = format!("{}.{}", unsigned(signer.header.clone()), other.rsplit('.').next().unwrap());
    assert_eq!(status(&issuers, &spliced).await, 401);

    signer.header = json!({"alg": "ES256"});
    assert_eq!(status(&issuers, &signer.token(&claims(URL))).await, 200);
    signer.header = json!({"alg": "ES256", "crit": ["x"], "x": 1});
    assert_eq!(status(&issuers, &signer.token(&claims(URL))).await, 401);
}

#[tokio::test]
async fn other_tokens_are_left_to_the_api_server() {
    let signer = Signer::new("ES256", "k");
    let (issuers, _file) = trusting(authenticator(URL), &[&signer]);
    for issuer in [json!("https://issuer.example/"), json!([URL]), Value::Null] {
        assert!(verify(&issuers, &signer.token(&claims_with(&json!({"iss": issuer})))).await.is_none());
    }
    for token in ["", "opaque", "abcdef.0123456789abcdef", "a.b.c", "..", "e30.e30.e30.e30"] {
        assert!(verify(&issuers, token).await.is_none() && Token::split(token).is_none(), "{token}");
    }
}

#[test]
fn a_token_can_be_read_and_its_signature_checked_apart() {
    let signer = Signer::new("ES256", "k");
    let token = signer.token(&claims_with(&json!({"exp": 5})));
    let expires = Some(UNIX_EPOCH + Duration::from_secs(5));
    let Unverified { issuer, audiences, expires: claimed, .. } = Token::split(&token).unwrap().unverified();
    assert_eq!((issuer, audiences, claimed), (Some(URL.into()), vec!["proxy".into()], expires));
    let keys = KeySet::parse(jwks(&[&signer]).as_bytes()).unwrap();
    assert!(keys.signed(&token));
    assert!(!keys.signed(&Signer::new("ES256", "k").token(&claims(URL))) && !keys.signed("junk"));
}

#[test]
fn a_key_serves_only_its_stated_purpose() {
    let signer = Signer::new("RS256", "k");
    let accepts = |name: &str, value: Value| {
        let mut jwk = signer.jwk.clone();
        jwk[name] = value;
        let keys = KeySet::parse(json!({"keys": [{"kty": "new"}, jwk]}).to_string().as_bytes());
        keys.is_ok_and(|keys| keys.signed(&signer.token(&claims(URL))))
    };
    assert!(accepts("use", json!("sig")) && !accepts("use", json!("enc")));
    assert!(accepts("alg", json!("RS256")) && !accepts("alg", json!("PS256")));
    assert!(accepts("key_ops", json!(["verify"])) && !accepts("key_ops", json!(["encrypt"])));

    let modulus = URL_SAFE.decode(format!("{}==", signer.jwk["n"].as_str().unwrap())).unwrap();
    assert!(accepts("n", URL_SAFE.encode([&[0][..], &modulus].concat()).into()), "padded, with a sign byte");
}

#[test]
fn bad_key_files_and_certificates_are_named_at_once() {
    let error = |config: JwtAuthenticator| format!("{:#}", Issuers::new(&[config]).err().unwrap());
    let file = NamedTempFile::new().unwrap();
    let from_file = JwtAuthenticator { jwks_file: Some(file.path().into()), ..authenticator(URL) };
    assert!(error(from_file.clone()).contains("not a JSON Web Key Set"));
    std::fs::write(&file, jwks(&[])).unwrap();
    assert!(error(from_file.clone()).contains("no usable signing key"));
    drop(file);
    assert!(error(from_file).contains("No such file"));
    let pem = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n".to_owned();
    let message = error(JwtAuthenticator { certificate_authority: Some(pem), ..authenticator(URL) });
    assert!(message.starts_with("JWT issuer https://issuer.example: certificateAuthority"), "{message}");
}
