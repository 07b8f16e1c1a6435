//! What a feed tells a tenant's task. Notices are handled in the order in which the feed's lock saw them.

use std::{collections::BTreeMap, sync::Arc};

use super::{delivery::Delivery, subscriber::Subscriber};
use crate::{
    feed::{object::Object, scope::Scope, store::Recent},
    stream::Ending,
};

pub enum Notice {
    /// A new watcher, and the events that it has missed.
    Join(Arc<Subscriber>, Scope, Recent),
    Leave(Arc<Subscriber>, Scope),
    /// A watcher leaves a scope, if it had one, for another. The feed stands at the revision.
    Move(Arc<Subscriber>, Option<Scope>, Scope, u64),
    Event(Arc<Delivery>),
    /// The feed is complete up to this revision.
    Bookmark(u64),
    Finish(Arc<Subscriber>, u64, Ending),
    Relisted(Arc<Relist>),
    EndAll(Ending),
}

/// How a feed's new list differs from what it held.
pub struct Relist {
    pub old_position: u64,
    pub revision: u64,
    /// Revisions went backwards.
    pub restored: bool,
    pub other_columns: bool,
    /// By namespace, the old and new versions of objects that differ. `None` if its objects cannot be compared.
    pub differences: BTreeMap<Box<str>, Option<Vec<Arc<Object>>>>,
}
