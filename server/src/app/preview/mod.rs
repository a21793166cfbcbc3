//! What other documents would mean for the workloads that exist.

mod affected;
mod prefilter;

use countersign_decision::Outcome;
use countersign_policy::{PolicySet, Selection};
use countersign_store::ClusterId;
use futures::stream::{self, BoxStream};
use futures::{StreamExt as _, TryStreamExt as _};
use tokio::time::Instant;

pub use affected::Affected;
pub(super) use prefilter::Prefilter;

use super::App;
use crate::engine::Purpose;
use crate::fleet::Snapshot;
use crate::workload::{self, Item, Judge, Judged};

/// The next cluster is read while one is judged.
const PARALLEL_CLUSTERS: usize = 2;
const PARALLEL_WORKLOADS: usize = 32;

/// Judges workloads by the snapshot's policies, and by those that are proposed.
pub(super) struct Preview<'a> {
    pub app: &'a App,
    pub snapshot: &'a Snapshot,
    pub after: &'a PolicySet,
    pub selection: Selection<'a>,
    pub moment: Moment,
    /// With a prefilter, workloads whose images all pass are left out.
    pub prefilter: Option<Prefilter<'a>>,
    pub deadline: Instant,
}

/// Which of a workload's images are judged.
#[derive(Clone, Copy)]
pub(super) enum Moment {
    Running,
    Restart,
}

/// One workload, judged before and after the change.
pub(super) struct Comparison<'a> {
    pub item: Item<'a>,
    pub before: Vec<Judged>,
    pub after: Vec<Judged>,
}

impl Comparison<'_> {
    /// Returns the workload's outcome before the change, and after it.
    pub fn outcomes(&self) -> (Outcome, Outcome) {
        (workload::outcome(&self.before), workload::outcome(&self.after))
    }
}

impl<'a> Preview<'a> {
    /// Compares each workload of these clusters, in order of the clusters' names.
    pub fn compare(
        &self,
        clusters: impl IntoIterator<Item = ClusterId>,
    ) -> BoxStream<'_, countersign_store::Result<Comparison<'a>>> {
        let mut clusters = Vec::from_iter(clusters);
        clusters.sort_by_key(|id| self.snapshot.clusters.get(id).map(|cluster| &cluster.name));
        let by_cluster =
            stream::iter(clusters).map(move |cluster| self.items_of(cluster)).buffered(PARALLEL_CLUSTERS);
        let items = by_cluster.map_ok(|items| stream::iter(items).map(Ok)).try_flatten();
        items.map_ok(move |item| self.compare_item(item)).try_buffered(PARALLEL_WORKLOADS).boxed()
    }

    /// Returns a judge that goes by other policies, and is otherwise as the preview's own.
    pub fn judge_by<'b>(&'b self, policies: &'b PolicySet) -> Judge<'b> {
        Judge {
            engine: &self.app.engine,
            policies,
            selection: self.selection,
            purpose: Purpose::Request,
            deadline: self.deadline,
        }
    }

    async fn items_of(&self, cluster: ClusterId) -> countersign_store::Result<Vec<Item<'a>>> {
        let stored = self.app.store.workloads_of(cluster).await?;
        let mut items: Vec<_> =
            stored.iter().filter_map(|stored| Item::read(self.snapshot, stored)).collect();
        if let Some(prefilter) = &self.prefilter {
            prefilter.retain_suspects(&self.app.engine, self.after, &mut items, self.deadline).await;
        }
        Ok(items)
    }

    async fn compare_item(&self, item: Item<'a>) -> countersign_store::Result<Comparison<'a>> {
        let containers = match self.moment {
            Moment::Running => item.judged_now(),
            Moment::Restart => &item.reported.on_restart,
        };
        let (before, after) = tokio::join!(
            item.judge(self.judge_by(&self.snapshot.policies), containers),
            item.judge(self.judge_by(self.after), containers),
        );
        Ok(Comparison { item, before, after })
    }
}
