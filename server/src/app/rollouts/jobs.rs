//! What enforcing a policy would mean for the Pods and Jobs that come and go.

use std::collections::BTreeSet;
use std::time::Duration;

use countersign_policy::PolicySet;
use countersign_workload::ImageRef;
use countersign_workload::text::count;
use jiff::Timestamp;
use tokio::time::Instant;

use super::Target;
use super::breakage::{Breakage, is_newly_denied_for_revocation};
use super::grandfather::exception_for_namespace;
use crate::app::past_jobs::{JobTrial, JudgedJob};
use crate::app::{App, Result};
use crate::workload::{Unjudged, can_judge_past_jobs};

/// One-offs are only listed, so they get no more time than this.
const ONE_OFF_TIME: Duration = Duration::from_secs(5);

impl App {
    /// With `expires`, also makes an exception for each recurring one that would be denied.
    pub(super) async fn add_past_jobs(
        &self,
        breakage: &mut Breakage,
        target: &Target<'_>,
        after: &PolicySet,
        expires: Option<Timestamp>,
        deadline: Instant,
    ) -> Result<()> {
        let Some(policy) = target.snapshot.policies.policy(target.policy) else { return Ok(()) };
        let jobs = self.store.remembered_jobs(&target.cluster_ids()).await?;
        let recurring = || jobs.iter().filter(|job| job.standing.is_recurring);
        let trial = JobTrial {
            app: self,
            snapshot: target.snapshot,
            policy,
            after,
            namespaces: &target.region.namespaces,
        };
        let unjudged = if can_judge_past_jobs(policy) { 0 } else { trial.covered(recurring()).len() };
        if unjudged > 0 {
            let jobs = count(unjudged, "recurring job");
            breakage.warnings.push(format!(
                "{jobs} could not be judged, since the policy reads labels or a spec, which are not remembered; see `countersign events`"
            ));
        }

        let one_offs = trial.failing_one_offs(&jobs, deadline.min(Instant::now() + ONE_OFF_TIME));
        let (judged, one_offs) = tokio::join!(trial.judge(recurring(), deadline), one_offs);
        breakage.one_offs = one_offs;
        for job in judged.iter().filter(|job| job.is_denied()) {
            breakage.denied_jobs.push(job.affected());
            let timed_out = Unjudged::of(&job.comparison.after).timed_out;
            breakage.unjudged.timed_out += timed_out;
            if timed_out > 0 {
                breakage.past_exceptions.push(job.affected());
            }
            if let Some(expires) = expires {
                grandfather(breakage, target.policy, job, after, expires);
            }
        }

        // Readiness is to say the same, as after a tag has moved.
        let is_outdated =
            |job: &&JudgedJob<'_>| job.is_denied() != job.remembered.standing.blocks.contains(&policy.name);
        let outdated: Vec<i64> =
            judged.iter().filter(is_outdated).map(|job| job.remembered.standing.id).collect();
        if policy.background && !outdated.is_empty() {
            self.store.mark_jobs_behind(Some(&outdated), None).await?;
        }
        Ok(())
    }
}

/// Its name changes, so the exception is for its digest in its namespace. With its tag gone, that is the one it ran.
fn grandfather(
    breakage: &mut Breakage,
    policy: &str,
    job: &JudgedJob<'_>,
    after: &PolicySet,
    expires: Timestamp,
) {
    let JudgedJob { remembered, comparison } = job;
    if is_newly_denied_for_revocation(comparison, after) {
        breakage.revoked += 1;
        breakage.past_exceptions.push(job.affected());
    }
    let mut images = comparison.after.iter().filter_map(|judged| judged.image().parse::<ImageRef>().ok());
    let resolved = images.find_map(|image| Some(image.digest()?.to_string()));
    let Some(digest) = resolved.or_else(|| remembered.job.digest.clone()) else {
        breakage.unresolved += 1;
        breakage.past_exceptions.push(job.affected());
        return;
    };
    let images = BTreeSet::from([format!("{}@{digest}", remembered.job.repository)]);
    let item = &comparison.item;
    breakage.exceptions.push(exception_for_namespace(
        policy,
        &item.cluster.name,
        &item.namespace,
        images,
        expires,
    ));
}
