//! What enforcing a policy would deny, and the exceptions that would spare it.

use std::collections::BTreeSet;

use countersign_decision::{Finding, Mode, Outcome, Reason};
use countersign_policy::{PolicySet, Selection};
use countersign_store::{Filter, OpenFinding};
use countersign_workload::ImageRef;
use countersign_workload::text::count;
use futures::TryStreamExt as _;
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::Instant;

use super::Target;
use super::grandfather::exception;
use super::pinning::NewlyPinned;
use crate::app::preview::{Affected, Comparison, Moment, Prefilter, Preview};
use crate::app::{App, Result};
use crate::workload::{self, Unjudged};

#[derive(Default)]
pub(super) struct Breakage {
    pub denied: Vec<Affected>,
    pub exceptions: Vec<Value>,
    pub newly_pinned: NewlyPinned,
    /// This many workloads need an exception for a digest that is not known.
    unresolved: usize,
    unjudged: Unjudged,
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
        let preview = Preview {
            app: self,
            snapshot: target.snapshot,
            after,
            selection: Selection::Named(target.policy),
            moment: Moment::Restart,
            prefilter: Prefilter::new(target.snapshot, target.policy, expires.is_some()),
            deadline,
        };
        let mut breakage = Breakage::default();
        let clusters = Vec::from_iter(target.clusters.iter().map(|cluster| cluster.id));
        let mut comparisons = preview.compare(clusters);
        while let Some(comparison) = comparisons.try_next().await? {
            breakage.newly_pinned.note(&comparison);
            let left_open = Unjudged::of(&comparison.after);
            if workload::outcome(&comparison.after) == Outcome::Deny {
                breakage.denied.push(Affected::of(&comparison));
                breakage.unjudged.timed_out += left_open.timed_out;
            }
            // Labels are never collected for a policy that is not scanned. Its quiet days speak for it.
            if target.is_scanned {
                breakage.unjudged.lacking_labels += left_open.lacking_labels;
            }
            let Some(expires) = expires else { continue };
            match denied_digests(&preview, &comparison).await {
                None => breakage.unresolved += 1,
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

    /// The service keeps no objects, so for a CEL policy it goes by what the last scan found.
    pub(super) async fn failing_objects(
        &self,
        target: &Target<'_>,
        expires: Option<Timestamp>,
    ) -> Result<Breakage> {
        let filter = Filter { policy: Some(target.policy.to_owned()), ..Filter::default() };
        let mut found = self.store.findings(&filter, "failing", None).await?;
        found.retain(|finding| target.has(&finding.cluster));
        let mut breakage = Breakage::default();
        for findings in found.chunk_by(|a, b| object_of(a) == object_of(b)) {
            let Some(first) = findings.first() else { continue };
            if let Some(expires) = expires {
                breakage.exceptions.push(exception(target.policy, object_of(first), None, expires));
            }
            breakage.denied.push(Affected {
                cluster: first.cluster.clone(),
                namespace: first.namespace.clone(),
                kind: first.kind.clone(),
                name: first.name.clone(),
                team: first.team.clone(),
                before: if first.mode == Mode::Enforce.as_str() { Outcome::Deny } else { Outcome::Warn },
                after: Outcome::Deny,
                findings: findings.iter().map(denial).collect(),
            });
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
        if self.unresolved > 0 {
            let workloads = count(self.unresolved, "workload");
            blockers.push(format!("{workloads} can get no exception, since a tag cannot be resolved; try again when its registry answers"));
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
        if judged.verdict.outcome() != Outcome::Deny {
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

/// Returns the cluster, namespace, kind and name of the object that has the finding.
fn object_of(finding: &OpenFinding) -> [&str; 4] {
    [&finding.cluster, &finding.namespace, &finding.kind, &finding.name]
}

fn denial(finding: &OpenFinding) -> Finding {
    let reason = Reason::from_code(&finding.reason);
    Finding::about_object(Some(&finding.policy), Outcome::Deny, reason, finding.message.clone())
}
