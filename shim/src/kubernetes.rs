//! What all the parts that talk to the API server share.

use countersign_proto::v1::Owner;
use countersign_workload::WorkloadKind;
use kube::api::{ApiResource, GroupVersionKind, ObjectMeta};

/// The label on everything that the shim writes to its cluster, and its value.
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const MANAGER: &str = "countersign-shim";

pub fn metadata(name: &str) -> ObjectMeta {
    ObjectMeta {
        name: Some(name.to_owned()),
        labels: Some([(MANAGED_BY.to_owned(), MANAGER.to_owned())].into()),
        ..ObjectMeta::default()
    }
}

/// The API server's own words, where it answered.
pub fn cause(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => countersign_support::process::causes(other),
    }
}

pub fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

pub fn built_in(owner: &Owner) -> Option<WorkloadKind> {
    WorkloadKind::find(owner.api_version.split_once('/').map_or("", |(group, _)| group), &owner.kind)
}

pub fn resource(kind: WorkloadKind) -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(kind.group, "v1", kind.kind), kind.resource)
}

/// An object under review is not validated yet, and a name goes into a URL's path.
pub fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
}
