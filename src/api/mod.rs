//! The Kubernetes wire vocabulary: what a request means, and how answers are spelled. Nothing here does I/O.

mod accept;
mod body;
mod constrained;
mod continue_token;
mod fields;
mod identity;
pub mod impersonation;
mod labels;
mod options;
mod prefix;
pub mod protobuf;
mod query;
mod request;
mod status;
mod status_protobuf;
#[cfg(test)]
mod tests;

pub use accept::{
    Encoding, Form, IncludeObject, MetaVersion, accepts_gzip, accepts_json, header_items, negotiate, negotiate_protobuf,
};
pub use body::{Body, empty_body, full_body, json_response, read_body, rebuilt_response};
pub use continue_token::ContinueToken;
pub use fields::FieldSelector;
pub use identity::{Identity, is_dns_subdomain, service_account_user, split_service_account};
pub use labels::LabelSelector;
pub use options::{ListFreshness, ReadOptions, WatchStart};
pub use prefix::{Account, strip_prefixes};
pub use query::{Query, escape, without_revision};
pub use request::{Attributes, RequestInfo, TypeKey, non_resource_verb};
pub use status::Status;
