//! Where a webhook of ours may deny a workload's Pods.

use countersign_client::from_requirements;
use countersign_decision::{Mode, NoMatch, PolicyOutline};
use countersign_proto::v1::{Intercept, Requirement};
use countersign_workload::{ImageRef, LabelSelector, Labels, Workload, WorkloadKind};
use k8s_openapi::api::admissionregistration::v1::RuleWithOperations;
use k8s_openapi::apimachinery::pkg::apis::meta;
use serde::Deserialize;

use crate::service::state::ClusterState;

/// The fields of a webhook that say which requests it gets.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Scope {
    rules: Vec<RuleWithOperations>,
    namespace_selector: meta::v1::LabelSelector,
}

impl ClusterState {
    /// The namespaces where an image policy or `noMatch` enforces.
    pub fn enforcing_images(&self) -> Vec<LabelSelector> {
        let regions = self.cluster.policies.iter().flat_map(|policy| policy.staging.regions());
        let enforcing = regions.filter(|(_, mode)| *mode == Mode::Enforce).map(|(region, _)| region);
        let everywhere = (self.cluster.no_match == NoMatch::Deny).then(LabelSelector::default);
        everywhere.into_iter().chain(enforcing).collect()
    }

    /// The namespaces where a central CEL policy enforces on Pods or workloads.
    pub fn enforcing_pod_specs(&self) -> Vec<LabelSelector> {
        self.intercepts.iter().filter_map(enforcing_namespaces).collect()
    }

    /// Whether an enforcing policy may cover this workload or its Pods.
    pub fn can_deny_workload(&self, workload: &Workload, namespace: Option<&Labels>) -> bool {
        let images: Vec<ImageRef> =
            workload.images().iter().filter_map(|slot| slot.image.parse().ok()).collect();
        let enforces = |policy: &PolicyOutline| {
            policy.staging.mode(namespace) == Some(Mode::Enforce)
                && images.iter().any(|image| policy.globs.may_cover(image))
        };
        let is_here = |region: &LabelSelector| namespace.is_none_or(|labels| region.matches(labels));
        self.cluster.no_match == NoMatch::Deny
            || self.cluster.policies.iter().any(enforces)
            || self.enforcing_pod_specs().iter().any(is_here)
    }
}

/// None unless the webhook fails closed, and is for Pods or workloads.
fn enforcing_namespaces(intercept: &Intercept) -> Option<LabelSelector> {
    let webhook: Scope = serde_json::from_str(&intercept.webhook_json).ok()?;
    let is_workload = |resource: &String| {
        resource.starts_with('*') || WorkloadKind::all().any(|kind| kind.resource == resource)
    };
    let mut resources = webhook.rules.iter().flat_map(|rule| rule.resources.iter().flatten());
    if !intercept.fails_closed || !resources.any(is_workload) {
        return None;
    }
    let selector = webhook.namespace_selector;
    let mut requirements = Vec::new();
    for (key, value) in selector.match_labels.unwrap_or_default() {
        requirements.push(Requirement { key, operator: "In".to_owned(), values: vec![value] });
    }
    for expression in selector.match_expressions.unwrap_or_default() {
        let values = expression.values.unwrap_or_default();
        requirements.push(Requirement { key: expression.key, operator: expression.operator, values });
    }
    Some(from_requirements(requirements))
}
