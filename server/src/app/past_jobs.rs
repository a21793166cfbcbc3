//! Tries a policy on the Pods and Jobs of the last 14 days that had no lasting owner, such as a nightly Job.

use countersign_decision::Finding;
use countersign_policy::{ImagePolicy, PolicySet, Selection};
use countersign_store::RememberedJob;
use countersign_workload::LabelSelector;
use futures::{StreamExt as _, stream};
use tokio::time::Instant;

use super::App;
use super::preview::{Affected, Comparison};
use crate::engine::Purpose;
use crate::fleet::Snapshot;
use crate::workload::{self, Item, Judge, Judged, can_judge_past_jobs};

const PARALLEL_JOBS: usize = 32;

/// Judges jobs as if one policy enforced.
pub(super) struct JobTrial<'a> {
    pub app: &'a App,
    pub snapshot: &'a Snapshot,
    pub policy: &'a ImagePolicy,
    /// These are the fleet's policies as they would be.
    pub after: &'a PolicySet,
    pub namespaces: &'a LabelSelector,
}

pub(super) struct JudgedJob<'a> {
    pub remembered: &'a RememberedJob,
    pub comparison: Comparison<'a>,
}

impl<'a> JobTrial<'a> {
    /// Returns the jobs that the policy may cover.
    pub fn covered(
        &self,
        jobs: impl Iterator<Item = &'a RememberedJob>,
    ) -> Vec<(&'a RememberedJob, Item<'a>)> {
        let items = jobs.filter_map(|job| Some((job, Item::of_past_job(self.snapshot, job)?)));
        let is_covered = |item: &Item<'_>| {
            self.namespaces.matches(&item.reported.namespace_labels)
                && item.is_judged(self.after)
                && item.may_be_covered_by(self.policy)
        };
        items.filter(|(_, item)| is_covered(item)).collect()
    }

    pub async fn judge(
        &self,
        jobs: impl Iterator<Item = &'a RememberedJob>,
        deadline: Instant,
    ) -> Vec<JudgedJob<'a>> {
        if !can_judge_past_jobs(self.policy) {
            return Vec::new();
        }
        let work: Vec<_> =
            self.covered(jobs).into_iter().map(|(job, item)| self.judge_job(job, item, deadline)).collect();
        stream::iter(work).buffered(PARALLEL_JOBS).collect().await
    }

    /// Lists those that ran on one day only and would be denied. One whose tag is gone, as is usual, is left out.
    pub async fn failing_one_offs(&self, jobs: &'a [RememberedJob], deadline: Instant) -> Vec<Affected> {
        let judged = self.judge(jobs.iter().filter(|job| !job.standing.is_recurring), deadline).await;
        let is_failure = |finding: &Finding| finding.denies() && !finding.reason.is_fault();
        let fails = |job: &&JudgedJob<'_>| {
            job.is_denied() && workload::findings(&job.comparison.after).any(is_failure)
        };
        judged.iter().filter(fails).map(JudgedJob::affected).collect()
    }

    async fn judge_job(
        &self,
        remembered: &'a RememberedJob,
        item: Item<'a>,
        deadline: Instant,
    ) -> JudgedJob<'a> {
        let as_it_is = Judge {
            engine: &self.app.engine,
            policies: &self.snapshot.policies,
            selection: Selection::Named(&self.policy.name),
            purpose: Purpose::Request,
            deadline,
        };
        let if_enforced =
            Judge { policies: self.after, selection: Selection::Enforced(&self.policy.name), ..as_it_is };
        let containers = &item.reported.on_restart;
        let (mut before, mut after) = (Vec::new(), Vec::new());
        // With no time left, a verification would only be set going for nobody.
        if remembered.standing.is_recurring || Instant::now() < deadline {
            (before, after) =
                tokio::join!(item.judge(as_it_is, containers), item.judge(if_enforced, containers));
        }
        JudgedJob { remembered, comparison: Comparison { item, before, after } }
    }
}

impl JudgedJob<'_> {
    pub fn is_denied(&self) -> bool {
        self.comparison.after.iter().any(Judged::is_denied_under_policy)
    }

    /// It goes by the name of its last run.
    pub fn affected(&self) -> Affected {
        Affected { name: self.remembered.job.name.clone(), ..Affected::of(&self.comparison) }
    }
}
