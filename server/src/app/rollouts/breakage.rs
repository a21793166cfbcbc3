//! What enforcing a policy would deny, and the exceptions that would spare it.

use std::collections::{BTreeSet, HashSet};

use countersign_decision::{Finding, Outcome};
use countersign_policy::PolicySet;
use countersign_store::ClusterId;
use countersign_workload::ImageRef;
use countersign_workload::text::count;
use futures::TryStreamExt as _;
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::Instant;

use super::Target;
use super::grandfather::exception;
use super::pinning::NewlyPinned;
use crate::app::preview::{Affected, Comparison, Moment, Prefilter, Preview, Subjects};
use crate::app::{App, Result};
use crate::workload::{self, Judged, Unjudged};

#[derive(Default)]
pub(super) struct Breakage {
    pub denied: Vec<Affected>,
    /// These are the ids of the workloads that stand in the way, for whatever reason.
    pub blocking: HashSet<(ClusterId, i64)>,
    /// These are the Pods and Jobs that recur, and whose next run would be denied.
    pub denied_jobs: Vec<Affected>,
    pub one_offs: Vec<Affected>,
    pub warnings: Vec<String>,
    pub exceptions: Vec<Value>,
    pub newly_pinned: NewlyPinned,
    /// This many workloads need an exception for a digest that is not known.
    pub unresolved: usize,
    /// This many come to be denied for a revocation, against which no exception holds.
    pub revoked: usize,
    pub unjudged: Unjudged,
    /// These are the workloads behind the last three, which stand in the way even of grandfathering.
    pub past_exceptions: Vec<Affected>,
}

impl App {
    /// With `expires`, also makes an exception for each workload that fails now or would on restart.
    pub(super) async fn would_break(
        &self,
        target: &Target<'_>,
        after: &PolicySet,
        expires: Option<Timestamp>,
        deadline: Instant,
    ) -> Result<Breakage> {
        let prefilter = Prefilter::new(target.snapshot, target.policy, expires.is_some()).map(Box::new);
        let preview = Preview {
            app: self,
            snapshot: target.snapshot,
            before: &target.snapshot.policies,
            after,
            relabelled: None,
            subjects: Subjects::Promoted {
                policy: target.policy,
                namespaces: &target.region.namespaces,
                prefilter,
            },
            moment: Moment::Restart,
            deadline,
        };
        let mut breakage = Breakage::default();
        let mut comparisons = preview.compare(target.cluster_ids());
        while let Some(comparison) = comparisons.try_next().await? {
            breakage.newly_pinned.note(&comparison);
            let left_open = Unjudged::of(&comparison.after);
            let is_denied = comparison.after.iter().any(Judged::is_denied_under_policy);
            if is_denied || left_open.lacking_labels > 0 {
                breakage.blocking.insert((comparison.item.cluster.id, comparison.item.id));
            }
            if is_denied {
                breakage.denied.push(Affected::of(&comparison));
                breakage.unjudged.timed_out += left_open.timed_out;
            }
            breakage.unjudged.lacking_labels += left_open.lacking_labels;
            if left_open.lacking_labels > 0 || (is_denied && left_open.timed_out > 0) {
                breakage.past_exceptions.push(Affected::of(&comparison));
            }
            let Some(expires) = expires else { continue };
            if is_denied && is_newly_denied_for_revocation(&comparison, after) {
                breakage.revoked += 1;
                breakage.past_exceptions.push(Affected::of(&comparison));
            }
            match denied_digests(&preview, &comparison).await {
                None => {
                    breakage.unresolved += 1;
                    breakage.past_exceptions.push(Affected::of(&comparison));
                }
                Some(images) if images.is_empty() => {}
                Some(images) => breakage.exceptions.push(exception(
                    target.policy,
                    comparison.item.scope(),
                    Some(images),
                    expires,
                )),
            }
        }
        Ok(breakage)
    }
}

impl Breakage {
    /// Says what stands in the way of enforcing.
    pub fn blockers(&self, is_grandfathered: bool) -> Vec<String> {
        let mut blockers = Vec::new();
        if !is_grandfathered && !self.denied.is_empty() {
            let workloads = count(self.denied.len(), "workload");
            blockers.push(format!("{workloads} would be denied on restart; fix that, or use --grandfather"));
        }
        if !is_grandfathered && !self.denied_jobs.is_empty() {
            let jobs = match self.denied_jobs.len() {
                1 => "1 recurring Pod or Job would be denied on its next run".to_owned(),
                jobs => format!("{jobs} recurring Pods or Jobs would be denied on their next run"),
            };
            blockers.push(format!("{jobs}; fix that, or use --grandfather"));
        }
        if self.unresolved > 0 {
            let workloads = count(self.unresolved, "workload");
            blockers.push(format!("{workloads} can get no exception, since a tag cannot be resolved; try again when its registry answers"));
        }
        if self.revoked > 0 {
            let workloads = count(self.revoked, "workload");
            blockers
                .push(format!("{workloads} can get no exception, since a revocation is or may be involved"));
        }
        if self.unjudged.timed_out > 0 {
            blockers.push(
                "some images are still being verified; run the command again, or for fewer --clusters"
                    .to_owned(),
            );
        }
        if self.unjudged.lacking_labels > 0 {
            let workloads = count(self.unjudged.lacking_labels, "workload");
            blockers
                .push(format!("the labels of {workloads} are not collected yet; run the command again soon"));
        }
        blockers
    }
}

/// Finds the images for which a workload would be denied, as it runs and as it would restart, each as a
/// glob for that digest alone. Returns None if one cannot be resolved.
async fn denied_digests(preview: &Preview<'_>, comparison: &Comparison<'_>) -> Option<BTreeSet<String>> {
    let item = &comparison.item;
    let running = item.judge(preview.judge_by(preview.after), &item.reported.running).await;
    let mut globs = BTreeSet::new();
    for judged in comparison.after.iter().chain(&running) {
        if !judged.is_denied_under_policy() {
            continue;
        }
        let image = judged.image().parse::<ImageRef>().ok()?;
        let digest = match image.digest() {
            Some(digest) => digest.clone(),
            None => preview.app.engine.resolve(preview.after, &image, preview.deadline).await?,
        };
        globs.insert(format!("{}@{digest}", image.repository()));
    }
    Some(globs)
}

/// While something is revoked, an exception does not cover a fault that passes either.
pub(super) fn is_newly_denied_for_revocation(comparison: &Comparison<'_>, policies: &PolicySet) -> bool {
    let has_revocations = policies.revocations().next().is_some();
    let is_past_exceptions = |finding: &Finding| {
        finding.involves_revocation() || (has_revocations && finding.reason.is_transient())
    };
    workload::outcome(&comparison.before) != Outcome::Deny
        && workload::findings(&comparison.after)
            .any(|finding| finding.denies() && is_past_exceptions(finding))
}
