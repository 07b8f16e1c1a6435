//! `Impersonate-*` headers: reading a caller's, and writing those that go upstream.

use std::collections::BTreeMap;

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;

use super::{Account, Attributes, Identity, Status, TypeKey, identity::split_service_account};

const USER: HeaderName = HeaderName::from_static("impersonate-user");
const GROUP: HeaderName = HeaderName::from_static("impersonate-group");
const UID: HeaderName = HeaderName::from_static("impersonate-uid");
const EXTRA_PREFIX: &str = "impersonate-extra-";
pub(super) const AUTHENTICATION_GROUP: &str = "authentication.k8s.io";

/// Whom a caller asks to be, and the rights that it needs for that.
#[derive(Clone)]
pub struct Impersonation {
    pub target: Identity,
    pub needs: Vec<Attributes>,
}

pub fn is_header(name: &HeaderName) -> bool {
    name.as_str().starts_with("impersonate-")
}

/// The hop of a request's `/as/` prefix, and then that of its headers.
pub fn hops(prefix: Option<Account<'_>>, headers: &HeaderMap) -> Result<Vec<Impersonation>, Status> {
    let user = prefix.map(|account| HeaderValue::try_from(account.user())).transpose().map_err(Status::bad_request)?;
    let by_prefix = user.map(|user| HeaderMap::from_iter([(USER, user)]));
    by_prefix.iter().chain([headers]).filter_map(|headers| requested(headers).transpose()).collect()
}

pub fn requested(headers: &HeaderMap) -> Result<Option<Impersonation>, Status> {
    if !headers.keys().any(is_header) {
        return Ok(None);
    }
    let first = |name| headers.get(name).map(text).transpose().map(|value| value.filter(|value| !value.is_empty()));
    let (user, uid) = (first(USER)?, first(UID)?);
    let mut groups = headers.get_all(GROUP).iter().map(text).collect::<Result<Vec<_>, _>>()?;
    let mut extra = BTreeMap::<String, Vec<String>>::new();
    for (name, value) in headers {
        if let Some(key) = name.as_str().strip_prefix(EXTRA_PREFIX) {
            extra.entry(percent_decode_str(key).decode_utf8_lossy().into_owned()).or_default().push(text(value)?);
        }
    }
    let Some(user) = user else {
        if groups.is_empty() && extra.is_empty() && uid.is_none() {
            return Ok(None);
        }
        return Err(Status::bad_request("impersonating a group, UID or extra needs Impersonate-User too"));
    };

    let account = split_service_account(&user);
    let mut needs = vec![match account {
        Some((namespace, name)) => Attributes { namespace: namespace.to_owned(), ..need("", "serviceaccounts", name) },
        None => need("", "users", &user),
    }];
    needs.extend(groups.iter().map(|group| need("", "groups", group)));
    for (key, values) in &extra {
        let need = |value: &String| need(AUTHENTICATION_GROUP, "userextras", value);
        needs.extend(values.iter().map(|value| Attributes { subresource: key.clone(), ..need(value) }));
    }
    needs.extend(uid.iter().map(|uid| need(AUTHENTICATION_GROUP, "uids", uid)));

    if let Some((namespace, _)) = account.filter(|_| groups.is_empty()) {
        groups = account_groups(namespace).into();
    }
    let target = Identity::new(user, uid, groups, extra)
        .map_err(|error| Status::bad_request(format!("cannot impersonate: {error}")))?;
    Ok(Some(Impersonation { target, needs }))
}

fn account_groups(namespace: &str) -> [String; 3] {
    [
        "system:serviceaccounts".to_owned(),
        format!("system:serviceaccounts:{namespace}"),
        "system:authenticated".to_owned(),
    ]
}

fn text(value: &HeaderValue) -> Result<String, Status> {
    String::from_utf8(value.as_bytes().to_vec()).map_err(|_| Status::bad_request("an Impersonate header is not UTF-8"))
}

fn need(group: &str, resource: &str, name: &str) -> Attributes {
    Attributes { name: name.to_owned(), ..Attributes::new("impersonate", TypeKey::new(group, "v1", resource)) }
}

pub fn remove(headers: &mut HeaderMap) {
    for name in headers.keys().filter(|name| is_header(name)).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

/// Makes `headers` speak for `identity` and nobody else.
pub fn apply(identity: &Identity, headers: &mut HeaderMap) -> Result<(), http::Error> {
    // The server authorizes each header, and gives an account exactly these groups when none is named.
    let implied = identity.service_account_namespace().map(account_groups);
    let is_implied = implied.is_some_and(|implied| implied == identity.groups());
    write(identity, identity.groups().iter().filter(|_| !is_implied), headers)
}

/// Makes `headers` ask for what a caller has `asked`, and for nothing that would take another right of the caller's.
pub fn repeat(asked: Option<&Impersonation>, headers: &mut HeaderMap) -> Result<(), http::Error> {
    let Some(Impersonation { target, needs }) = asked else {
        remove(headers);
        return Ok(());
    };
    write(target, needs.iter().filter(|need| need.kind.is("", "groups")).map(|need| &need.name), headers)
}

fn write<'a>(
    identity: &Identity,
    groups: impl Iterator<Item = &'a String>,
    headers: &mut HeaderMap,
) -> Result<(), http::Error> {
    remove(headers);
    let value = |text: &str| HeaderValue::from_bytes(text.as_bytes());
    headers.try_insert(USER, value(identity.user())?)?;
    if let Some(uid) = identity.uid() {
        headers.try_insert(UID, value(uid)?)?;
    }
    for group in groups {
        headers.try_append(GROUP, value(group)?)?;
    }
    for (key, values) in identity.extra() {
        let name = HeaderName::try_from(format!("{EXTRA_PREFIX}{}", escape_key(key)))?;
        for text in values {
            headers.try_append(&name, value(text)?)?;
        }
    }
    Ok(())
}

/// Capitals are escaped too, as the server lower-cases a key before it decodes it.
fn escape_key(key: &str) -> String {
    key.bytes()
        .map(|byte| match byte {
            b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.' | b'_' => char::from(byte).to_string(),
            _ => percent_encoding::percent_encode_byte(byte).to_owned(),
        })
        .collect()
}
