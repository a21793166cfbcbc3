//! Makes a workload of a Pod or Job that is gone, as its next run would be.

use countersign_policy::ImagePolicy;
use countersign_proto::v1::{Container, InventoryItem, WorkloadId};
use countersign_store::{RememberedJob, StoredWorkload};
use countersign_workload::{ImageRef, Labels, WorkloadKind};
use prost::Message as _;

use super::Item;
use crate::fleet::Snapshot;

/// Only a past job's image and place are remembered, and not its labels or its spec.
pub fn can_judge_past_jobs(policy: &ImagePolicy) -> bool {
    !policy.reads().any()
}

impl<'a> Item<'a> {
    pub fn of_past_job(
        snapshot: &'a Snapshot,
        RememberedJob { job, standing, neighbour }: &RememberedJob,
    ) -> Option<Self> {
        let neighbour = neighbour.as_deref().and_then(|body| InventoryItem::decode(body).ok());
        let name_label = || Labels::from([("kubernetes.io/metadata.name".to_owned(), job.namespace.clone())]);
        let namespace_labels =
            neighbour.map(|item| item.namespace_labels).or_else(|| job.namespace_labels.clone());
        let built_in = WorkloadKind::all().find(|known| known.kind == job.kind);
        let reported = InventoryItem {
            id: Some(WorkloadId {
                namespace: job.namespace.clone(),
                kind: job.kind.clone(),
                // Its next name is not known, so no Exception for a name may cover it.
                name: if job.is_renamed { String::new() } else { job.name.clone() },
            }),
            api_version: built_in.map(WorkloadKind::api_version).unwrap_or_default(),
            team: job.team.clone(),
            namespace_labels: namespace_labels.unwrap_or_else(name_label),
            on_restart: vec![Container { image: job.reference.clone(), ..Container::default() }],
            ..InventoryItem::default()
        };
        Self::read(
            snapshot,
            &StoredWorkload { id: standing.id, cluster_id: job.cluster_id, body: reported.encode_to_vec() },
        )
    }

    /// Whether the policy's globs may cover an image of a new Pod's.
    pub fn may_be_covered_by(&self, policy: &ImagePolicy) -> bool {
        let mut images =
            self.reported.on_restart.iter().filter_map(|container| container.image.parse::<ImageRef>().ok());
        images.any(|image| policy.globs.may_cover(&image))
    }
}
