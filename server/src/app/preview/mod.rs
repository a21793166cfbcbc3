//! What other documents would mean for the workloads that exist, on their next restart.

use std::collections::BTreeSet;

use countersign_policy::{Outcome, PolicySet, Selection};
use countersign_proto::v1::Affected;
use countersign_store::{ClusterId, Store};
use countersign_workload::ImageRef;
use futures::{Stream, StreamExt as _, TryStreamExt as _, stream};
use tokio::time::Instant;

use super::Prefilter;
use super::item::{Item, Judged};
use crate::engine::{Engine, Purpose};
use crate::fleet::Snapshot;
use crate::wire;

/// The next is read while one is judged.
const PARALLEL_CLUSTERS: usize = 2;
const PARALLEL_WORKLOADS: usize = 32;

pub struct Impact<'a> {
    pub store: &'a Store,
    pub engine: &'a Engine,
    pub snapshot: &'a Snapshot,
    pub after: &'a PolicySet,
    pub selection: Selection<'a>,
    /// Judge what runs, and not what a restart would.
    pub is_of_running: bool,
    /// With one, workloads whose images all pass are left out.
    pub prefilter: Option<Prefilter<'a>>,
    pub deadline: Instant,
}

/// One workload, before and after.
pub struct Shift<'a> {
    pub item: Item<'a>,
    before: Vec<Judged>,
    pub after: Vec<Judged>,
}

impl<'a> Impact<'a> {
    /// Keeps what `keep` makes of each workload of `clusters`.
    pub async fn collect<T, F: Future<Output = Option<T>>>(
        &self,
        clusters: &[ClusterId],
        keep: impl FnMut(Shift<'a>) -> F,
    ) -> countersign_store::Result<Vec<T>> {
        let (mut keep, mut kept, mut shifts) = (keep, Vec::new(), self.shifts(clusters).boxed());
        while let Some(shift) = shifts.try_next().await? {
            kept.extend(keep(shift).await);
        }
        Ok(kept)
    }

    /// The images for which a workload would be denied, as it runs and as it would restart, each as a
    /// glob for that digest alone. None if one cannot be resolved.
    pub async fn denied_digests(&self, shift: &Shift<'_>) -> Option<BTreeSet<String>> {
        let item = &shift.item;
        let running = item
            .judge(
                self.engine,
                self.after,
                self.selection,
                &item.reported.running,
                Purpose::Request,
                self.deadline,
            )
            .await;
        let mut globs = BTreeSet::new();
        for judged in
            shift.after.iter().chain(&running).filter(|judged| judged.verdict.outcome() == Outcome::Deny)
        {
            let image = judged.image().parse::<ImageRef>().ok()?;
            let digest = match image.digest() {
                Some(digest) => Some(digest.clone()),
                None => self.engine.resolve(self.after, &image, self.deadline).await,
            };
            globs.insert(format!("{}@{}", image.repository(), digest?));
        }
        Some(globs)
    }

    fn shifts(&self, clusters: &[ClusterId]) -> impl Stream<Item = countersign_store::Result<Shift<'a>>> {
        let mut clusters = clusters.to_vec();
        clusters.sort_by_key(|id| self.snapshot.clusters.get(id).map(|cluster| &cluster.name));
        let read = move |cluster| async move {
            let stored = self.store.workloads_of(cluster).await?;
            let mut items: Vec<_> =
                stored.iter().filter_map(|stored| Item::read(self.snapshot, stored)).collect();
            if let Some(prefilter) = &self.prefilter {
                prefilter.retain_suspects(self.engine, self.after, &mut items, self.deadline).await;
            }
            countersign_store::Result::Ok(stream::iter(items).map(Ok))
        };
        let pages = stream::iter(clusters).map(read).buffered(PARALLEL_CLUSTERS);
        pages.try_flatten().map_ok(move |item| self.shift(item)).try_buffered(PARALLEL_WORKLOADS)
    }

    async fn shift(&self, item: Item<'a>) -> countersign_store::Result<Shift<'a>> {
        let containers = if self.is_of_running { item.judged_now() } else { &item.reported.on_restart };
        let judge = |policies| {
            item.judge(self.engine, policies, self.selection, containers, Purpose::Request, self.deadline)
        };
        let (before, after) = tokio::join!(judge(&self.snapshot.policies), judge(self.after));
        Ok(Shift { item, before, after })
    }
}

impl Shift<'_> {
    pub fn outcomes(&self) -> (Outcome, Outcome) {
        let worst = |judged: &[Judged]| {
            judged.iter().map(|judged| judged.verdict.outcome()).max().unwrap_or(Outcome::Allow)
        };
        (worst(&self.before), worst(&self.after))
    }

    pub fn describe(&self) -> Affected {
        let (before, after) = self.outcomes();
        let mut findings: Vec<_> = self
            .after
            .iter()
            .flat_map(|judged| wire::verdict(&judged.written, &judged.verdict).findings)
            .collect();
        findings.sort_by(|a, b| (&a.policy, &a.image).cmp(&(&b.policy, &b.image)));
        findings.dedup();
        Affected {
            cluster: self.item.cluster.name.clone(),
            namespace: self.item.namespace.clone(),
            kind: self.item.name.kind.clone(),
            name: self.item.name.name.clone(),
            team: self.item.reported.team.clone(),
            before: wire::outcome(before).into(),
            after: wire::outcome(after).into(),
            findings,
        }
    }
}
