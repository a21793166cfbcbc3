//! What a change would do to the workloads that run, and whether it is safe to make.

use std::collections::BTreeMap;

use countersign_decision::Outcome;
use countersign_policy::Tightening;
use countersign_store::Cluster;
use countersign_workload::text::count;
use tokio::time::Instant;

use super::{Affected, Proposal, list_of};
use crate::app::{App, Result};
use crate::fleet::Snapshot;
use crate::workload::Unjudged;

#[derive(Default)]
pub struct Impact {
    pub affected: Vec<Affected>,
    /// These workloads may be affected too.
    pub unjudged: Unjudged,
    /// Each says why the change is not known to be safe.
    pub blockers: Vec<String>,
    pub warnings: Vec<String>,
}

/// One run over a proposal.
#[derive(Clone, Copy)]
pub(in crate::app) struct Trial<'a> {
    pub proposal: &'a Proposal,
    /// This is the fleet before the change.
    pub snapshot: &'a Snapshot,
    /// Whether shims are asked to list their objects. Otherwise their last scans count.
    pub asks_shims: bool,
    /// Whether to list every verdict that changes, and not only the new denials.
    pub lists_all: bool,
    pub deadline: Instant,
}

pub(super) type Tightenings<'a> = [(&'a Cluster, Tightening)];

impl App {
    pub(in crate::app) async fn try_out(&self, trial: &Trial<'_>) -> Result<Impact> {
        let tightenings = trial.proposal.tightenings();
        let (mut impact, of_objects) = tokio::try_join!(
            self.impact_on_images(trial, &tightenings),
            self.impact_on_objects(trial, &tightenings)
        )?;
        impact.affected = Affected::merged(impact.affected.into_iter().chain(of_objects.affected));
        impact.affected.retain(|affected| trial.lists_all || affected.after == Outcome::Deny);
        impact.unjudged += of_objects.unjudged;
        impact.blockers.extend(of_objects.blockers);
        impact.warnings.extend(of_objects.warnings);

        let tightened = || tightenings.iter().filter(|(_, tightening)| !tightening.is_nothing());
        let is_tightened = |name: &String| tightened().any(|(cluster, _)| cluster.name == *name);
        let denied = impact
            .affected
            .iter()
            .filter(|affected| affected.after == Outcome::Deny && is_tightened(&affected.cluster));
        let denied = denied.count();
        if denied > 0 {
            impact.blockers.insert(0, format!("{} would be denied on restart", count(denied, "workload")));
        }

        let reporting = self.store.clusters_with_inventory().await?;
        let mut untried = BTreeMap::<&str, Vec<&str>>::new();
        for (cluster, tightening) in tightened().filter(|(cluster, _)| reporting.contains(&cluster.id)) {
            for policy in &tightening.untried {
                untried.entry(policy).or_default().push(&cluster.name);
            }
        }
        impact.blockers.extend(untried.into_iter().map(|(policy, clusters)| {
            format!("what {policy} reads is not collected, so it cannot be tried on {}; see how it does in warn first", list_of(clusters))
        }));

        let stale = self.store.stale_clusters().await?;
        let stale = tightened().filter(|(cluster, _)| stale.contains(&cluster.id));
        let stale: Vec<&str> = stale.map(|(cluster, _)| cluster.name.as_str()).collect();
        if !stale.is_empty() {
            impact.warnings.push(format!("stale, and so judged as last reported: {}", list_of(stale)));
        }
        Ok(impact)
    }
}
