//! What is asked: one image, the object that names it, and where that object is.

use countersign_workload::{Labels, Workload, WorkloadKind};
use jiff::Timestamp;
use serde_json::json;

use crate::exception::WorkloadName;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// The reference as written.
    pub image: &'a str,
    pub subject: &'a Subject,
    pub place: Place<'a>,
    /// False where it is too late to pin a tag. Under enforce, what it points to now then proves nothing.
    pub may_resolve_tag: bool,
    pub now: Timestamp,
}

/// Where the object is, which settles modes and exceptions.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub cluster: &'a str,
    pub cluster_labels: &'a Labels,
    pub namespace: &'a str,
    /// None where they could not be read.
    pub namespace_labels: Option<&'a Labels>,
    /// The object's top owner, or the object itself.
    pub workload: &'a WorkloadName,
}

/// The object that names the image. It need have only the parts that policies read.
pub struct Subject {
    pub object: Workload,
    /// Set where the image was admitted before, in this object, and only other fields have changed.
    pub admitted_as: Option<Workload>,
}

impl Place<'_> {
    /// No namespace of a cluster with no labels.
    pub fn nowhere() -> Self {
        static NO_LABELS: Labels = Labels::new();
        static NO_NAME: WorkloadName = WorkloadName { kind: String::new(), name: String::new() };
        Self {
            cluster: "",
            cluster_labels: &NO_LABELS,
            namespace: "",
            namespace_labels: Some(&NO_LABELS),
            workload: &NO_NAME,
        }
    }
}

impl Subject {
    /// For an image by itself: a Pod of which nothing is known.
    pub fn bare() -> Self {
        Self { object: Workload::new(WorkloadKind::POD, json!({})), admitted_as: None }
    }

    /// An image that an update leaves as it was is held only against the policies for which something
    /// has changed. Or a workload that now fails could not be scaled down or deleted.
    pub fn has_new_image(&self) -> bool {
        self.admitted_as.is_none()
    }
}
