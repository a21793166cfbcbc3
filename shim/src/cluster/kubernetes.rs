//! What all the parts that talk to the API server share.

use countersign_proto::v1::Owner;
use countersign_workload::{Labels, WorkloadKind};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::{ApiResource, GroupVersionKind, ObjectMeta};
use kube::core::{Selector, SelectorExt as _};
use serde::Deserialize as _;
use serde_json::Value;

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
    WorkloadKind::find(group_of(owner), &owner.kind)
}

pub fn group_of(owner: &Owner) -> &str {
    owner.api_version.split_once('/').map_or("", |(group, _)| group)
}

pub fn resource(kind: WorkloadKind) -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(kind.group, "v1", kind.kind), kind.resource)
}

/// An object under review is not validated yet, and a name goes into a URL's path.
pub fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
}

/// Holds labels against a selector as Kubernetes writes it. With no selector, any labels match.
pub fn selector_matches(selector: Option<&Value>, labels: &Labels) -> bool {
    let selector = selector.and_then(|selector| LabelSelector::deserialize(selector).ok());
    let selector = selector.and_then(|selector| Selector::try_from(selector).ok());
    selector.is_none_or(|selector| selector.matches(labels))
}
