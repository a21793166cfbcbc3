//! Halts a rollout that has broken something, or that a cluster does not follow. That stops further waves,
//! and never turns enforcement off, or a tenant could do so by provoking a denial.

use std::collections::{BTreeMap, BTreeSet};

use countersign_decision::{Place, WorkloadName};
use countersign_store::{Cluster, Enforcement, WaveDenial};
use countersign_workload::text::{brief, count, one_line};
use countersign_workload::{ImageRef, Labels, Spellings, family_name};
use jiff::Timestamp;

use super::Plan;
use super::step::Advance;
use crate::app::{App, Result};

const BATCH_LENGTH: u32 = 1000;
const MOST_CAUSES: usize = 200;

/// Each is a key, with the sentence that tells of it.
type Causes = BTreeMap<String, String>;

impl App {
    /// Returns whether it has halted the plan now, or has more denials to look at before it may go on.
    pub(super) async fn halt_if_needed(&self, plan: &Plan<'_>, enforcement: &[Enforcement]) -> Result<bool> {
        let denials = self.store.wave_denials(plan.policy, BATCH_LENGTH).await?;
        let mut causes = Causes::new();
        if plan.is_watched() {
            causes = self.denials_of_what_ran(plan, &denials).await?;
            causes.extend(enforcement.iter().filter_map(|cluster| lapse(plan, cluster)));
        }
        let progress = &plan.progress;
        causes.retain(|key, _| !progress.accepted.contains(key) && !progress.halted_for.contains_key(key));
        // Causes that come during a halt are added, so that whoever resumes has seen them.
        let halts = !causes.is_empty() && progress.halted_for.len() < MOST_CAUSES;
        if halts {
            self.advance(plan, halt(plan, causes)).await?;
        }
        if !denials.is_empty() {
            self.store.remove_wave_denials(&Vec::from_iter(denials.iter().map(|denial| denial.id))).await?;
        }
        Ok(halts || denials.len() == BATCH_LENGTH as usize)
    }

    async fn denials_of_what_ran(&self, plan: &Plan<'_>, denials: &[WaveDenial]) -> Result<Causes> {
        let mut causes = Causes::new();
        if denials.is_empty() {
            return Ok(causes);
        }
        let names = BTreeSet::from_iter(denials.iter().map(|denial| denial.namespace.clone()));
        let namespaces = self.namespaces_named(plan.snapshot, &Vec::from_iter(names)).await?;
        let mut seen = BTreeSet::new();
        for denial @ WaveDenial { namespace, kind, name, image, .. } in denials {
            let Some(cluster) = plan.snapshot.clusters.get(&denial.cluster_id) else { continue };
            let family = family_name(kind, name);
            let key = format!("{}/{namespace}/{kind}/{family} {image}", cluster.name);
            let found =
                namespaces.iter().find(|found| found.cluster.id == cluster.id && found.name == *namespace);
            let Some(began) = beginning(plan, cluster, found.map(|found| &found.labels)) else { continue };
            let image = image.parse::<ImageRef>().ok();
            if !seen.insert(key.clone()) || was_excepted(plan, cluster, denial, image.as_ref()) {
                continue;
            }
            let workload = format!("{}/{namespace}/{kind}/{name}", cluster.name);
            let sentence = match image.as_ref().map(ImageRef::digest) {
                Some(Some(digest))
                    if self.store.ran_unexcepted(denial, &family, &digest.to_string(), began).await? =>
                {
                    format!(
                        "{workload} was denied with {}, which it ran when its wave began",
                        brief(&denial.image)
                    )
                }
                None if denial.image.is_empty()
                    && self.store.has_failed_since(denial, plan.policy, began).await? =>
                {
                    format!("{workload} was denied, and was failing already when its wave began")
                }
                _ => continue,
            };
            causes.insert(key, one_line(&sentence));
        }
        Ok(causes)
    }
}

pub(super) fn key_of_cluster(name: &str) -> String {
    format!("cluster {name}")
}

/// When the first wave began there. None if none has.
fn beginning(plan: &Plan<'_>, cluster: &Cluster, namespace: Option<&Labels>) -> Option<Timestamp> {
    let waves = plan
        .waves()
        .iter()
        .filter(|wave| namespace.is_none_or(|labels| wave.region.namespaces.matches(labels)));
    waves.filter_map(|wave| plan.beginning(wave, cluster)).min()
}

/// The end of an exception is a deadline that the team was told of, so one that has expired counts too.
fn was_excepted(plan: &Plan<'_>, cluster: &Cluster, denial: &WaveDenial, image: Option<&ImageRef>) -> bool {
    let workload = &WorkloadName { kind: denial.kind.clone(), name: denial.name.clone() };
    let place = Place {
        cluster: &cluster.name,
        cluster_labels: &cluster.labels,
        namespace: &denial.namespace,
        namespace_labels: None,
        workload,
    };
    let exceptions = plan.snapshot.policies.exceptions(plan.policy);
    place.exception(exceptions, image.map(Spellings::from).as_ref(), plan.progress.started).is_some()
}

/// A cluster that was told to enforce, and does not.
fn lapse(plan: &Plan<'_>, enforcement: &Enforcement) -> Option<(String, String)> {
    let name = &enforcement.cluster;
    let why = match enforcement {
        Enforcement { is_refused: true, .. } => "has refused the policy; see `countersign get vap`",
        Enforcement { is_unreached: true, .. } => "cannot call its shim; see `countersign doctor`",
        _ => return None,
    };
    let cluster = plan.snapshot.cluster_named(name).filter(|cluster| plan.enforces_in(cluster))?;
    beginning(plan, cluster, None)?;
    Some((key_of_cluster(name), format!("the cluster {name} does not enforce, since its API server {why}")))
}

fn halt(plan: &Plan<'_>, causes: Causes) -> Advance {
    let mut message = causes.values().next().cloned().unwrap_or_default();
    if causes.len() > 1 {
        message = format!("{message}, and {}", count(causes.len() - 1, "other cause"));
    }
    let policy = plan.policy;
    let news = format!(
        "It has halted: {message}. `countersign rollout resume {policy}` goes on, and `countersign demote {policy}` goes back."
    );
    let mut advance = Advance { message, notices: vec![plan.news(&news)], ..Advance::of(plan, "halt") };
    advance.progress.halted_for.extend(causes.into_iter().take(MOST_CAUSES));
    advance
}
