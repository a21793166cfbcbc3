//! What keeps the clusters of a wave from beginning, by the one readiness.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use countersign_decision::Outcome;
use countersign_policy::{Document, Wave};
use countersign_store::{Cluster, RememberedJob};
use tokio::time::Instant;

use super::Plan;
use super::plan::names_of;
use crate::app::preview::Affected;
use crate::app::rollouts::{Target, end_after};
use crate::app::{App, Error, Result};

const LISTING_TIME: Duration = Duration::from_secs(10);
/// What is not verified by then is tried again at the next step.
const TRIAL_TIME: Duration = Duration::from_secs(20);

#[derive(Default)]
pub(super) struct Holdups {
    /// These are by cluster, and need someone to act.
    pub lasting: BTreeMap<String, Vec<String>>,
    /// These are by cluster, and pass by themselves.
    pub passing: BTreeMap<String, Vec<String>>,
    pub workloads: Vec<Affected>,
}

impl Holdups {
    /// Returns those of the clusters that nothing holds up.
    pub fn spare<'a>(&self, clusters: &[&'a Cluster]) -> Vec<&'a Cluster> {
        let mut held = BTreeSet::from_iter(self.lasting.keys().chain(self.passing.keys()));
        held.extend(self.workloads.iter().map(|workload| &workload.cluster));
        clusters.iter().copied().filter(|cluster| !held.contains(&cluster.name)).collect()
    }
}

impl App {
    /// Goes by the last scan, which costs no request to a registry.
    pub(super) async fn survey(&self, plan: &Plan<'_>, wave: &Wave) -> Result<Holdups> {
        let mut holdups = Holdups::default();
        let left = plan.clusters_left(wave);
        for cluster in &left {
            if let Some(id) = plan.demotion_of(wave, cluster) {
                let why = format!(
                    "{id} keeps the policy at warn; end it with `countersign delete demotion {}`",
                    id.name
                );
                holdups.lasting.insert(cluster.name.clone(), vec![why]);
            }
        }
        let targets = plan.targets(wave, &left);
        let names = BTreeSet::from_iter(targets.iter().flat_map(|target| names_of(&target.clusters)));
        if names.is_empty() {
            return Ok(holdups);
        }
        // Doubts come first, as for `promote`.
        for cluster in self.store.unplanned_clusters().await?.into_iter().filter(|name| names.contains(name))
        {
            holdups.passing.insert(
                cluster.clone(),
                vec![format!("the cluster {cluster} is being scanned after a change")],
            );
        }
        for doubts in
            self.store.doubts(Some(plan.policy)).await?.into_iter().filter(|row| names.contains(&row.cluster))
        {
            if !doubts.lasting.is_empty() {
                holdups.lasting.insert(doubts.cluster, doubts.lasting);
            } else if !doubts.pending.is_empty() {
                holdups.passing.insert(doubts.cluster, doubts.pending);
            }
        }
        if wave.grandfather.is_none() {
            holdups.workloads = self.failing_in(plan, wave).await?;
        }
        Ok(holdups)
    }

    /// Lists the workloads and recurring Jobs that the wave would keep from restarting, as of the last scan.
    pub(super) async fn failing_in(&self, plan: &Plan<'_>, wave: &Wave) -> Result<Vec<Affected>> {
        let mut failing = Vec::new();
        for target in plan.targets(wave, &plan.clusters_left(wave)) {
            failing.extend(self.stored_results(&target).await?.failing_objects(None).denied);
            let jobs = self.store.remembered_jobs(&target.cluster_ids()).await?;
            failing.extend(jobs.into_iter().filter_map(|job| blocking_job(&target, job)));
        }
        Ok(Affected::merged(failing))
    }

    /// Judges these clusters anew, as `promote` would, and adds what it finds to `holdups`. Returns the
    /// Exceptions with which to grandfather them.
    pub(super) async fn try_clusters<'a>(
        &self,
        plan: &Plan<'a>,
        wave: &Wave,
        clusters: &[&'a Cluster],
        holdups: &mut Holdups,
    ) -> Result<Vec<Document>> {
        let expires = wave.grandfather.map(end_after).transpose()?;
        let mut progress = plan.progress.clone();
        progress.of_mut(wave).done = Some(plan.now);
        let after = plan.snapshot.policies_with(&super::progress_document(&progress, plan.policy)?);
        let after = after.map_err(Error::UnfitDocuments)?;

        let due = Instant::now() + TRIAL_TIME;
        let mut exceptions = Vec::new();
        for target in plan.targets(wave, clusters) {
            if target.is_cel {
                self.renew_findings(&target, Instant::now() + LISTING_TIME).await?;
            }
            let stored = self.stored_results(&target).await?;
            let breakage = self.breakage(&target, &stored, &after, expires, due).await?;
            for cluster in
                BTreeSet::from_iter(breakage.past_exceptions.iter().map(|workload| &workload.cluster))
            {
                let why = format!(
                    "in the cluster {cluster}, a workload can be neither judged nor excepted; see `countersign promote --dry-run`"
                );
                holdups.lasting.insert(cluster.clone(), vec![why]);
            }
            holdups.workloads.extend(breakage.past_exceptions);
            if expires.is_none() {
                holdups.workloads.extend(breakage.denied.into_iter().chain(breakage.denied_jobs));
            }
            for exception in &breakage.exceptions {
                exceptions.push(Document::from_body(exception).map_err(Error::UnfitDocuments)?);
            }
        }
        holdups.workloads = Affected::merged(std::mem::take(&mut holdups.workloads));
        Ok(exceptions)
    }
}

fn blocking_job(target: &Target<'_>, RememberedJob { job, standing, .. }: RememberedJob) -> Option<Affected> {
    let is_inside =
        job.namespace_labels.as_ref().is_none_or(|labels| target.region.namespaces.matches(labels));
    if !(is_inside && standing.is_recurring && standing.blocks.iter().any(|policy| policy == target.policy)) {
        return None;
    }
    Some(Affected {
        cluster: target.snapshot.clusters.get(&job.cluster_id)?.name.clone(),
        namespace: job.namespace,
        kind: job.kind,
        name: job.name,
        team: job.team,
        before: Outcome::Warn,
        after: Outcome::Deny,
        findings: Vec::new(),
    })
}
