//! Reading PEM as Go does: a key's label need not fit its form, and one's own certificate may have any version.

use std::{
    fmt::Display,
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, anyhow, ensure};
use rustls::{
    RootCertStore,
    crypto::aws_lc_rs::sign::any_supported_type,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SigningKey, SingleCertAndKey},
};

use crate::files;

/// Not `Debug`, since it may hold a key.
pub struct Pem {
    /// Where it comes from, for errors.
    origin: String,
    text: String,
}

impl Pem {
    pub fn new(origin: impl Display, bytes: &[u8]) -> Self {
        // Indentation comes with pasting from YAML, and would hide a section.
        let lines: Vec<_> = files::text(bytes).split(['\r', '\n']).map(|line| line.trim().to_owned()).collect();
        Self { origin: origin.to_string(), text: lines.join("\n") }
    }

    /// `setting` is the flag or key that names the file.
    pub fn read(setting: &str, path: &Path) -> anyhow::Result<Self> {
        let origin = format!("{setting} {}", path.display());
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {origin}"))?;
        Ok(Self::new(origin, &bytes))
    }

    /// At least one. Sections of other kinds are skipped.
    pub fn certificates(&self) -> anyhow::Result<Vec<CertificateDer<'static>>> {
        let certificates = CertificateDer::pem_slice_iter(self.text.as_bytes()).collect::<Result<Vec<_>, _>>();
        let certificates = certificates.map_err(|_| self.damaged())?;
        ensure!(!certificates.is_empty(), "{} holds no PEM certificate", self.origin);
        Ok(certificates)
    }

    pub fn authorities(&self) -> anyhow::Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        for (number, certificate) in (1..).zip(self.certificates()?) {
            ensure!(roots.add(certificate).is_ok(), "{}: its certificate {number} is not valid X.509", self.origin);
        }
        Ok(roots)
    }

    fn key(&self) -> anyhow::Result<Arc<dyn SigningKey>> {
        let origin = &self.origin;
        ensure!(
            !["BEGIN ENCRYPTED PRIVATE KEY", "Proc-Type: 4,ENCRYPTED"].iter().any(|mark| self.text.contains(mark)),
            "{origin} is encrypted; remove its passphrase with `openssl pkey`"
        );
        let labelled = PrivateKeyDer::pem_slice_iter(self.text.as_bytes()).next();
        let labelled = labelled.with_context(|| format!("{origin} holds no PEM private key"))?;
        let labelled = labelled.map_err(|_| self.damaged())?;
        let key = PrivateKeyDer::try_from(labelled.secret_der()).ok().and_then(|key| any_supported_type(&key).ok());
        key.with_context(|| {
            format!(
                "{origin} is damaged, or a kind of key that is not supported; \
                 use RSA of 2048 to 8192 bits, ECDSA on P-256, P-384 or P-521, or Ed25519"
            )
        })
    }

    /// The parser's own error can quote a line, which may be a whole key.
    fn damaged(&self) -> anyhow::Error {
        anyhow!("{} is damaged PEM: it needs a BEGIN line, lines of base64 and an END line", self.origin)
    }
}

/// A certificate chain to present, with its key.
#[derive(Clone)]
pub struct KeyPair {
    pub resolver: Arc<SingleCertAndKey>,
    pub expires: SystemTime,
}

impl KeyPair {
    pub fn new(certificate: &Pem, key: &Pem) -> anyhow::Result<Self> {
        let (chain, signer) = (certificate.certificates()?, key.key()?);
        let (_, leaf) = x509_parser::parse_x509_certificate(&chain[0])
            .with_context(|| format!("{} is not an X.509 certificate", certificate.origin))?;
        // rustls would compare them too, but it reads only version 3. Whether to trust the chain is the peer's matter.
        ensure!(
            signer.public_key().is_some_and(|public| *public == *leaf.public_key().raw),
            "{} does not go with {}",
            key.origin,
            certificate.origin
        );
        let seconds = leaf.validity().not_after.timestamp().try_into().unwrap_or(0);
        let resolver = Arc::new(CertifiedKey::new(chain, signer).into());
        Ok(Self { resolver, expires: SystemTime::UNIX_EPOCH + Duration::from_secs(seconds) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair(certificate: &[u8], key: &[u8]) -> Result<(), String> {
        let pair = KeyPair::new(&Pem::new("the chain", certificate), &Pem::new("the key", key));
        pair.map(drop).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn pem_is_read_however_an_editor_saved_it() {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let both = made.cert.pem() + &made.signing_key.serialize_pem();
        for saved in [
            both.replace('\n', "\r\n").into_bytes(),
            format!("\u{feff}{both}").into_bytes(),
            format!("\u{feff}{both}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
            format!("Bag Attributes\n    {}", both.replace('\n', " \t\n    ")).into_bytes(),
            both.trim_end().as_bytes().to_vec(),
        ] {
            assert_eq!(Pem::new("it", &saved).certificates().unwrap(), [made.cert.der().clone()]);
            assert_eq!(pair(&saved, &saved), Ok(()));
        }
    }

    #[test]
    fn an_error_blames_the_right_half_and_quotes_no_key() {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let (certificate, key) = (made.cert.pem(), made.signing_key.serialize_pem());
        for (key, cause) in [
            (rcgen::KeyPair::generate().unwrap().serialize_pem(), "the key does not go with the chain"),
            (certificate.clone(), "the key holds no PEM private key"),
            (certificate.replace("CERTIFICATE", "PRIVATE KEY"), "the key is damaged, or a kind"),
            (key.replace("PRIVATE", "ENCRYPTED PRIVATE"), "the key is encrypted"),
            (key.replace('\n', " "), "the key is damaged PEM"),
        ] {
            let error = pair(certificate.as_bytes(), key.as_bytes()).unwrap_err();
            assert!(error.starts_with(cause) && error.len() < 200, "{error}");
        }
    }
}
