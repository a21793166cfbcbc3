//! Keeps an inventory item to what policies may see. The shim does it before it sends one, and the
//! service before it stores one.

use countersign_decision::{Covered, Readers};
use countersign_workload::{Labels, WorkloadKind};

use countersign_proto::v1::InventoryItem;

pub fn keep_only_what_is_read(item: &mut InventoryItem, readers: &Readers) {
    let Some(id) = &item.id else { return };
    let group = item.api_version.split_once('/').map_or("", |(group, _)| group);
    let owner = WorkloadKind::find(group, &id.kind);
    // The Pod's excerpt also stands for what the owner makes on the way to it.
    let pod_kinds: Vec<_> =
        owner.and_then(WorkloadKind::intermediate).into_iter().chain([WorkloadKind::POD]).collect();
    let containers = item.on_restart.iter().chain(&item.running);
    let images: Vec<&str> = containers.map(|container| container.image.as_str()).collect();
    for (excerpt, kinds) in [(&mut item.object, owner.as_slice()), (&mut item.pod, &pod_kinds)] {
        readers.narrow_json(
            excerpt,
            Covered {
                namespace: &id.namespace,
                namespace_labels: Some(&item.namespace_labels),
                kinds,
                labels: &Labels::new(),
                images: &images,
            },
        );
    }
}
