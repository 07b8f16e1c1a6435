//! Client certificates, read as the API server reads them: the common name is the user, the organizations its groups.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use x509_parser::x509::{AttributeTypeAndValue, X509Name};

use super::{Session, session::Credential};
use crate::{api::Identity, listener::ClientCertificate};

/// Kubernetes' own attribute for a user's UID.
const UID: &str = "1.3.6.1.4.1.57683.2";

pub(super) fn session(certificate: &ClientCertificate) -> Option<Session> {
    if !certificate.is_trusted() {
        return None;
    }
    let (_, leaf) = x509_parser::parse_x509_certificate(certificate.leaf()).ok()?;
    let identity = identity(leaf.subject())?;
    let expires = SystemTime::UNIX_EPOCH + Duration::from_secs(leaf.validity().not_after.timestamp().try_into().ok()?);
    // The verifier counts whole seconds, so it still trusts a certificate whose streams have just been ended.
    Some(Session::new(identity, Credential::Certificate(certificate.clone()), Some(expires)))
        .filter(|session| !session.has_expired())
}

fn identity(subject: &X509Name<'_>) -> Option<Identity> {
    let text = |attribute: &AttributeTypeAndValue<'_>| attribute.as_str().ok().map(str::to_owned);
    let user = text(subject.iter_common_name().last()?)?;
    let groups = subject.iter_organization().map(text).collect::<Option<_>>()?;
    let uids = subject.iter_attributes().filter(|attribute| attribute.attr_type().to_id_string() == UID);
    let mut uids = uids.map(text).collect::<Option<Vec<_>>>()?;
    if uids.len() > 1 || uids.iter().any(String::is_empty) {
        return None;
    }
    Identity::new(user, uids.pop(), groups, BTreeMap::new()).ok()
}
