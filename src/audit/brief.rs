//! Bounds on what callers can make large in an event. Whatever is shortened says so.

use std::{borrow::Cow, collections::BTreeMap};

use serde::Serialize;

use crate::{
    api::Identity,
    shorten::{self, MARK},
};

/// For a URI, a user agent, a scope, and the groups or the extras of a user.
const LONG: usize = 2048;
/// More than any name that the API server takes for an object.
const SHORT: usize = 320;

pub fn text(text: &str) -> Cow<'_, str> {
    shorten::text(text, LONG)
}

pub(super) fn name(name: &str) -> Cow<'_, str> {
    shorten::text(name, SHORT)
}

pub fn json(object: &impl Serialize) -> String {
    // With its ending it must still pass as a `text`.
    shorten::json(object, LONG - 64)
}

/// Kubernetes' `UserInfo`. It is empty for a caller who is not known.
#[derive(Default, Serialize)]
pub(super) struct User<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    username: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    uid: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    groups: Vec<Cow<'a, str>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    extra: BTreeMap<Cow<'a, str>, Vec<Cow<'a, str>>>,
}

impl<'a> User<'a> {
    pub fn of(identity: &'a Identity) -> Self {
        let (mut extra, mut room) = (BTreeMap::new(), LONG);
        for (key, values) in identity.extra() {
            if room == 0 {
                extra.insert(MARK.into(), Vec::new());
                break;
            }
            extra.insert(charged(key, &mut room), names(values, &mut room));
        }
        let groups = names(identity.groups(), &mut { LONG });
        Self { username: Some(name(identity.user())), uid: identity.uid().map(name), groups, extra }
    }
}

fn names<'a>(all: &'a [String], room: &mut usize) -> Vec<Cow<'a, str>> {
    let mut kept: Vec<_> = all.iter().map_while(|each| (*room > 0).then(|| charged(each, room))).collect();
    if kept.len() < all.len() {
        kept.push(format!("...(shortened: {} more)", all.len() - kept.len()).into());
    }
    kept
}

fn charged<'a>(text: &'a str, room: &mut usize) -> Cow<'a, str> {
    let text = name(text);
    *room = room.saturating_sub(text.len() + r#""","#.len());
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_is_bounded_in_every_part() {
        let many = || (0..5000).map(|number| number.to_string());
        let extra = many().map(|key| (key, vec![String::new(); 9])).collect();
        let identity = Identity::new("€".repeat(5000), Some("u".repeat(5000)), many().collect(), extra).unwrap();
        let user = serde_json::to_value(User::of(&identity)).unwrap();
        assert!(user.to_string().len() < 3 * LONG, "{user}");
        for part in ["username", "uid", "groups", "extra"] {
            assert!(user[part].to_string().contains("(shortened"), "{part} of {user}");
        }
    }
}
