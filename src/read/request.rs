//! A list or a watch, as far as its own bytes tell.

use http::Method;

use crate::api::{Attributes, Form, IncludeObject, Query, ReadOptions, RequestInfo, Status, negotiate};

pub(super) struct Request<'a> {
    pub user: &'a str,
    pub info: &'a RequestInfo,
    pub is_get: bool,
    pub options: Result<ReadOptions, Status>,
    /// `None` if it accepts no form that the proxy writes.
    pub form: Option<Form>,
}

impl<'a> Request<'a> {
    pub fn new(
        user: &'a str,
        method: &Method,
        info: &'a RequestInfo,
        query: &Query<'_>,
        headers: &http::HeaderMap,
    ) -> Self {
        let options = ReadOptions::parse(info, query);
        let include = options.as_ref().map_or(IncludeObject::Metadata, |options| options.include_object);
        let form = negotiate(headers, info.attributes.verb == "watch", include);
        Self { user, info, is_get: method == Method::GET, options, form }
    }

    pub fn attributes(&self) -> &'a Attributes {
        &self.info.attributes
    }

    pub fn is_watch(&self) -> bool {
        self.attributes().verb == "watch"
    }

    pub fn is_cluster_wide(&self) -> bool {
        self.attributes().namespace.is_empty()
    }

    pub fn forbidden(&self, why: &str) -> Status {
        Status::forbidden(self.user, self.attributes(), Some(why))
    }
}
