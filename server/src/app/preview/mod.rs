//! What other documents would mean for the workloads that exist.

mod affected;
mod cel;
mod images;
mod impact;
mod last_scan;
mod objects;
mod prefilter;
mod proposal;
mod touched;

use std::borrow::Cow;

use countersign_decision::Outcome;
use countersign_policy::{PolicySet, Selection};
use countersign_store::{Cluster, ClusterId, FoundWorkload, StoredWorkload};
use countersign_workload::LabelSelector;
use futures::stream::{self, BoxStream};
use futures::{StreamExt as _, TryStreamExt as _};
use tokio::task::block_in_place;
use tokio::time::Instant;

pub use affected::Affected;
pub use impact::Impact;
pub(super) use impact::Trial;
pub(super) use objects::{Lister, PreviewPage, PreviewedObject};
pub(super) use prefilter::Prefilter;
pub(super) use proposal::{Proposal, list_of};
use touched::{Touched, drop_uncollected};

use super::App;
use crate::engine::Purpose;
use crate::fleet::Snapshot;
use crate::workload::{self, Item, Judge, Judged};

/// The next cluster is read while one is judged.
const PARALLEL_CLUSTERS: usize = 2;
const PARALLEL_WORKLOADS: usize = 32;

/// Judges workloads by two sets of policies.
pub(super) struct Preview<'a> {
    pub app: &'a App,
    pub snapshot: &'a Snapshot,
    pub before: &'a PolicySet,
    pub after: &'a PolicySet,
    /// This cluster has other labels afterwards.
    pub relabelled: Option<&'a Cluster>,
    pub subjects: Subjects<'a>,
    pub moment: Moment,
    pub deadline: Instant,
}

/// Which workloads are judged, and by which policies.
pub(super) enum Subjects<'a> {
    All,
    /// These are the workloads whose verdict depends on something that the change alters.
    Touched(Touched<'a>),
    /// These are the workloads in some namespaces, by one policy that comes to enforce.
    Promoted {
        policy: &'a str,
        namespaces: &'a LabelSelector,
        /// With a prefilter, workloads whose images all pass are left out.
        prefilter: Option<Box<Prefilter<'a>>>,
    },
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
        let selection = match self.subjects {
            Subjects::Promoted { policy, .. } => Selection::Enforced(policy),
            Subjects::All | Subjects::Touched(_) => Selection::All,
        };
        Judge {
            engine: &self.app.engine,
            policies,
            selection,
            purpose: Purpose::Request,
            deadline: self.deadline,
        }
    }

    async fn items_of(&self, cluster: ClusterId) -> countersign_store::Result<Vec<Item<'a>>> {
        let stored = self.stored_workloads(cluster).await?;
        let mut items: Vec<_> =
            stored.iter().filter_map(|stored| Item::read(self.snapshot, stored)).collect();
        match &self.subjects {
            Subjects::All => {}
            Subjects::Touched(_) => block_in_place(|| items.retain(|item| self.is_touched(item))),
            Subjects::Promoted { namespaces, prefilter, .. } => {
                items.retain(|item| namespaces.matches(&item.reported.namespace_labels));
                if let Some(prefilter) = prefilter {
                    prefilter.retain_suspects(&self.app.engine, self.after, &mut items, self.deadline).await;
                }
            }
        }
        Ok(items)
    }

    async fn stored_workloads(&self, cluster: ClusterId) -> countersign_store::Result<Vec<StoredWorkload>> {
        let search = match (&self.subjects, self.snapshot.clusters.get(&cluster), self.relabelled) {
            (Subjects::Touched(touched), Some(cluster), None) => touched.search(cluster),
            _ => None,
        };
        match search {
            None => self.app.store.workloads_of(cluster).await,
            Some(search) if search.finds_nothing() => Ok(Vec::new()),
            Some(search) => {
                let found = self.app.store.search_workloads(&search, 0, u32::MAX).await?;
                Ok(found.into_iter().filter_map(FoundWorkload::into_stored).collect())
            }
        }
    }

    fn is_touched(&self, item: &Item<'a>) -> bool {
        let containers = &item.reported.on_restart;
        let before = item.contexts(self.before, Selection::All, containers);
        before != self.afterwards(item).contexts(self.after, Selection::All, containers)
    }

    fn afterwards<'i>(&self, item: &'i Item<'a>) -> Cow<'i, Item<'a>> {
        let Some(cluster) = self.relabelled else { return Cow::Borrowed(item) };
        let mut moved = item.clone();
        moved.cluster = cluster;
        Cow::Owned(moved)
    }

    async fn compare_item(&self, item: Item<'a>) -> countersign_store::Result<Comparison<'a>> {
        let containers = match self.moment {
            Moment::Running => item.judged_now(),
            Moment::Restart => &item.reported.on_restart,
        };
        let mut as_it_is = self.judge_by(self.before);
        if let Selection::Enforced(policy) = as_it_is.selection {
            as_it_is.selection = Selection::Named(policy);
        }
        let mut as_proposed = self.judge_by(self.after);
        if matches!(&self.subjects, Subjects::Touched(touched) if touched.is_probe(&item)) {
            as_proposed.purpose = Purpose::Probe;
        }
        let afterwards = self.afterwards(&item);
        let (mut before, mut after) =
            tokio::join!(item.judge(as_it_is, containers), afterwards.judge(as_proposed, containers));
        drop(afterwards);
        if matches!(self.subjects, Subjects::Touched(_)) {
            drop_uncollected(&mut before, self.before);
            drop_uncollected(&mut after, self.after);
        }
        Ok(Comparison { item, before, after })
    }
}
