//! Client certificates, read as the API server reads them: the common name is the user, the organizations its groups.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use x509_parser::x509::AttributeTypeAndValue;

use super::{Session, session::Credential};
use crate::{api::Identity, listener::ClientCertificate};

pub(super) fn session(certificate: &ClientCertificate) -> Option<Session> {
    if !certificate.is_trusted() {
        return None;
    }
    let (_, leaf) = x509_parser::parse_x509_certificate(certificate.leaf()).ok()?;
    let text = |attribute: &AttributeTypeAndValue<'_>| attribute.as_str().ok().map(str::to_owned);
    let user = text(leaf.subject().iter_common_name().last()?)?;
    let groups = leaf.subject().iter_organization().map(text).collect::<Option<_>>()?;
    let identity = Identity::new(user, None, groups, BTreeMap::new()).ok()?;
    let expires = SystemTime::UNIX_EPOCH + Duration::from_secs(leaf.validity().not_after.timestamp().try_into().ok()?);
    // The verifier counts whole seconds, so it still trusts a certificate whose streams have just been ended.
    Some(Session::new(identity, Credential::Certificate(certificate.clone()), Some(expires)))
        .filter(|session| !session.has_expired())
}
