//! How keys are found, replaced and missed.

use std::time::Duration;

use futures_util::future::join_all;
use http::StatusCode;
use tempfile::NamedTempFile;

use super::{
    authenticator, claims,
    issuer::{Signer, Site, TestIssuer, jwks},
    status,
};
use crate::{authn::jwt::Issuers, config::JwtAuthenticator};

fn discovering(issuer: &TestIssuer) -> JwtAuthenticator {
    JwtAuthenticator { certificate_authority: Some(issuer.certificate.clone()), ..authenticator(&issuer.url) }
}

/// The clock runs again afterwards: a paused one would fire timeouts while real sockets are awaited.
async fn skip(seconds: u64) {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(seconds)).await;
    tokio::time::resume();
}

#[tokio::test]
async fn keys_are_fetched_lazily_and_once_for_concurrent_callers() {
    let signer = Signer::new("ES256", "k");
    let issuer = TestIssuer::start(&[&signer]).await;
    let issuers = Issuers::new(&[discovering(&issuer)]).unwrap();
    assert_eq!(issuer.site.lock().discoveries, 0);
    let token = signer.token(&claims(&issuer.url));
    assert_eq!(join_all((0..50).map(|_| status(&issuers, &token))).await, [200; 50]);
    assert_eq!(issuer.site.lock().discoveries, 1);
}

#[tokio::test]
async fn one_issuers_key_does_not_sign_for_another() {
    let (first_key, second_key) = (Signer::new("ES256", "k"), Signer::new("ES256", "k"));
    let (first, second) = (TestIssuer::start(&[&first_key]).await, TestIssuer::start(&[&second_key]).await);
    // The second is known by a name that is not its address.
    let name = "https://second.example";
    second.site.lock().metadata["issuer"] = name.into();
    let discovery_url = Some(format!("{}/.well-known/openid-configuration", second.url));
    let renamed = JwtAuthenticator { url: name.to_owned(), discovery_url, ..discovering(&second) };
    let issuers = Issuers::new(&[discovering(&first), renamed]).unwrap();
    assert_eq!(status(&issuers, &first_key.token(&claims(&first.url))).await, 200);
    assert_eq!(status(&issuers, &second_key.token(&claims(name))).await, 200);
    assert_eq!(status(&issuers, &first_key.token(&claims(name))).await, 401);
}

#[tokio::test]
async fn a_new_key_is_learnt_on_first_use_and_a_withdrawn_one_within_minutes() {
    let (old, new) = (Signer::new("ES256", "old"), Signer::new("ES256", "new"));
    let issuer = TestIssuer::start(&[&old]).await;
    let issuers = Issuers::new(&[discovering(&issuer)]).unwrap();
    let (old_token, new_token) = (old.token(&claims(&issuer.url)), new.token(&claims(&issuer.url)));
    assert_eq!(status(&issuers, &old_token).await, 200);

    issuer.site.lock().jwks = jwks(&[&old, &new]);
    skip(3).await;
    assert_eq!(status(&issuers, &new_token).await, 200);

    issuer.site.lock().jwks = jwks(&[]);
    skip(301).await;
    assert_eq!(status(&issuers, &old_token).await, 401);
}

#[tokio::test]
async fn unknown_keys_cannot_flood_the_issuer() {
    let issuer = TestIssuer::start(&[&Signer::new("ES256", "k")]).await;
    let issuers = Issuers::new(&[discovering(&issuer)]).unwrap();
    let start = tokio::time::Instant::now();
    for id in 0..100 {
        assert_eq!(status(&issuers, &Signer::new("ES256", &id.to_string()).token(&claims(&issuer.url))).await, 401);
    }
    assert!(issuer.site.lock().discoveries as u64 <= 1 + start.elapsed().as_secs() / 2);
}

#[tokio::test]
async fn known_keys_outlast_an_outage_for_an_hour_and_the_rest_is_unavailable() {
    let signer = Signer::new("ES256", "k");
    let issuer = TestIssuer::start(&[&signer]).await;
    let issuers = Issuers::new(&[discovering(&issuer)]).unwrap();
    let token = signer.token(&claims(&issuer.url));
    assert_eq!(status(&issuers, &token).await, 200);

    issuer.site.lock().status = StatusCode::BAD_GATEWAY;
    skip(301).await;
    assert_eq!(status(&issuers, &token).await, 200);
    assert_eq!(status(&issuers, &Signer::new("ES256", "next").token(&claims(&issuer.url))).await, 503);
    assert_eq!(status(&issuers, &Signer::new("ES256", "k").token(&claims(&issuer.url))).await, 401);
    skip(3600).await;
    assert_eq!(status(&issuers, &token).await, 503);

    issuer.site.lock().status = StatusCode::OK;
    skip(3).await;
    assert_eq!(status(&issuers, &token).await, 200);
}

#[tokio::test]
async fn an_issuer_that_hangs_is_given_up_on_and_then_delays_no_good_token() {
    let signer = Signer::new("ES256", "k");
    let issuer = TestIssuer::start(&[&signer]).await;
    let issuers = Issuers::new(&[discovering(&issuer)]).unwrap();
    let token = signer.token(&claims(&issuer.url));
    assert_eq!(status(&issuers, &token).await, 200);

    issuer.site.lock().hangs = true;
    skip(301).await;
    tokio::time::pause();
    assert_eq!(status(&issuers, &token).await, 200);
    assert!(issuers.by_url[&issuer.url].keys.failure().unwrap().contains("no answer in time"));
    tokio::time::advance(Duration::from_secs(3)).await;
    let start = tokio::time::Instant::now();
    assert_eq!(status(&issuers, &token).await, 200);
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test]
async fn keys_from_a_doubtful_source_are_not_used() {
    type Fault = fn(&mut Site, &mut JwtAuthenticator);
    let faults: [(Fault, &str); 6] = [
        (|site, _| site.metadata["issuer"] = "https://other.example".into(), "describes the issuer"),
        (|site, config| site.metadata["jwks_uri"] = config.url.replace("https", "http").into(), "not an https URL"),
        (|site, _| site.status = StatusCode::FOUND, "302"),
        (|site, _| site.jwks.push_str(&" ".repeat(1 << 20)), "limit"),
        (|site, _| site.jwks = "<html>".to_owned(), "not a JSON Web Key Set"),
        (
            |_, config| {
                let stranger = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
                config.certificate_authority = Some(stranger.cert.pem());
            },
            "certificate",
        ),
    ];
    let signer = Signer::new("ES256", "k");
    for (fault, cause) in faults {
        let issuer = TestIssuer::start(&[&signer]).await;
        let mut config = discovering(&issuer);
        fault(&mut issuer.site.lock(), &mut config);
        let issuers = Issuers::new(&[config]).unwrap();
        assert_eq!(status(&issuers, &signer.token(&claims(&issuer.url))).await, 503, "{cause}");
        let failure = issuers.by_url[&issuer.url].keys.failure().unwrap();
        assert!(failure.contains(cause), "{failure}");
    }
}

#[tokio::test]
async fn an_issuers_certificate_that_cannot_be_verified_is_explained() {
    let signer = Signer::new("ES256", "key");
    for (identity, cure) in [
        (testbed::Certificate::self_signed(true), "basicConstraints=CA:FALSE"),
        (testbed::Authority::new("unlisted").unwrap().server(), "Trust the CA that signed it"),
    ] {
        let issuer = TestIssuer::serving(identity.unwrap(), &[&signer]).await;
        let certificate_authority = Some(issuer.certificate.clone());
        let issuers =
            Issuers::new(&[JwtAuthenticator { certificate_authority, ..authenticator(&issuer.url) }]).unwrap();
        assert_eq!(status(&issuers, &signer.token(&claims(&issuer.url))).await, 503);
        let failure = issuers.by_url[&issuer.url].keys.failure().unwrap();
        assert!(failure.contains(cure), "{failure}");
    }
}

#[tokio::test]
async fn a_key_file_is_read_again_within_seconds() {
    let url = "https://issuer.example";
    let (old, new) = (Signer::new("ES256", "old"), Signer::new("ES256", "new"));
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, jwks(&[&old])).unwrap();
    let issuers =
        Issuers::new(&[JwtAuthenticator { jwks_file: Some(file.path().into()), ..authenticator(url) }]).unwrap();

    std::fs::write(&file, "{\"keys\": [").unwrap();
    skip(3).await;
    assert_eq!(status(&issuers, &old.token(&claims(url))).await, 200);

    std::fs::write(&file, jwks(&[&new])).unwrap();
    skip(3).await;
    assert_eq!(status(&issuers, &new.token(&claims(url))).await, 200);
    assert_eq!(status(&issuers, &old.token(&claims(url))).await, 401);

    std::fs::write(&file, jwks(&[&old])).unwrap();
    skip(3).await;
    assert_eq!(status(&issuers, &new.token(&claims(url))).await, 401);
}
