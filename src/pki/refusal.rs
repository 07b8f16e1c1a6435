//! Words for the certificates that rustls refuses, among them some that Go accepts.

use std::io;

use rustls::{CertificateError, Error};

/// The TLS failure behind a handshake's error, unless it was the network's.
pub fn tls_error(error: &io::Error) -> Option<&Error> {
    let inner = error.get_ref()?;
    inner.downcast_ref().or_else(|| tls_error(inner.downcast_ref()?))
}

/// The cause, and the cure where the cause does not imply it.
pub fn explain(error: &Error) -> String {
    let Error::InvalidCertificate(fault) = error else { return error.to_string() };
    let cause = match fault {
        CertificateError::UnknownIssuer => {
            "was not signed by a trusted CA. Trust the CA that signed it: \
             trusting the certificate itself works only if it is self-signed"
        }
        CertificateError::BadSignature => "was not signed by the key of the trusted CA that it names",
        CertificateError::Expired | CertificateError::ExpiredContext { .. } => {
            "has expired, or one of its chain has. Renew it"
        }
        CertificateError::NotValidYet | CertificateError::NotValidYetContext { .. } => {
            "is not valid yet. Check both clocks"
        }
        CertificateError::UnsupportedSignatureAlgorithmContext { .. } => {
            "is signed with an algorithm that is not supported, such as SHA-1. Issue it again with SHA-256"
        }
        CertificateError::Other(other) => match other.0.downcast_ref() {
            Some(webpki::Error::CaUsedAsEndEntity) => {
                "is a CA's (CA:TRUE), which cannot also stand for a server or user. \
                 Issue it again with basicConstraints=CA:FALSE"
            }
            Some(webpki::Error::UnsupportedCertVersion) => {
                "is X.509 version 1, which cannot be verified. \
                 Issue it again as version 3, by giving `openssl x509 -req` an -extfile"
            }
            _ => return format!("its certificate is refused: {other}"),
        },
        _ => return format!("its certificate is refused: {fault}"),
    };
    format!("its certificate {cause}")
}
