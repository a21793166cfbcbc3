//! The reasons why the list of what `promote` would break may not be whole.

use jiff::{SignedDuration, Timestamp};

use super::Target;
use crate::app::{App, Result};

/// A policy that is not scanned must have been quiet for this long.
const QUIET_TIME: SignedDuration = SignedDuration::from_hours(7 * 24);

impl App {
    pub(super) async fn doubts(&self, target: &Target<'_>) -> Result<Vec<String>> {
        let mut doubts = self.doubts_about_clusters(target).await?;
        doubts.extend(self.doubts_about_calls(target).await?);
        if target.is_cel && target.is_scanned {
            doubts.extend(self.doubts_about_objects(target).await?);
        }
        Ok(doubts)
    }

    async fn doubts_about_clusters(&self, target: &Target<'_>) -> Result<Vec<String>> {
        let mut doubts = Vec::new();
        for standing in self.store.standings(target.policy).await? {
            let name = &standing.cluster;
            if !target.has(name) {
                continue;
            }
            if standing.stale {
                doubts.push(format!("the cluster {name} is stale: its shim is not reporting its workloads"));
            } else if standing.unscanned > 0 {
                doubts
                    .push(format!("the cluster {name} is not scanned yet; see `countersign rescan --wait`"));
            }
            if !target.is_scanned
                && let Some(time) = standing.last_warned
                && time.duration_until(Timestamp::now()) < QUIET_TIME
            {
                doubts.push(format!(
                    "the policy is not scanned, and warned in {name} at {time:.0}; wait for 7 quiet days"
                ));
            }
        }
        Ok(doubts)
    }

    /// Where the shim is not called, enforcing would refuse every Pod, signed or not.
    async fn doubts_about_calls(&self, target: &Target<'_>) -> Result<Vec<String>> {
        let mut doubts = Vec::new();
        let mut cel_policies = target.snapshot.policies.cel_policies();
        if cel_policies.any(|bound| bound.policy.name == target.policy && bound.is_native) {
            return Ok(doubts);
        }
        for (cluster, contact) in self.store.contacts().await? {
            if target.has(&cluster.name) && contact.is_some_and(|contact| contact.call_failure.is_some()) {
                doubts.push(format!(
                    "the API server of {} cannot call its shim; see `countersign doctor`",
                    cluster.name
                ));
            }
        }
        Ok(doubts)
    }

    async fn doubts_about_objects(&self, target: &Target<'_>) -> Result<Vec<String>> {
        let mut doubts = Vec::new();
        for standing in self.store.object_standings().await? {
            let name = &standing.cluster;
            if !target.has(name) {
                continue;
            }
            if standing.revision != Some(target.snapshot.revision) {
                doubts.push(format!("in the cluster {name}, its objects are not scanned yet"));
            }
            for problem in standing.problems.get(target.policy).into_iter().flatten() {
                doubts.push(format!("in the cluster {name}, {problem}"));
            }
        }
        Ok(doubts)
    }
}
