//! Keeping the timelines of the types that are in an etcd of their own.

use std::sync::Arc;

use super::{Access, resume::Timeline, views::Standing};
use crate::{api::Status, feed::ResourceType};

impl Access {
    /// For such a type, its timeline up to the last change that bears on `standing`.
    pub(super) async fn timeline_of(
        &self,
        kind: &Arc<ResourceType>,
        standing: &Standing,
    ) -> Result<Option<Arc<Timeline>>, Status> {
        if !kind.has_own_revisions() {
            return Ok(None);
        }
        let timeline =
            self.timelines.entry(kind.key.clone()).or_insert_with(|| (kind.clone(), Arc::default())).1.clone();
        if timeline.own_at(standing.now().history.boundary().max(self.world().log.listed())).is_none() {
            self.extend(kind, &timeline).await?;
        }
        Ok(Some(timeline))
    }

    /// For when a change has settled. The sooner it is dated, the fewer resumes it refuses without need.
    pub(super) fn extend_timelines(self: &Arc<Self>) {
        for entry in &self.timelines {
            let (access, (kind, timeline)) = (self.clone(), entry.value().clone());
            self.tasks.vital("a probe of another etcd", async move { drop(access.extend(&kind, &timeline).await) });
        }
    }

    async fn extend(&self, kind: &ResourceType, timeline: &Timeline) -> Result<(), Status> {
        let reached = self.revision();
        timeline.record(reached, self.feeds.probe(kind).await?);
        Ok(())
    }
}
