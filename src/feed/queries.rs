//! The parameters that select a caller's objects upstream, each after an `&`. The proxy spells them itself.

use std::fmt::Write;

use super::filter::Filter;
use crate::{
    api::{FieldSelector, IncludeObject, ReadOptions, escape},
    rbac::{Criteria, Share},
};

/// With more, one list of the whole type costs the server less than one for each.
const MAX_SELECTORS: usize = 4;

/// The caller's own, and the name of a part of its share.
pub(super) fn of_part(options: &ReadOptions, name: &str, as_table: bool) -> String {
    let mut fields = options.fields.clone();
    if !name.is_empty() && fields.required("metadata.name") != Some(name) {
        fields.require("metadata.name", name);
    }
    let whole_rows = as_table && options.include_object == IncludeObject::Object;
    spell(&options.label_text, &fields, whole_rows, &options.unknown)
}

/// The caller's own, within one label selector of its share.
pub(super) fn within_selector(selector: &str, options: &ReadOptions, as_table: bool) -> String {
    let own = if options.labels.is_empty() { String::new() } else { format!(",{}", options.label_text) };
    spell(
        &format!("{selector}{own}"),
        &options.fields,
        as_table && options.include_object == IncludeObject::Object,
        &[],
    )
}

/// Lists that go beyond a share, with all that it takes to test its criteria and `filter`.
///
/// They have none of the caller's selectors but `name`. The time that others take would tell whether hidden objects match.
pub(super) fn covering(
    share: &Share,
    name: Option<&str>,
    options: &ReadOptions,
    filter: &Filter,
    as_table: bool,
) -> Vec<String> {
    let mut fields = FieldSelector::default();
    name.inspect(|name| fields.require("metadata.name", name));
    let reads_fields = filter.reads_fields() || share.criteria().and_then(Criteria::claimed_in).is_some();
    let whole_rows = as_table && (reads_fields || options.include_object == IncludeObject::Object);
    let selectors = share.as_selectors().filter(|all| all.len() <= if name.is_some() { 1 } else { MAX_SELECTORS });
    selectors.unwrap_or(vec![""]).into_iter().map(|labels| spell(labels, &fields, whole_rows, &[])).collect()
}

fn spell(labels: &str, fields: &FieldSelector, whole_rows: bool, unknown: &[(String, String)]) -> String {
    let fields = fields.to_string();
    // Rows always come with metadata, to be filtered by.
    let include = if whole_rows { "Object" } else { "" };
    let known = [("labelSelector", labels), ("fieldSelector", &fields), ("includeObject", include)];
    let known = known.into_iter().filter(|(_, value)| !value.is_empty());
    let mut query = String::new();
    for (key, value) in known.chain(unknown.iter().map(|(key, value)| (&**key, &**value))) {
        let _ = write!(query, "&{}={}", escape(key), escape(value));
    }
    query
}
