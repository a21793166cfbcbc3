//! One workload of the inventory, and how to ask about it.

use std::collections::BTreeMap;

use countersign_decision::WorkloadName;
use countersign_policy::{Place, PolicySet, Question, Selection, Subject, Verdict, Workloads};
use countersign_proto::v1::{Container, InventoryItem, RunningImage};
use countersign_store::{Cluster, StoredWorkload};
use countersign_workload::{ImageRef, Workload, WorkloadKind};
use futures::future::join_all;
use prost::Message as _;
use tokio::time::Instant;

use crate::engine::{Engine, Purpose};
use crate::fleet::Snapshot;
use crate::wire;

pub struct Item<'a> {
    pub cluster: &'a Cluster,
    pub namespace: String,
    pub name: WorkloadName,
    pub reported: InventoryItem,
}

pub struct Judged {
    pub written: String,
    /// The names of the containers that have the image, with commas between.
    pub containers: String,
    pub verdict: Verdict,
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
        })
    }

    /// Its cluster, namespace, kind and name.
    pub fn scope(&self) -> [&str; 4] {
        [&self.cluster.name, &self.namespace, &self.name.kind, &self.name.name]
    }

    pub fn is_judged(&self, policies: &PolicySet) -> bool {
        let namespaces = &policies.settings(&self.cluster.labels).namespaces;
        !self.reported.exempt && namespaces.covers(&self.namespace, Some(&self.reported.namespace_labels))
    }

    /// What runs, or with no Pods what would.
    pub fn judged_now(&self) -> &[Container] {
        if self.reported.running.is_empty() { &self.reported.on_restart } else { &self.reported.running }
    }

    /// For the shim to remember. With no Pods nothing runs, but a CronJob or a workload at zero must be able to start.
    pub fn running(&self, judged: &[Judged]) -> Vec<RunningImage> {
        let running = |judged: &Judged| {
            let image = judged.image().parse::<ImageRef>().ok().filter(|image| image.digest().is_some())?;
            let restarts = self
                .reported
                .on_restart
                .iter()
                .filter(|container| judged.containers.split(',').any(|name| name == container.name));
            // The template may have moved on to another tag.
            let is_it = |written: &String| {
                written.parse::<ImageRef>().is_ok_and(|written| {
                    (written.repository(), written.tag()) == (image.repository(), image.tag())
                })
            };
            let written = restarts.map(|container| container.image.clone()).filter(is_it).collect();
            Some(RunningImage {
                namespace: self.namespace.clone(),
                image: image.to_string(),
                written,
                verdict: Some(wire::verdict(&judged.written, &judged.verdict)),
            })
        };
        judged.iter().filter_map(running).collect()
    }

    /// Each image as admission would see it: in a Pod and, if that can differ, in the workload itself.
    pub async fn judge(
        &self,
        engine: &Engine,
        policies: &PolicySet,
        selection: Selection<'_>,
        containers: &[Container],
        purpose: Purpose,
        deadline: Instant,
    ) -> Vec<Judged> {
        let (settings, reported) = (policies.settings(&self.cluster.labels), &self.reported);
        let is_judged = self.is_judged(policies);
        let subject = |kind, json: &[u8]| Subject {
            object: Workload::new(kind, serde_json::from_slice(json).unwrap_or_default()),
            admitted_as: None,
        };
        let group = reported.api_version.split_once('/').map_or("", |(group, _)| group);
        let owner = WorkloadKind::find(group, &self.name.kind).filter(|kind| {
            *kind != WorkloadKind::POD && settings.workloads != Workloads::Skip && policies.tell_kinds_apart()
        });
        let subjects = [subject(WorkloadKind::POD, &reported.pod)]
            .into_iter()
            .chain(owner.map(|kind| subject(kind, &reported.object)));
        // What it makes on the way to a Pod has the Pod's labels, and is otherwise not known.
        let between = owner.and_then(WorkloadKind::intermediate).filter(|kind| {
            policies.policies().any(|policy| policy.resources.iter().any(|entry| entry.is_for(*kind)))
        });
        let subjects: Vec<Subject> =
            subjects.chain(between.map(|kind| subject(kind, &reported.pod))).filter(|_| is_judged).collect();

        let mut by_image = BTreeMap::<&str, Vec<&str>>::new();
        for container in containers {
            by_image.entry(&container.image).or_default().push(&container.name);
        }
        let place = Place {
            cluster: &self.cluster.name,
            cluster_labels: &self.cluster.labels,
            namespace: &self.namespace,
            namespace_labels: Some(&reported.namespace_labels),
            workload: &self.name,
        };
        let mut asked = Vec::new();
        for (subject, (image, names)) in
            subjects.iter().flat_map(|subject| by_image.iter().map(move |image| (subject, image)))
        {
            let question = Question { selection, ..Question::new(policies, place, subject, image) };
            asked.push(async move {
                let verdict = engine.judge(&question, purpose, Vec::new(), deadline).await;
                Judged { written: (*image).to_owned(), containers: names.join(","), verdict }
            });
        }
        join_all(asked).await
    }
}

impl Judged {
    /// With its digest, if the tag was resolved.
    pub fn image(&self) -> String {
        self.verdict.pinned.as_ref().map_or_else(|| self.written.clone(), ToString::to_string)
    }
}
