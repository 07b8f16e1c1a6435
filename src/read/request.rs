//! A list or a watch, as far as its own bytes tell.

use std::sync::OnceLock;

use http::Method;

use crate::{
    api::{
        Attributes, Encoding, Form, IncludeObject, Query, ReadOptions, RequestInfo, Status, negotiate,
        negotiate_protobuf,
    },
    feed::ResourceType,
};

pub(super) struct Request<'a> {
    pub user: &'a str,
    pub info: &'a RequestInfo,
    pub is_get: bool,
    json_form: Option<Form>,
    /// Only if it prefers protobuf.
    protobuf_form: Option<Form>,
    query: &'a Query<'a>,
    options: Result<ReadOptions, Status>,
    opaque_options: OnceLock<Box<Result<ReadOptions, Status>>>,
}

impl<'a> Request<'a> {
    pub fn new(
        user: &'a str,
        method: &Method,
        info: &'a RequestInfo,
        query: &'a Query<'a>,
        headers: &http::HeaderMap,
    ) -> Self {
        let options = ReadOptions::parse(info, query);
        let include = options.as_ref().map_or(IncludeObject::Metadata, |options| options.include_object);
        let watch = info.attributes.verb == "watch";
        let (json_form, protobuf_form) = (negotiate(headers, watch, include), negotiate_protobuf(headers, watch));
        Self {
            user,
            info,
            is_get: method == Method::GET,
            json_form,
            protobuf_form,
            query,
            options,
            opaque_options: OnceLock::new(),
        }
    }

    pub fn preferred_encoding(&self) -> Encoding {
        if self.protobuf_form.is_some() { Encoding::Protobuf } else { Encoding::Json }
    }

    /// `None` if it accepts no form that the proxy writes in the encoding of `kind`.
    pub fn form(&self, kind: &ResourceType) -> Option<Form> {
        match kind.encoding {
            Encoding::Json => self.json_form,
            Encoding::Protobuf => self.protobuf_form,
        }
    }

    pub fn options(&self, kind: &ResourceType) -> Result<&ReadOptions, &Status> {
        let opaque = || Box::new(ReadOptions::parse_opaque(self.info, self.query));
        if kind.uncacheable.is_some() { &**self.opaque_options.get_or_init(opaque) } else { &self.options }.as_ref()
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
}
