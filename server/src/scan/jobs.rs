//! Judges the Pods and Jobs that recur, so that readiness knows whether their next run would be denied.

use std::time::Duration;

use countersign_decision::time_until;
use countersign_policy::{Fingerprint, Selection};
use countersign_store::{JobStanding, RememberedJob, Result, in_time};
use futures::{StreamExt as _, TryStreamExt as _, stream};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::{BATCH_TIME, Health, IDLE_TIME, PARALLEL, Scanner};
use crate::engine::Purpose;
use crate::fleet::Snapshot;
use crate::workload::{Item, Judge, Judged, can_judge_past_jobs};

const BATCH_SIZE: u32 = 64;
const LEASE_TIME: Duration = Duration::from_secs(90);
/// One that would be denied is judged again this soon, since its image may have been signed.
const RETRY_TIME: Duration = Duration::from_secs(300);

impl Scanner {
    pub(super) async fn keep_judging_jobs(&self) {
        let mut health = Health::default();
        loop {
            if health.note("judge recurring Pods and Jobs", self.judge_jobs().await).unwrap_or(0) == 0 {
                sleep(IDLE_TIME).await;
            }
        }
    }

    /// Returns how many it took.
    async fn judge_jobs(&self) -> Result<usize> {
        let snapshot = self.fleet.now();
        let jobs = in_time(self.store.claim_recurring_jobs(&snapshot.stamp, BATCH_SIZE, LEASE_TIME)).await?;
        let deadline = Instant::now() + BATCH_TIME;
        let work: Vec<_> = jobs.iter().map(|job| self.judge_job(&snapshot, job, deadline)).collect();
        stream::iter(work).buffer_unordered(PARALLEL).try_collect::<()>().await?;
        Ok(jobs.len())
    }

    /// Where time has run out before its turn, its lease runs out too.
    async fn judge_job(&self, snapshot: &Snapshot, job: &RememberedJob, deadline: Instant) -> Result<()> {
        let Some(item) = Item::of_past_job(snapshot, job).filter(|_| Instant::now() < deadline) else {
            return Ok(());
        };
        let contexts = item.contexts(&snapshot.policies, Selection::Background, &item.reported.on_restart);
        let basis = Some(Fingerprint::join(contexts).to_string());
        if basis == job.standing.basis {
            return in_time(self.store.save_job_standing(&snapshot.stamp, &job.standing, None)).await;
        }
        let blocks = self.policies_that_would_deny(snapshot, &item, deadline).await;
        let next = if blocks.is_empty() { self.interval } else { self.interval.min(RETRY_TIME) };
        // An exception that ends makes no revision.
        let until_expiry = snapshot.policies.next_expiry(Timestamp::now()).map(time_until);
        let next = until_expiry.map_or(next, |time| time.min(next));
        let standing = JobStanding { blocks, basis, ..job.standing };
        in_time(self.store.save_job_standing(&snapshot.stamp, &standing, Some(next))).await
    }

    async fn policies_that_would_deny(
        &self,
        snapshot: &Snapshot,
        item: &Item<'_>,
        deadline: Instant,
    ) -> Vec<String> {
        let mut denying = Vec::new();
        let policies = snapshot.policies.policies();
        for policy in policies.filter(|policy| policy.background && can_judge_past_jobs(policy)) {
            let judge = Judge {
                engine: &self.engine,
                policies: &snapshot.policies,
                selection: Selection::Enforced(&policy.name),
                purpose: Purpose::Scan { rate: self.rate, renewal: None, failure_age: Duration::ZERO },
                deadline,
            };
            if item.may_be_covered_by(policy)
                && item
                    .judge(judge, &item.reported.on_restart)
                    .await
                    .iter()
                    .any(Judged::is_denied_under_policy)
            {
                denying.push(policy.name.clone());
            }
        }
        denying
    }
}
