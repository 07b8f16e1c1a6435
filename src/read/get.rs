//! Answering a get that only the verb `tenantmux:view` allows.
//!
//! Whatever is not in the view is left to the API server. That refuses before it looks for the object, so its 403 is
//! the same for one that is hidden and for one that does not exist.

use std::sync::Arc;

use http::{HeaderValue, Method, Response, StatusCode, header};

use super::{granted::mark_answer, plan::view_not_acceptable, reader::Reader};
use crate::{
    access::{Gettable, Question},
    api::{
        Attributes, Body, Encoding, Form, IncludeObject, ListFreshness, Query, ReadOptions, RequestInfo, Status,
        escape, full_body, json_response, negotiate, negotiate_protobuf,
    },
    call::{Call, Holdings, Route},
    feed::{Denial, DirectError, DirectRead, Listing, LookupError, Page, ResourceType, Scope, encode_object},
    tenants::Usage,
};

impl Reader {
    /// Whether it is worth calling `get`. Every forwarded request is put to this test.
    pub fn may_get(&self, call: &Call<'_>, info: &RequestInfo) -> bool {
        let request @ Attributes { verb, kind, subresource, namespace, .. } = &info.attributes;
        *verb == "get"
            && (namespace.is_empty() || kind.is_namespaces())
            && subresource.is_empty()
            && (call.parts.method == Method::GET && info.plain_path)
            && self.access.names_views(&call.identity, kind)
            && !self.access.rbac_allows(&call.identity, request)
    }

    /// `None` if the object is not in the caller's view.
    pub async fn get(
        &self,
        call: &Call<'_>,
        info: &RequestInfo,
        holdings: &mut Holdings,
    ) -> Result<Option<Response<Body>>, Status> {
        holdings.slot = Some(call.tenant.open(Usage::Call)?);
        // One object has the same forms as a watch's.
        let (headers, Attributes { kind, name, .. }) = (&call.parts.headers, &info.attributes);
        let form_in = |encoding, include| match encoding {
            Encoding::Json => negotiate(headers, true, include),
            Encoding::Protobuf => negotiate_protobuf(headers, true),
        };
        let preferred = if negotiate_protobuf(headers, true).is_some() { Encoding::Protobuf } else { Encoding::Json };
        let kind = match call.tenant.on_proxys_account(self.feeds.describe(kind, preferred)).await {
            Err(LookupError::NotServed) => return Ok(None),
            described => described?,
        };
        let as_table = form_in(kind.encoding, IncludeObject::None).is_some_and(Form::is_table);
        let Some((listing, scope)) = self.find_in_view(call, &kind, name, as_table).await? else { return Ok(None) };

        let options = options_of_get(call, info, &kind, as_table)?;
        if let ListFreshness::AtLeast(wanted) = options.freshness
            && wanted > listing.revision
        {
            return Err(Status::future_revision(wanted, listing.revision));
        }
        let form = form_in(kind.encoding, options.include_object).ok_or_else(view_not_acceptable)?;
        let body = encode_object(&kind, form, &listing.objects[0], &listing.presentation);
        let mut response = json_response(StatusCode::OK, full_body(call.tenant.budget.hold(body)));
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind.encoding.media_type()));
        mark_answer(response.headers_mut(), Route::Upstream, true, &listing.presentation);
        (holdings.route, holdings.scope, holdings.encoding) = (Route::Upstream, Some(scope), kind.encoding);
        Ok(Some(response))
    }

    /// Whether a get would be answered from the caller's view: of the object with `name`, or without one of any.
    pub async fn would_get(&self, call: &Call<'_>, kind: &Arc<ResourceType>, name: &str) -> Result<bool, Status> {
        Ok(match name {
            "" => self.viewable(call, kind, "").await?.is_some(),
            name => RequestInfo::is_object_name(name) && self.find_in_view(call, kind, name, false).await?.is_some(),
        })
    }

    async fn viewable(
        &self,
        call: &Call<'_>,
        kind: &Arc<ResourceType>,
        name: &str,
    ) -> Result<Option<Gettable>, Status> {
        // For `claimed` it goes through all of the caller's RoleBindings.
        call.tenant.budget.take_turn().await;
        let question = Question::new(call.identity.clone(), kind.clone(), name, None);
        call.tenant.on_proxys_account(self.access.decide_gets(&question)).await
    }

    /// A listing of just that object, as it is now. It is a list, since the proxy needs no right to get.
    async fn find_in_view(
        &self,
        call: &Call<'_>,
        kind: &Arc<ResourceType>,
        name: &str,
        as_table: bool,
    ) -> Result<Option<(Listing, Scope)>, Status> {
        let Some(gettable) = self.viewable(call, kind, name).await? else { return Ok(None) };
        let listing = match self.list_one(call, kind, &gettable.scope, name, as_table).await {
            Ok((listing, _)) => listing,
            // If only this name fails, an error would tell that the object exists.
            Err(DirectError::Unreadable(status)) => {
                let absent = format!("absent-{:x}", fastrand::u128(..));
                let control = self.list_one(call, kind, &gettable.scope, &absent, as_table).await;
                return control.map(|_| None).map_err(|_| status);
            }
            Err(DirectError::Denied(status) | DirectError::Failed(status)) => return Err(status),
        };
        // The view may have shrunk meanwhile.
        let is_unchanged = self.access.is_unchanged(&gettable).await?;
        let gettable = if is_unchanged { Some(gettable) } else { self.viewable(call, kind, name).await? };
        let is_shown = |scope: &Scope| listing.objects.first().is_some_and(|object| object.is_in(scope));
        Ok(gettable.map(|gettable| gettable.scope).filter(is_shown).map(|scope| (listing, scope)))
    }

    async fn list_one(
        &self,
        call: &Call<'_>,
        kind: &ResourceType,
        scope: &Scope,
        name: &str,
        as_table: bool,
    ) -> Result<(Listing, Vec<Denial>), DirectError> {
        let attributes = Attributes::new("list", kind.key.clone());
        let list = RequestInfo { attributes, legacy_watch: false, plain_path: true };
        let mut options = ReadOptions::parse(&list, &Query::parse("includeObject=Object"))?;
        options.fields.require("metadata.name", name);
        let (options, page, budget) = (&options, Page::default(), &call.tenant.budget);
        let read = DirectRead { kind, scope, mandate: None, at_once: false, options, page, as_table, budget };
        call.tenant.on_proxys_account(Box::pin(self.feeds.read_directly(read))).await
    }
}

/// The server ignores all other parameters of a get.
fn options_of_get(
    call: &Call<'_>,
    info: &RequestInfo,
    kind: &ResourceType,
    as_table: bool,
) -> Result<ReadOptions, Status> {
    let heeded = [("resourceVersion", kind.uncacheable.is_none()), ("includeObject", as_table)];
    let pairs =
        heeded.into_iter().filter_map(|(key, is_heeded)| Some((key, call.query.get(key).filter(|_| is_heeded)?)));
    let query = pairs.map(|(key, value)| format!("{key}={}", escape(value))).collect::<Vec<_>>().join("&");
    ReadOptions::parse(info, &Query::parse(&query))
}
