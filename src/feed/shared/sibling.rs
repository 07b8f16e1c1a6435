//! Starting a type's second feed so that a watch on it can follow any list from the first.

use super::Feed;

impl Feed {
    /// A list is about to be read upstream, and so will be no older than the feed.
    pub(in crate::feed) fn expect_watch(&self) {
        let state = &mut *self.state.lock();
        if state.started {
            state.recent_lists.note(state.store.position);
        }
    }

    /// The revision to reach back to, for the lists that `sibling` has served lately and those that it will serve.
    pub(in crate::feed) fn origin_beside(&self, sibling: &Self) -> Option<u64> {
        let position = sibling.position().filter(|_| sibling.stats().down_for.is_none());
        self.state.lock().siblings_position = position;
        let state = sibling.state.lock();
        let position = Some(state.store.position).filter(|position| *position > 0);
        state.recent_lists.lowest().into_iter().chain(position).min()
    }
}
