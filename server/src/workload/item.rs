//! One workload of the inventory, and how to ask about it.

use std::collections::{BTreeMap, BTreeSet};

use countersign_decision::{Place, WorkloadName};
use countersign_policy::{Fingerprint, PolicySet, Question, Selection};
use countersign_proto::v1::{Container, InventoryItem};
use countersign_store::{Cluster, StoredWorkload, WorkloadKey};
use countersign_workload::{ImageRef, WorkloadKind};
use futures::future::join_all;
use prost::Message as _;
use serde_json::Value;
use tokio::time::timeout_at;

use super::objects::{Part, admission_objects};
use super::{Judge, Judged, Parts, Undecided, WorkloadJudge};
use crate::engine::Given;
use crate::fleet::Snapshot;

#[derive(Clone)]
pub struct Item<'a> {
    pub id: i64,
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
            id: stored.id,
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
        let alike: BTreeMap<_, _> =
            containers.iter().map(|container| ((&container.image, &container.image_id), container)).collect();
        let workload_judge = judge.for_workload(self.place(), self.parts());
        let judging = alike.values().map(|container| self.judge_container(&workload_judge, container));
        join_all(judging).await.into_iter().flatten().collect()
    }

    /// Returns a hash for each container, of all that its verdict depends on beside the registry. There are
    /// none for a workload that admission leaves alone.
    pub fn contexts(
        &self,
        policies: &PolicySet,
        selection: Selection<'_>,
        containers: &[Container],
    ) -> Vec<Fingerprint> {
        if containers.is_empty() || !self.is_judged(policies) {
            return Vec::new();
        }
        let objects = admission_objects(self.parts(), policies, &self.cluster.labels);
        let context = |container: &Container| {
            let mut images = vec![container.image.as_str()];
            // It may turn out to run another digest of its tag.
            images.extend(container.image.split('@').next().filter(|_| !container.image_id.is_empty()));
            let mut contexts = BTreeSet::new();
            for object in &objects {
                for image in &images {
                    let question = Question {
                        selection,
                        ..Question::new(policies, self.place(), &object.subject, image)
                    };
                    contexts.insert(question.context().to_string());
                    let undecided = object.undecided_policies(&question).into_iter();
                    contexts.extend(undecided.map(|Undecided { policy, mode }| format!("{policy} {mode:?}")));
                }
            }
            Fingerprint::of(&(contexts, &container.image, &container.image_id, &container.admitted_digest))
        };
        containers.iter().map(context).collect()
    }

    /// What a workload's own login shows holds for that workload alone, so it gets a context of its own.
    pub fn with_own_login(&self, context: Fingerprint) -> Fingerprint {
        Fingerprint::of(&(context, self.scope()))
    }

    fn place(&self) -> Place<'_> {
        Place {
            cluster: &self.cluster.name,
            cluster_labels: &self.cluster.labels,
            namespace: &self.namespace,
            namespace_labels: Some(&self.reported.namespace_labels),
            workload: &self.name,
        }
    }

    /// A login leaves the cluster only for an image whose registry has refused the service.
    async fn judge_container(
        &self,
        workload_judge: &WorkloadJudge<'_>,
        container: &Container,
    ) -> Vec<Judged> {
        let judged = workload_judge.container(container, &Given::default()).await;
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
        workload_judge.container(container, &Given { logins, ..Given::default() }).await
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
