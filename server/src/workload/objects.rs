//! Turns a workload into the objects that admission will see: a Deployment, its ReplicaSet and its Pod.

use countersign_decision::{Mode, NoMatch, Subject};
use countersign_policy::{ImagePolicy, PolicySet, Question, Workloads};
use countersign_workload::{ImageRef, Labels, Workload, WorkloadKind};
use serde_json::{Value, json};

/// What is known of a workload.
pub struct Parts {
    /// The kind is None for an owner that is not built in, which admission never sees.
    pub(super) kind: Option<WorkloadKind>,
    pub(super) owner: Part,
    pub(super) pod: Part,
}

/// As much of one object as was collected.
#[derive(Clone)]
pub(super) struct Part {
    pub object: Value,
    /// False where the labels were not collected, which is not the same as having none.
    pub are_labels_known: bool,
}

/// An object that admission will see.
pub(super) struct AdmissionObject {
    pub subject: Subject,
    are_labels_known: bool,
}

/// A policy that may or may not select an object, since the object's labels were not collected.
pub struct Undecided {
    pub policy: String,
    pub mode: Mode,
}

impl Parts {
    /// An image by itself is judged as in a Pod with no labels.
    pub fn bare_pod() -> Self {
        let bare = Part::whole(json!({}));
        Self { kind: Some(WorkloadKind::POD), owner: bare.clone(), pod: bare }
    }

    pub fn of_manifest(manifest: &Workload) -> Self {
        let mut pod = manifest.template().cloned().unwrap_or_default();
        // A template names no namespace, but the Pods that are made from it are in their owner's.
        if let Some(namespace) = manifest.metadata("namespace")
            && let Some(metadata) = pod.get_mut("metadata").and_then(Value::as_object_mut)
        {
            metadata.insert("namespace".to_owned(), namespace.into());
        }
        Self {
            kind: Some(manifest.kind()),
            owner: Part::whole(manifest.object().clone()),
            pod: Part::whole(pod),
        }
    }
}

impl Part {
    fn whole(object: Value) -> Self {
        Self { object, are_labels_known: true }
    }

    fn seen_as(self, kind: WorkloadKind) -> AdmissionObject {
        let subject = Subject { object: Workload::new(kind, self.object), admitted_as: None };
        AdmissionObject { subject, are_labels_known: self.are_labels_known }
    }
}

/// The Pod comes first. The other objects are left out where no policy can tell them from it.
pub(super) fn admission_objects(
    parts: Parts,
    policies: &PolicySet,
    cluster: &Labels,
) -> Vec<AdmissionObject> {
    let are_owners_judged = policies.settings(cluster).workloads != Workloads::Skip;
    let kind = match parts.kind {
        Some(kind) if kind != WorkloadKind::POD && are_owners_judged && policies.tell_kinds_apart() => kind,
        _ => return vec![parts.pod.seen_as(WorkloadKind::POD)],
    };
    let mut objects = vec![parts.pod.clone().seen_as(WorkloadKind::POD), parts.owner.seen_as(kind)];
    // What the owner makes on the way to a Pod has the Pod's labels, and is otherwise not known.
    if let Some(intermediate) = kind.intermediate() {
        let mut entries = policies.policies().flat_map(|policy| &policy.resources);
        // Under `noMatch` it also matters that a policy's `match` leaves this kind out.
        let is_cover_needed = policies.settings(cluster).no_match != NoMatch::Allow;
        if entries.any(|entry| is_cover_needed || entry.is_for(intermediate)) {
            objects.push(parts.pod.seen_as(intermediate));
        }
    }
    objects
}

impl AdmissionObject {
    /// Finds the policies that would judge the question's image here if the object had the right labels.
    pub fn undecided_policies(&self, question: &Question<'_>) -> Vec<Undecided> {
        let mut undecided = Vec::new();
        if self.are_labels_known || !question.policies.tell_kinds_apart() {
            return undecided;
        }
        let Ok(image) = question.image.parse::<ImageRef>() else { return undecided };
        let place = question.place;
        for policy in question.policies.policies() {
            // No shim ever sends labels for a policy that is not scanned, so that one goes by what there is.
            if !policy.background
                || !question.asks(policy)
                || !selects_by_labels(policy, self.subject.object.kind())
                || !policy.globs.may_cover(&image)
            {
                continue;
            }
            let staging = question.policies.staging(policy, place.cluster_labels);
            if let Some(mode) = staging.mode(place.namespace_labels) {
                undecided.push(Undecided { policy: policy.name.clone(), mode });
            }
        }
        undecided
    }
}

/// Entries are alternatives, so one with no selector makes the labels irrelevant.
fn selects_by_labels(policy: &ImagePolicy, kind: WorkloadKind) -> bool {
    let mut entries = policy.resources.iter().filter(|entry| entry.is_for(kind)).peekable();
    entries.peek().is_some() && entries.all(|entry| !entry.selector.0.is_empty())
}
