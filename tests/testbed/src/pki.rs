//! Throwaway certificate authorities and the certificates that they issue.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// A certificate and its private key, as PEM.
#[derive(Clone, Debug)]
pub struct Certificate {
    pub cert: String,
    pub key: String,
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
