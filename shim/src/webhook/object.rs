//! The object under review, and which of its images the request puts in question.

use countersign_proto::v1::settings::Workloads;
use countersign_workload::{ImageRef, ImageSlot, Reads, Workload, WorkloadKind};

use super::annotation::KEY;
use super::context::Context;

pub(super) struct ReviewedObject {
    pub new: Workload,
    pub old: Option<Workload>,
    /// Whether the shim pins its images.
    pub is_pinned: bool,
    /// Whether the shim answers for its results annotation.
    pub is_annotated: bool,
}

impl ReviewedObject {
    /// None for what is not judged.
    pub fn new(
        Context { request, state, break_glass, .. }: &Context<'_>,
        [new, old]: [Option<serde_json::Value>; 2],
    ) -> Option<Self> {
        let kind = WorkloadKind::find(&request.kind.group, &request.kind.kind)?;
        let (new, old) = (Workload::new(kind, new?), old.map(|object| Workload::new(kind, object)));
        // Its node runs it whatever the answer is, and a change would only hide what it runs.
        if new.is_mirror_pod() && request.user_info.may_be_node() {
            return None;
        }
        let workloads = state.settings.workloads();
        if !new.is_pod() && workloads == Workloads::Skip && break_glass.is_none() {
            return None;
        }
        // A controller that finds its ReplicaSet or Job changed makes another, without end.
        let is_pinned = new.is_pod() || (workloads == Workloads::Pin && new.controller().is_none());
        // On `pods/ephemeralcontainers` the API server discards changes to annotations.
        Some(Self { is_annotated: is_pinned && request.sub_resource.is_empty(), is_pinned, new, old })
    }

    /// The results annotation, where the shim answers for it.
    pub fn results(&self) -> Option<&str> {
        self.new.annotation(KEY).filter(|_| self.is_annotated)
    }

    /// A Pod's images that are new or changed; all of a template's if any part of it changed.
    pub fn images_in_question(&self) -> Vec<ImageSlot> {
        let mut images = self.new.images();
        match &self.old {
            Some(old) if self.new.is_pod() => {
                let running = old.images();
                images.retain(|slot| {
                    !running.iter().any(|old| same_place(old, slot) && old.image == slot.image)
                });
            }
            Some(old) if old.template() == self.new.template() => images.clear(),
            _ => {}
        }
        images
    }

    /// The other images, where the update changes something that a policy reads. Only such policies
    /// judge them again.
    pub fn images_to_reconsider(&self, reads: Reads) -> Vec<ImageSlot> {
        if !self.old.as_ref().is_some_and(|old| reads.changed(old.object(), self.new.object())) {
            return Vec::new();
        }
        let in_question = self.images_in_question();
        self.new.images().into_iter().filter(|slot| !in_question.contains(slot)).collect()
    }

    /// Bare tags that the old object has pinned in the same place, each with that pin.
    pub fn old_pins(&self) -> Vec<(ImageSlot, String)> {
        let before = self.old.as_ref().map(Workload::images).unwrap_or_default();
        let pin_for = |slot: ImageSlot| {
            let old = before.iter().find(|old| same_place(old, &slot))?;
            let is_pin = old.image.parse::<ImageRef>().ok()?.is_pin_of(&slot.image.parse().ok()?);
            is_pin.then(|| (slot, old.image.clone()))
        };
        self.new.images().into_iter().filter_map(pin_for).collect()
    }

    /// An existing Job's images cannot change: a patch would fail every later update of it.
    pub fn is_frozen(&self) -> bool {
        self.old.is_some() && self.new.kind() == WorkloadKind::JOB
    }
}

fn same_place(a: &ImageSlot, b: &ImageSlot) -> bool {
    (a.field, &a.name) == (b.field, &b.name)
}
