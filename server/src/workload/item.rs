//! One workload of the inventory, and how to ask about it.

use countersign_decision::{Place, WorkloadName};
use countersign_policy::PolicySet;
use countersign_proto::v1::{Container, InventoryItem};
use countersign_store::{Cluster, StoredWorkload};
use countersign_workload::WorkloadKind;
use prost::Message as _;
use serde_json::Value;

use super::objects::Part;
use super::{Images, Judge, Judged, Parts};
use crate::fleet::Snapshot;

pub struct Item<'a> {
    pub cluster: &'a Cluster,
    pub namespace: String,
    pub name: WorkloadName,
    pub reported: InventoryItem,
    /// These are the policies in force, which settle what the shim collects.
    in_force: &'a PolicySet,
}

impl<'a> Item<'a> {
    pub fn read(snapshot: &'a Snapshot, stored: &StoredWorkload) -> Option<Self> {
        let mut reported = InventoryItem::decode(stored.body.as_slice()).ok()?;
        let id = reported.id.take()?;
        let name = WorkloadName { kind: id.kind, name: id.name };
        Some(Self {
            cluster: snapshot.clusters.get(&stored.cluster_id)?,
            namespace: id.namespace,
            name,
            reported,
            in_force: &snapshot.policies,
        })
    }

    /// Returns the workload's cluster, namespace, kind and name.
    pub fn scope(&self) -> [&str; 4] {
        [&self.cluster.name, &self.namespace, &self.name.kind, &self.name.name]
    }

    pub fn is_judged(&self, policies: &PolicySet) -> bool {
        let namespaces = &policies.settings(&self.cluster.labels).namespaces;
        !self.reported.exempt && namespaces.covers(&self.namespace, Some(&self.reported.namespace_labels))
    }

    /// Returns the containers that run or, where there is no Pod, those that would.
    pub fn judged_now(&self) -> &[Container] {
        if self.reported.running.is_empty() { &self.reported.on_restart } else { &self.reported.running }
    }

    /// Judges the images of these containers. A workload that admission leaves alone has no results.
    pub async fn judge(&self, judge: Judge<'_>, containers: &[Container]) -> Vec<Judged> {
        if !self.is_judged(judge.policies) {
            return Vec::new();
        }
        let mut images = Images::new();
        for container in containers {
            images.entry(&container.image).or_default().push(&container.name);
        }
        let place = Place {
            cluster: &self.cluster.name,
            cluster_labels: &self.cluster.labels,
            namespace: &self.namespace,
            namespace_labels: Some(&self.reported.namespace_labels),
            workload: &self.name,
        };
        judge.workload(place, self.parts(), &images).await
    }

    pub fn parts(&self) -> Parts {
        let group = self.reported.api_version.split_once('/').map_or("", |(group, _)| group);
        Parts {
            kind: WorkloadKind::find(group, &self.name.kind),
            owner: self.part(&self.reported.object),
            pod: self.part(&self.reported.pod),
        }
    }

    /// An excerpt with no labels shows that the object has none only if the shim was asked for them.
    fn part(&self, excerpt: &[u8]) -> Part {
        let object: Value = serde_json::from_slice(excerpt).unwrap_or_default();
        let has_labels = object.pointer("/metadata/labels").is_some();
        let are_labels_known = has_labels || (!object.is_null() && self.are_labels_collected());
        Part { object, are_labels_known }
    }

    /// A shim collects what the scanned policies of its cluster read.
    fn are_labels_collected(&self) -> bool {
        self.in_force.policies().any(|policy| {
            let reads = policy.reads();
            policy.background
                && (reads.labels || reads.metadata)
                && self.in_force.rollout(&policy.name).reaches(&self.cluster.labels)
        })
    }
}
