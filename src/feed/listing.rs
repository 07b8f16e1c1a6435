//! A list as it is asked for, and as it is handed over.

use std::sync::Arc;

use http::HeaderValue;

use super::object::Object;
use crate::stream::Charge;

/// Which part of a list is wanted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Page<'a> {
    /// `None` is the latest.
    pub revision: Option<u64>,
    pub after: Option<&'a str>,
    pub limit: Option<usize>,
}

/// A caller's objects at one revision, in key order.
#[derive(Default)]
pub struct Listing {
    /// Zero for a type whose resource versions are opaque.
    pub revision: u64,
    pub opaque_revision: String,
    pub objects: Vec<Arc<Object>>,
    pub has_more: bool,
    pub remaining: Option<usize>,
    pub presentation: Arc<Presentation>,
    /// For objects that no feed shares.
    pub charge: Option<Charge>,
}

/// What is the same for all objects of a type.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Presentation {
    /// The Table's `columnDefinitions`, if the objects came as rows.
    pub columns: Option<Box<str>>,
    /// Such as the one for a deprecated version.
    pub warnings: Vec<HeaderValue>,
}
