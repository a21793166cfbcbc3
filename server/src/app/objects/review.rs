//! The answer to one request.

use std::collections::{BTreeMap, BTreeSet};

use countersign_decision::{Outcome, Place, WorkloadName};
use countersign_policy::{Binding, Bound, Request as CelRequest, Review, Reviewed};
use countersign_proto::v1::{self, ReviewRequest, ReviewResponse};
use countersign_store::Cluster;
use jiff::Timestamp;
use serde_json::json;

use super::parse;
use crate::app::Result;
use crate::fleet::Snapshot;
use crate::wire;

pub(super) fn review(snapshot: &Snapshot, cluster: &Cluster, asked: ReviewRequest) -> Result<ReviewResponse> {
    let request = &CelRequest {
        attributes: parse(&asked.attributes)?,
        object: parse(&asked.object)?,
        old_object: parse(&asked.old_object)?,
        namespace_object: parse(&asked.namespace_object)?,
    };
    let v1::Owner { kind, name, .. } = asked.owner.unwrap_or_default();
    let place = Place {
        cluster: &cluster.name,
        cluster_labels: &cluster.labels,
        namespace: request.namespace(),
        namespace_labels: asked.namespace_labels.as_ref().map(|labels| &labels.values),
        workload: &WorkloadName { kind, name },
    };
    let review =
        Review { policies: &snapshot.policies, place, request, cluster_params: None, now: Timestamp::now() };
    let is_asked = |bound: &Bound, binding: &Binding| {
        (!bound.is_native || bound.has_stand_in)
            && (asked.bindings.is_empty() || asked.bindings.contains(&binding.name))
    };
    let reviewed = review.admit(is_asked);
    let mut spec_readers = snapshot.policies.cel_policies().filter(|bound| bound.policy.reads_spec);
    let needs_spec = spec_readers.any(|bound| bound.bindings.iter().any(|binding| is_asked(bound, binding)));

    let failures = || {
        reviewed.iter().flat_map(|reviewed| reviewed.failures.iter().map(move |failure| (reviewed, failure)))
    };
    let failed: BTreeSet<_> = failures().map(|(reviewed, _)| &reviewed.policy).collect();
    let passed: BTreeSet<_> = reviewed
        .iter()
        .map(|reviewed| &reviewed.policy)
        .filter(|policy| !failed.contains(policy))
        .cloned()
        .collect();
    let first_denial = failures().find(|(reviewed, failure)| reviewed.outcome(failure) == Outcome::Deny);
    Ok(ReviewResponse {
        revision: snapshot.revision,
        findings: reviewed.iter().flat_map(wire::failures).collect(),
        passed_policies: passed.into_iter().collect(),
        status_reason: first_denial.map_or("", |(_, failure)| failure.status).to_owned(),
        needs_spec,
        audit_annotations: audit_annotations(&reviewed),
    })
}

/// A webhook's keys cannot have a `/`, so the policies' own annotations share one key.
fn audit_annotations(reviewed: &[Reviewed]) -> BTreeMap<String, String> {
    let (mut failures, mut own) = (Vec::new(), BTreeMap::<String, BTreeSet<&str>>::new());
    for reviewed @ Reviewed { policy, binding, actions, .. } in reviewed {
        failures.extend(reviewed.failures.iter().filter(|_| actions.audit).map(|failure| {
            json!({"message": failure.message, "policy": policy, "binding": binding, "expressionIndex": failure.index, "validationActions": actions.names()})
        }));
        for (key, value) in &reviewed.annotations {
            own.entry(format!("{policy}/{key}")).or_default().insert(value);
        }
    }
    let own: BTreeMap<_, _> =
        own.into_iter().map(|(key, values)| (key, Vec::from_iter(values).join(", "))).collect();
    let annotations = [
        ("validation_failure", failures.is_empty(), json!(failures)),
        ("annotations", own.is_empty(), json!(own)),
    ];
    annotations
        .into_iter()
        .filter(|(_, is_empty, _)| !is_empty)
        .map(|(key, _, value)| (key.to_owned(), value.to_string()))
        .collect()
}
