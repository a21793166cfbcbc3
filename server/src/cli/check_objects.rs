//! The part of `countersign check` that holds manifests against ValidatingAdmissionPolicies.

use countersign_decision::{Place, WorkloadName};
use countersign_manifest::{complete, resource_of};
use countersign_policy::{PolicySet, Request, ResourceName, Review};
use countersign_proto::v1::{Explanation, Outcome, PolicyExplanation};
use serde_json::{Value, json};

use super::explain::Explained;
use crate::wire;

/// Judges each as a CREATE. `all` are they and the other documents given, which may hold params,
/// Namespaces and CustomResourceDefinitions. Manifests that no policy is for are left out.
pub(super) fn check(policies: &PolicySet, manifests: &[Value], all: &[Value]) -> Vec<Explained> {
    let judge = |manifest: &Value| {
        let (resource, mut object) = (resource_of(manifest, all)?, manifest.clone());
        complete(&mut object, &resource);
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned();
        let (namespace, workload) = (
            text("/metadata/namespace"),
            WorkloadName { kind: resource.kind.clone(), name: text("/metadata/name") },
        );
        let namespace_object =
            if namespace.is_empty() { Value::Null } else { namespace_named(&namespace, all)? };
        let labels = Request::labels_of(&namespace_object);
        let name =
            ResourceName { group: &resource.group, version: &resource.version, resource: &resource.plural };
        let request = &Request::creating(name, object, namespace_object);
        let place = Place {
            namespace: &namespace,
            namespace_labels: Some(&labels),
            workload: &workload,
            ..Place::nowhere()
        };
        let review = Review { policies, place, request, cluster_params: None, now: jiff::Timestamp::now() };
        let reviewed = review.admit(|bound, _| !bound.policy.asks_authorizer);

        let findings: Vec<_> = reviewed.iter().flat_map(wire::failures).collect();
        let explained = reviewed.iter().map(|reviewed| PolicyExplanation {
            name: reviewed.policy.clone(),
            mode: reviewed.mode.as_str().to_owned(),
            passed: reviewed.failures.is_empty(),
            reason: reviewed.failures.first().map_or("", |failure| failure.kind.reason().code()).to_owned(),
            ..PolicyExplanation::default()
        });
        let outcome = findings.iter().map(|finding| finding.outcome()).max().unwrap_or(Outcome::Allow).into();
        let explanation =
            Explanation { outcome, findings, policies: explained.collect(), ..Explanation::default() };
        (!reviewed.is_empty()).then(|| {
            Explained::new(String::new(), Some(format!("{}/{}", workload.kind, workload.name)), explanation)
        })
    };
    manifests.iter().filter_map(judge).collect()
}

/// One that is not given has no labels but its name.
pub(super) fn namespace_named(name: &str, all: &[Value]) -> Option<Value> {
    let is_it = |object: &&Value| {
        object.get("kind").is_some_and(|kind| kind == "Namespace")
            && object.pointer("/metadata/name").is_some_and(|own| own == name)
    };
    let mut namespace = all
        .iter()
        .find(is_it)
        .cloned()
        .unwrap_or_else(|| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
    let resource = resource_of(&namespace, &[])?;
    complete(&mut namespace, &resource);
    Some(namespace)
}
