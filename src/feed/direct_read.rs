//! Which lists a read from upstream takes, and which of them wait for the tenant's allowance.

use std::sync::Arc;

use super::{Page, ResourceType, Scope};
use crate::{
    api::{ReadOptions, RequestInfo, Status},
    stream::Budget,
    upstream::Mandate,
};

/// With more, the proxy lists the whole type instead of each name.
const FEW_NAMES: usize = 4;
/// Beside one for each namespace. A tenant can invent any number of names, but not of namespaces.
const MAX_LISTS_OF_NAMES: usize = 1000;

pub struct DirectRead<'a> {
    pub kind: &'a ResourceType,
    pub scope: &'a Scope,
    /// Whom to ask as. `None` is the proxy, for a caller that the server would not let list what it may see.
    pub mandate: Option<&'a Mandate>,
    /// Whether to list the whole type and keep the scope's objects, which only the proxy may. It has been paid for.
    pub at_once: bool,
    /// Its selectors, and parameters that the proxy does not know, are left to the server unless `goes_beyond_scope`.
    pub options: &'a ReadOptions,
    pub page: Page<'a>,
    pub as_table: bool,
    pub budget: &'a Arc<Budget>,
}

impl<'a> DirectRead<'a> {
    /// Whether the proxy lists as itself among objects that the caller may not see.
    pub(super) fn goes_beyond_scope(&self) -> bool {
        self.mandate.is_none() && (self.at_once || (self.scope.is_wide() && !self.scope.is_everything()))
    }

    fn is_of_whole_type(&self) -> bool {
        let are_many_names = self.scope.namespaces().is_empty() && self.scope.count_parts() > FEW_NAMES;
        self.goes_beyond_scope() && (self.at_once || self.scope.criteria().is_some() || are_many_names)
    }

    /// The namespaces and names to list. Cluster-wide ones come first, as their objects lie anywhere, and the rest in
    /// key order.
    pub(super) fn parts(&self) -> Result<Vec<(&'a str, &'a str)>, Status> {
        if self.is_of_whole_type() {
            return Ok(vec![("", "")]);
        }
        if self.scope.count_parts() > self.scope.namespaces().len() + MAX_LISTS_OF_NAMES {
            return Err(Status::bad_request(format!(
                "this read of {} needs a list from the API server for each of your resourceNames, and the proxy's \
                 limit is {MAX_LISTS_OF_NAMES}; select a name or a namespace",
                self.kind.key
            )));
        }
        let mut parts: Vec<_> = self.scope.parts().collect();
        let prefix = |namespace: &'a str| namespace.bytes().chain(*b"/");
        parts.sort_by(|(left, _), (right, _)| prefix(left).cmp(prefix(right)));
        Ok(parts)
    }

    /// The name that the lists of a part select, if any.
    pub(super) fn name_for<'n>(&'n self, part: &'n str) -> Option<&'n str> {
        if part.is_empty() { self.options.fields.required("metadata.name") } else { Some(part) }
    }

    /// Whether a request waits for the tenant's allowance. A small share can take a scan of a large type, which the
    /// proxy's own account answers for. The server looks a name up only if it makes a whole key, and without `continue`.
    pub(super) fn paces(&self, namespace: &str, name: Option<&str>, continues: bool) -> bool {
        let is_look_up = !self.kind.namespaced && name.is_some_and(RequestInfo::is_object_name) && !continues;
        self.goes_beyond_scope() && !self.at_once && namespace.is_empty() && !is_look_up
    }

    /// Whether any of its lists is paced from its first request on.
    pub fn is_paced(&self) -> bool {
        let paces = |(namespace, name)| self.paces(namespace, self.name_for(name), false);
        self.goes_beyond_scope() && self.parts().is_ok_and(|parts| parts.into_iter().any(paces))
    }
}
