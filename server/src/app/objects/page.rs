//! The results of one page of a shim's scan.

use std::collections::{BTreeMap, BTreeSet};

use countersign_decision::{Place, WorkloadName};
use countersign_policy::{Bound, Request as CelRequest, ResourceName, Review, Reviewed};
use countersign_proto::v1::{self, JudgeObjectsRequest};
use countersign_store::{Cluster, JudgedObject, ScanProblems};
use jiff::Timestamp;
use serde_json::Value;

use super::parse;
use crate::app::Result;
use crate::fleet::Snapshot;
use crate::scan::outcome;
use crate::wire::storable;

fn lacks_params(bound: &Bound, problem: &v1::Unlisted) -> bool {
    bound.is_native && bound.policy.param_kind.as_ref().is_some_and(|(_, kind)| *kind == problem.param_kind)
}

pub(super) fn problems_by_policy(snapshot: &Snapshot, problems: &[v1::Unlisted]) -> ScanProblems {
    let mut by_policy = ScanProblems::new();
    for bound in snapshot.policies.cel_policies().filter(|bound| bound.is_scanned()) {
        let lacks_objects = |problem: &v1::Unlisted| {
            problem.param_kind.is_empty() && bound.may_match(&problem.group, &problem.resource)
        };
        for problem in
            problems.iter().filter(|problem| lacks_objects(problem) || lacks_params(bound, problem))
        {
            by_policy.entry(bound.policy.name.clone()).or_default().push(storable(&problem.message));
        }
    }
    by_policy
}

pub(super) fn judge(
    snapshot: &Snapshot,
    cluster: &Cluster,
    page: JudgeObjectsRequest,
) -> Result<Vec<JudgedObject>> {
    let params = page.params.iter().map(|param| parse(param)).collect::<Result<Vec<_>>>()?;
    // A policy whose params could not be listed gets no results.
    let mut unjudged = BTreeSet::new();
    for bound in snapshot.policies.cel_policies() {
        if page.problems.iter().any(|problem| lacks_params(bound, problem)) {
            unjudged.insert(&bound.policy.name);
        }
    }
    let resource = page.resource.unwrap_or_default();
    let resource =
        ResourceName { group: &resource.group, version: &resource.version, resource: &resource.resource };
    let mut by_workload = BTreeMap::<_, (v1::ListedObject, Vec<Reviewed>)>::new();
    for mut listed in page.objects {
        let v1::WorkloadId { namespace, kind, name } = listed.workload.take().unwrap_or_default();
        let namespace_object = match page.namespaces.get(&namespace) {
            Some(json) => parse(json)?,
            None => Value::Null,
        };
        let labels =
            if namespace_object.is_null() { None } else { Some(CelRequest::labels_of(&namespace_object)) };
        let object = parse(&std::mem::take(&mut listed.object))?;
        let request = &CelRequest::creating(resource, object, namespace_object);
        let workload = &WorkloadName { kind, name };
        let place = Place {
            cluster: &cluster.name,
            cluster_labels: &cluster.labels,
            namespace: &namespace,
            namespace_labels: labels.as_ref(),
            workload,
        };
        let reviewed = Review {
            policies: &snapshot.policies,
            place,
            request,
            cluster_params: Some(&params),
            now: Timestamp::now(),
        }
        .scan();
        let key = [&namespace, &workload.kind, &workload.name].map(|part| storable(part));
        let (_, results) = by_workload.entry(key).or_insert((listed, Vec::new()));
        results.extend(reviewed.into_iter().filter(|reviewed| !unjudged.contains(&reviewed.policy)));
    }
    let mut judged = Vec::new();
    for ([namespace, kind, name], (listed, reviewed)) in by_workload {
        if reviewed.is_empty() {
            continue;
        }
        judged.push(JudgedObject {
            namespace,
            kind,
            name,
            api_version: storable(&listed.api_version),
            uid: storable(&listed.uid),
            team: storable(&listed.team),
            results: outcome::of_objects(&reviewed),
        });
    }
    Ok(judged)
}
