//! The policy, the clusters and the namespaces whose mode is to change.

use std::collections::BTreeSet;

use countersign_decision::Mode;
use countersign_policy::{Document, Region, Rollout, check_label, parse_selector};
use countersign_store::{Cluster, ClusterId};
use countersign_workload::{LabelSelector, Labels};

use crate::app::readiness::select_clusters;
use crate::app::view::Visible;
use crate::app::{Error, Result};
use crate::fleet::Snapshot;

/// Kubernetes gives every namespace this label, and lets nobody change it.
const NAMESPACE_NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// Which namespaces a command is for, as the user gave them.
pub enum Namespaces {
    All,
    Selector(String),
    Named(String),
    /// This goes by the namespace's label alone, since any tenant can write a workload's.
    OfTeam(String),
}

pub(super) struct Target<'a> {
    pub snapshot: &'a Snapshot,
    pub policy: &'a str,
    pub is_scanned: bool,
    pub is_cel: bool,
    pub clusters: Vec<&'a Cluster>,
    pub region: Region,
}

impl<'a> Target<'a> {
    pub fn find(
        snapshot: &'a Snapshot,
        policy: &'a str,
        clusters: &str,
        namespaces: &Namespaces,
    ) -> Result<Self> {
        let Some(is_scanned) = snapshot.policies.is_scanned(policy) else {
            return Err(Error::NoPolicy(policy.to_owned()));
        };
        let (selector, mut selected) = select_clusters(snapshot, &Visible::All, clusters)?;
        let selects_any = !selected.is_empty();
        let rollout = snapshot.policies.rollout(policy);
        selected.retain(|cluster| rollout.reaches(&cluster.labels));
        if selects_any && selected.is_empty() {
            return Err(Error::PolicyNotInClusters(policy.to_owned()));
        }
        let region = Region { clusters: selector, namespaces: namespaces.selector(snapshot, &selected)? };
        let is_cel = snapshot.policies.cel_policy(policy).is_some();
        Ok(Self { snapshot, policy, is_scanned, is_cel, region, clusters: selected })
    }

    /// Whether a cluster that the command is for now had other labels when it was judged.
    pub fn is_relabelled(&self, clusters: &[Cluster]) -> bool {
        let mut selected = clusters.iter().filter(|cluster| self.region.clusters.matches(&cluster.labels));
        selected.any(|cluster| {
            self.snapshot.clusters.get(&cluster.id).is_some_and(|known| known.labels != cluster.labels)
        })
    }

    pub fn cluster_ids(&self) -> Vec<ClusterId> {
        self.clusters.iter().map(|cluster| cluster.id).collect()
    }

    /// Returns the policy's Rollout with this mode in the region. Demotions are no part of it.
    pub fn rollout(&self, mode: Mode) -> Result<Document> {
        let documents = self.snapshot.documents();
        let written =
            documents.filter(|document| document.id().name == self.policy).find_map(Document::rollout);
        let rollout = written.map_or(Rollout::NONE, Clone::clone).with_mode(&self.region, mode);
        Document::from_body(&rollout.to_json(self.policy)).map_err(Error::UnfitDocuments)
    }

    /// Names the clusters in which the policy is off altogether.
    pub fn clusters_where_off(&self) -> Vec<&str> {
        let rollout = self.snapshot.policies.rollout(self.policy);
        let is_off =
            |cluster: &&&Cluster| !rollout.staging(Mode::Warn, &cluster.labels).enforced().has(Mode::Enforce);
        self.clusters.iter().filter(is_off).map(|cluster| cluster.name.as_str()).collect()
    }
}

impl Namespaces {
    fn selector(&self, snapshot: &Snapshot, clusters: &[&Cluster]) -> Result<LabelSelector> {
        let (key, value) = match self {
            Self::All => return Ok(LabelSelector::default()),
            Self::Selector(text) => {
                let invalid = |rule| Error::input(format!("--namespaces {text:?} is not valid: {rule}"));
                return parse_selector(text).map_err(invalid);
            }
            Self::Named(name) => (NAMESPACE_NAME_LABEL, name),
            Self::OfTeam(team) => (team_label(snapshot, clusters)?, team),
        };
        check_label(key, value).map_err(|rule| Error::invalid(value, rule))?;
        Ok(LabelSelector::equal(key, value))
    }
}

fn team_label<'a>(snapshot: &'a Snapshot, clusters: &[&Cluster]) -> Result<&'a str> {
    let label_in = |labels: &Labels| snapshot.policies.settings(labels).team_label.as_str();
    let labels: BTreeSet<&str> = clusters.iter().map(|cluster| label_in(&cluster.labels)).collect();
    if labels.len() > 1 {
        let labels = Vec::from_iter(labels).join(" and ");
        return Err(Error::input(format!(
            "these clusters name a team by different labels, {labels}; give --clusters for those that have the same"
        )));
    }
    Ok(labels.first().copied().unwrap_or_else(|| label_in(&Labels::new())))
}
