//! The lines of a watch that are not events: its first state, and its transitions.

use futures_util::future::{BoxFuture, FutureExt, join_all};

use crate::feed::{
    Scope,
    transition::{Batch, Transition},
};

pub(super) enum Step {
    /// Waiting for the user's other watches.
    Cue(BoxFuture<'static, ()>),
    Objects {
        batch: Batch,
        is_made_up: bool,
    },
    /// Deleting what the client holds outside this scope, where that is not the feed's version.
    Settle(Scope),
    Bookmark {
        ends_initial_events: bool,
    },
}

impl Step {
    /// `is_behind` says that further transitions are waiting already.
    pub fn of_transition(transition: Transition, bookmarks: bool, is_behind: bool) -> impl Iterator<Item = Self> {
        let Transition { scope, batches: [lost, gained], .. } = transition;
        let send = |batch: Batch| {
            let cue = join_all(batch.turns.iter().map(|turn| turn.cue(is_behind))).map(drop).boxed();
            [Self::Cue(cue), Self::Objects { batch, is_made_up: true }]
        };
        // Clients take the last line's revision for their position, so a bookmark follows even if it has not moved.
        let bookmark = bookmarks.then_some(Self::Bookmark { ends_initial_events: false });
        send(lost).into_iter().chain([Self::Settle(scope)]).chain(send(gained)).chain(bookmark)
    }
}
