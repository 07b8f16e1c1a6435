//! Throwaway certificate authorities and the certificates that they issue.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose, SigningKey,
};
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// A certificate and its private key, as PEM.
#[derive(Clone, Debug)]
pub struct Certificate {
    pub cert: String,
    pub key: String,
}

impl Certificate {
    /// A serving certificate for 127.0.0.1 that is its own issuer. `openssl req -x509` marks such a one as a CA.
    pub fn self_signed(is_ca: bool) -> Result<Self> {
        let (mut params, key) = (params("self-signed", &["127.0.0.1"], YEAR)?, KeyPair::generate()?);
        params.is_ca = if is_ca { IsCa::Ca(BasicConstraints::Unconstrained) } else { IsCa::ExplicitNoCa };
        Ok(Self { cert: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    /// Presents it whatever its version, which rustls' own constructors do not.
    pub fn resolver(&self) -> Result<Arc<SingleCertAndKey>> {
        let chain = CertificateDer::pem_slice_iter(self.cert.as_bytes()).collect::<Result<_, _>>()?;
        let key = any_supported_type(&PrivateKeyDer::from_pem_slice(self.key.as_bytes())?)?;
        Ok(Arc::new(CertifiedKey::new(chain, key).into()))
    }
}

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new(name: &str) -> Result<Self> {
        let mut params = params(name, &[], YEAR)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        Ok(Self(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?))
    }

    /// The authority's own certificate.
    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A serving certificate for `localhost` and 127.0.0.1.
    pub fn server(&self) -> Result<Certificate> {
        self.issue(params("localhost", &["localhost", "127.0.0.1"], YEAR)?, ExtendedKeyUsagePurpose::ServerAuth)
    }

    /// A client certificate for `user`, in at most two groups.
    pub fn client(&self, user: &str, groups: &[&str]) -> Result<Certificate> {
        self.client_valid_for(user, groups, YEAR)
    }

    pub fn client_valid_for(&self, user: &str, groups: &[&str], lifetime: Duration) -> Result<Certificate> {
        // rcgen keeps one value per attribute type, and has two spellings of "organization".
        let spellings = [DnType::OrganizationName, DnType::CustomDnType(vec![2, 5, 4, 10])];
        ensure!(groups.len() <= spellings.len(), "a testbed certificate holds at most two groups");
        let mut params = params(user, &[], lifetime)?;
        for (attribute, group) in spellings.into_iter().zip(groups) {
            params.distinguished_name.push(attribute, *group);
        }
        self.issue(params, ExtendedKeyUsagePurpose::ClientAuth)
    }

    /// A client certificate for `key`, after `adjust` has made it unusual.
    pub fn odd_client(&self, user: &str, key: &KeyPair, adjust: fn(&mut CertificateParams)) -> Result<Certificate> {
        let mut params = params(user, &[], YEAR)?;
        adjust(&mut params);
        Ok(Certificate { cert: params.signed_by(key, &self.0)?.pem(), key: key.serialize_pem() })
    }

    /// An X.509 version 1 certificate, as OpenSSL before 3.2 makes when it is given no extensions.
    pub fn version_1(&self, name: &str) -> Result<Certificate> {
        const VERSION_3: &[u8] = &[0xa0, 3, 2, 1, 2];
        let key = KeyPair::generate()?;
        let modern = params(name, &[], YEAR)?.signed_by(&key, &self.0)?;
        let (fields, rest) = split_der(split_der(modern.der()).0);
        let fields = der(0x30, fields.strip_prefix(VERSION_3).context("it has no version")?);
        let signature = [&[0][..], &self.0.key().sign(&fields)?].concat();
        let whole = der(0x30, &[fields, der(0x30, split_der(rest).0), der(0x03, &signature)].concat());
        Ok(Certificate { cert: pem::encode(&pem::Pem::new("CERTIFICATE", whole)), key: key.serialize_pem() })
    }

    fn issue(&self, mut params: CertificateParams, purpose: ExtendedKeyUsagePurpose) -> Result<Certificate> {
        params.extended_key_usages = vec![purpose];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok(Certificate { cert: params.signed_by(&key, &self.0)?.pem(), key: key.serialize_pem() })
    }
}

fn params(common_name: &str, hosts: &[&str], lifetime: Duration) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>())?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = (SystemTime::now() - Duration::from_secs(3600)).into();
    params.not_after = (SystemTime::now() + lifetime).into();
    Ok(params)
}

/// The contents of the first DER value, and what follows it.
fn split_der(bytes: &[u8]) -> (&[u8], &[u8]) {
    let Some(digits) = bytes[1].checked_sub(0x80) else { return bytes[2..].split_at(bytes[1].into()) };
    let (length, rest) = bytes[2..].split_at(digits.into());
    rest.split_at(length.iter().fold(0, |sum, digit| sum * 256 + usize::from(*digit)))
}

fn der(tag: u8, contents: &[u8]) -> Vec<u8> {
    let head = match contents.len().to_be_bytes() {
        [.., 0, low @ ..0x80] => vec![tag, low],
        [.., 0, low] => vec![tag, 0x81, low],
        [.., high, low] => vec![tag, 0x82, high, low],
    };
    [&head, contents].concat()
}
