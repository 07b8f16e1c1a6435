//! The prefixes that a server URL may have: `/t/NAME`, which means nothing, and `/as/NAMESPACE/NAME`.
//!
//! They are read from the bytes as sent. Nothing is decoded or resolved, so each has one spelling.

use std::fmt;

use http::{HeaderMap, HeaderValue, header};

use super::{Status, identity::is_service_account, service_account_user};

/// A ServiceAccount, as a prefix names it. Both parts are DNS names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Account<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
}

impl fmt::Display for Account<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.namespace, self.name)
    }
}

impl Account<'_> {
    pub fn user(self) -> String {
        service_account_user(self.namespace, self.name)
    }

    /// Puts the prefix back before a redirect's path. Without it the client would follow as itself.
    pub fn keep_in_redirect(self, headers: &mut HeaderMap) {
        let Some(location) = headers.get_mut(header::LOCATION) else { return };
        let path = location.as_bytes();
        if path.starts_with(b"/") && !path.starts_with(b"//") {
            let prefix = format!("/as/{self}");
            *location = HeaderValue::from_bytes(&[prefix.as_bytes(), path].concat()).expect("both parts are valid");
        }
    }
}

/// Takes each prefix off a path and query, once and in either order. A target with a bad `/as/` is left whole.
pub fn strip_prefixes(target: &str) -> (Result<Option<Account<'_>>, Status>, &str) {
    let unlabelled = strip_label(target);
    let Some(names) = after_as(unlabelled) else { return (Ok(None), unlabelled) };
    let (namespace, rest) = first_segment(names);
    let (name, rest) = first_segment(rest);
    let rest = if unlabelled.len() == target.len() { strip_label(rest) } else { rest };
    let problem = if !is_service_account(namespace, name) {
        "the URL prefix /as/NAMESPACE/NAME takes a ServiceAccount's namespace and name: two DNS names, in lower case \
         and not escaped"
    } else if after_as(rest).is_some() {
        "a URL may have only one prefix /as/NAMESPACE/NAME"
    } else {
        return (Ok(Some(Account { namespace, name })), rest);
    };
    (Err(Status::bad_request(problem).also_as_warning()), target)
}

/// The name in `/t/NAME` only makes URLs distinct; it is never an identity.
fn strip_label(target: &str) -> &str {
    let has_label = target.strip_prefix("/t/").is_some_and(|label| !label.starts_with(['/', '?']));
    if has_label { first_segment(&target["/t".len()..]).1 } else { target }
}

fn after_as(target: &str) -> Option<&str> {
    let (first, rest) = first_segment(target);
    (first == "as").then_some(rest)
}

/// The first segment of a target, and the target that is left, which is `/` at least.
fn first_segment(target: &str) -> (&str, &str) {
    let Some(path) = target.strip_prefix('/') else { return ("", "/") };
    let (segment, rest) = path.split_at(path.find(['/', '?']).unwrap_or(path.len()));
    (segment, if rest.starts_with('/') { rest } else { "/" })
}
