//! Reading a store's objects as they were at one revision, without its lock.

use std::sync::Arc;

use super::{history::Recent, shelf::Shelf};
use crate::{
    feed::{
        filter::{Filter, steps_of_criteria},
        listing::Page,
        object::Object,
    },
    rbac::Share,
    stream::Stint,
};

/// It is true only within the share that it was taken for.
#[derive(Clone)]
pub struct Snapshot {
    pub(super) shelf: Shelf,
    pub(super) to_undo: Recent,
}

impl Snapshot {
    /// Before any event is undone.
    pub fn shelf(&self) -> &Shelf {
        &self.shelf
    }

    /// The page's objects, and how many follow it: all of them without a filter, else at most one.
    pub async fn select(
        mut self,
        share: &Share,
        filter: &Filter,
        page: Page<'_>,
        mut stint: Stint<'_>,
    ) -> (Vec<Arc<Object>>, usize) {
        for event in self.to_undo.in_order().into_iter().rev() {
            match event.previous() {
                Some(previous) => self.shelf.insert(previous.clone()),
                None => self.shelf.remove(&event.object),
            };
            stint.spend(5).await;
        }
        let (mut objects, mut rest) = (Vec::new(), 0);
        let (limit, steps) = (page.limit.unwrap_or(usize::MAX), filter.steps() + steps_of_criteria(share));
        for compartment in self.shelf.compartments_of(share) {
            for object in compartment.after(page.after.unwrap_or_default()) {
                stint.spend(steps).await;
                if !object.is_in(share) || !filter.matches(object) {
                    continue;
                }
                if objects.len() < limit {
                    objects.push(object.clone());
                } else if filter.is_empty() {
                    rest += 1;
                } else {
                    return (objects, 1);
                }
            }
        }
        (objects, rest)
    }
}
