//! One workload of the inventory, and how to ask about it.

use std::collections::BTreeMap;

use countersign_decision::{Place, WorkloadName};
use countersign_policy::PolicySet;
use countersign_proto::v1::{Container, InventoryItem};
use countersign_store::{Cluster, StoredWorkload, WorkloadKey};
use countersign_workload::{ImageRef, WorkloadKind};
use futures::future::join_all;
use prost::Message as _;
use serde_json::Value;
use tokio::time::timeout_at;

use super::objects::Part;
use super::{Judge, Judged, Parts, WorkloadJudge};
use crate::engine::Given;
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
        // Containers that have the same image share its verdict.
        let mut alike = BTreeMap::new();
        for container in containers {
            let image = (&container.image, &container.image_id);
            let (_, names) = alike.entry(image).or_insert_with(|| (container, Vec::new()));
            names.push(container.name.as_str());
        }
        let place = Place {
            cluster: &self.cluster.name,
            cluster_labels: &self.cluster.labels,
            namespace: &self.namespace,
            namespace_labels: Some(&self.reported.namespace_labels),
            workload: &self.name,
        };
        let workload_judge = judge.for_workload(place, self.parts());
        let judging =
            alike.values().map(|(container, names)| self.judge_container(&workload_judge, container, names));
        join_all(judging).await.into_iter().flatten().collect()
    }

    /// A login leaves the cluster only for an image whose registry has refused the service.
    async fn judge_container(
        &self,
        workload_judge: &WorkloadJudge<'_>,
        container: &Container,
        names: &[&str],
    ) -> Vec<Judged> {
        let judged = workload_judge.container(container, names, &Given::default()).await;
        if !self.reported.lends_logins || !judged.iter().any(|judged| judged.verdict.wants_login()) {
            return judged;
        }
        let Ok(image) = container.image.parse::<ImageRef>() else { return judged };
        let WorkloadName { kind, name } = self.name.clone();
        let workload = WorkloadKey { namespace: self.namespace.clone(), kind, name };
        let borrowing = workload_judge.judge.engine.loans.borrow(self.cluster.id, workload, &image);
        let logins = timeout_at(workload_judge.judge.deadline, borrowing).await.unwrap_or_default();
        if logins.is_empty() {
            return judged;
        }
        workload_judge.container(container, names, &Given { logins, ..Given::default() }).await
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
