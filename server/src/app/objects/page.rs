//! The results of one page of a shim's scan, by the policies in force and by those that are previewed.

use std::collections::BTreeMap;

use countersign_decision::{Finding, Place, WorkloadName};
use countersign_policy::{Bound, PolicySet, Request as CelRequest, ResourceName, Review, Reviewed};
use countersign_proto::v1::{self, JudgeObjectsRequest};
use countersign_store::{Cluster, JudgedObject, ScanProblems};
use countersign_workload::Labels;
use jiff::Timestamp;
use serde_json::Value;

use super::parse;
use crate::app::preview::{PreviewPage, PreviewedObject};
use crate::app::{Error, Result};
use crate::fleet::Snapshot;
use crate::scan;
use crate::wire::storable;

pub(super) struct JudgedPage {
    /// Stands for what the policies in force ask of this cluster's objects.
    pub basis: String,
    pub objects: Vec<JudgedObject>,
    /// The last page of a scan says what could not be listed.
    pub ending: Option<ScanProblems>,
    /// Each is with its preview's id.
    pub previews: Vec<(String, PreviewPage)>,
}

struct Page<'a> {
    cluster: &'a Cluster,
    objects: Vec<Object>,
    params: Vec<Value>,
    problems: Vec<v1::Unlisted>,
}

/// One listed object. `listed` has neither the object nor its workload left.
struct Object {
    listed: v1::ListedObject,
    request: CelRequest,
    namespace: String,
    workload: WorkloadName,
    namespace_labels: Option<Labels>,
    /// The namespace that settings and stages go by, which for a Namespace is itself.
    stands_in: Option<(String, Option<Labels>)>,
}

pub(super) fn judge(
    snapshot: &Snapshot,
    cluster: &Cluster,
    mut asked: JudgeObjectsRequest,
) -> Result<JudgedPage> {
    let policies = &snapshot.policies;
    let basis = policies.objects_basis(&cluster.name, &cluster.labels, Timestamp::now()).to_string();
    // A shim of version 0.1 knows no basis, and starts again with every revision.
    let is_current =
        if asked.basis.is_empty() { asked.revision == snapshot.revision } else { asked.basis == basis };
    if !is_current {
        return Err(Error::ScanOutdated);
    }
    let page = Page::read(cluster, &mut asked)?;
    let reviewed = page.review(policies, &cluster.labels);

    let mut previews = Vec::new();
    for (preview, labels) in
        snapshot.previews_for(cluster).filter(|(preview, _)| asked.previews.contains(&preview.id))
    {
        let compared = page.objects.iter().zip(&reviewed).zip(page.review(&preview.policies, labels));
        let objects = compared.filter_map(|((object, before), after)| {
            PreviewedObject::if_changed(
                object.key(),
                storable(&object.listed.team),
                &findings(before),
                &findings(&after),
            )
        });
        let ending = asked.last.then(|| page.problems_by_policy(&preview.policies));
        let found = PreviewPage { cluster: cluster.name.clone(), objects: objects.collect(), ending };
        if asked.last || !found.objects.is_empty() {
            previews.push((preview.id.clone(), found));
        }
    }
    let ending = asked.last.then(|| page.problems_by_policy(policies));
    Ok(JudgedPage { basis, objects: by_workload(&page.objects, reviewed), ending, previews })
}

impl<'a> Page<'a> {
    fn read(cluster: &'a Cluster, asked: &mut JudgeObjectsRequest) -> Result<Self> {
        let resource = asked.resource.take().unwrap_or_default();
        let resource =
            ResourceName { group: &resource.group, version: &resource.version, resource: &resource.resource };
        let mut objects = Vec::new();
        for listed in std::mem::take(&mut asked.objects) {
            objects.push(Object::read(resource, listed, &asked.namespaces)?);
        }
        let params = asked.params.iter().map(|param| parse(param)).collect::<Result<_>>()?;
        Ok(Self { cluster, objects, params, problems: std::mem::take(&mut asked.problems) })
    }

    /// Returns the results for each object, in order. The shim may have listed more than these policies judge.
    fn review(&self, policies: &PolicySet, cluster_labels: &Labels) -> Vec<Vec<Reviewed>> {
        let namespaces = &policies.settings(cluster_labels).namespaces;
        // A policy whose params could not be listed gets no results.
        let has_params = |reviewed: &Reviewed| {
            let bound = policies.cel_policy(&reviewed.policy);
            !bound.is_some_and(|bound| self.problems.iter().any(|problem| lacks_params(bound, problem)))
        };
        let review = |object: &Object| {
            if object
                .stands_in
                .as_ref()
                .is_some_and(|(name, labels)| !namespaces.covers(name, labels.as_ref()))
            {
                return Vec::new();
            }
            let place = Place {
                cluster: &self.cluster.name,
                cluster_labels,
                namespace: &object.namespace,
                namespace_labels: object.namespace_labels.as_ref(),
                workload: &object.workload,
            };
            let cluster_params = Some(self.params.as_slice());
            let review =
                Review { policies, place, request: &object.request, cluster_params, now: Timestamp::now() };
            review.scan().into_iter().filter(has_params).collect()
        };
        self.objects.iter().map(review).collect()
    }

    fn problems_by_policy(&self, policies: &PolicySet) -> ScanProblems {
        let mut by_policy = ScanProblems::new();
        for bound in policies.cel_policies().filter(|bound| bound.is_scanned()) {
            for problem in &self.problems {
                let lacks_objects =
                    problem.param_kind.is_empty() && bound.may_match(&problem.group, &problem.resource);
                if lacks_objects || lacks_params(bound, problem) {
                    by_policy.entry(bound.policy.name.clone()).or_default().push(storable(&problem.message));
                }
            }
        }
        by_policy
    }
}

impl Object {
    fn read(
        resource: ResourceName<'_>,
        mut listed: v1::ListedObject,
        namespaces: &BTreeMap<String, Vec<u8>>,
    ) -> Result<Self> {
        let v1::WorkloadId { namespace, kind, name } = listed.workload.take().unwrap_or_default();
        let namespace_object = parse(namespaces.get(&namespace).map_or(&[], Vec::as_slice))?;
        let namespace_labels =
            (!namespace_object.is_null()).then(|| CelRequest::labels_of(&namespace_object));
        let object = parse(&std::mem::take(&mut listed.object))?;
        let request = CelRequest::creating(resource, object, namespace_object);
        let stands_in = match (request.namespace(), namespace.is_empty()) {
            ("", true) => None,
            (own, true) => Some((own.to_owned(), Some(CelRequest::labels_of(&request.object)))),
            (_, false) => Some((namespace.clone(), namespace_labels.clone())),
        };
        Ok(Self {
            listed,
            request,
            namespace,
            workload: WorkloadName { kind, name },
            namespace_labels,
            stands_in,
        })
    }

    /// Returns its workload's namespace, kind and name.
    fn key(&self) -> [String; 3] {
        [&self.namespace, &self.workload.kind, &self.workload.name].map(|part| storable(part))
    }
}

fn lacks_params(bound: &Bound, problem: &v1::Unlisted) -> bool {
    bound.is_native && bound.policy.param_kind.as_ref().is_some_and(|(_, kind)| *kind == problem.param_kind)
}

fn findings(reviewed: &[Reviewed]) -> Vec<Finding> {
    reviewed.iter().flat_map(Reviewed::findings).collect()
}

fn by_workload(objects: &[Object], reviewed: Vec<Vec<Reviewed>>) -> Vec<JudgedObject> {
    let mut workloads = BTreeMap::<_, (&Object, Vec<Reviewed>)>::new();
    for (object, reviewed) in objects.iter().zip(reviewed).filter(|(_, reviewed)| !reviewed.is_empty()) {
        let (_, results) = workloads.entry(object.key()).or_insert((object, Vec::new()));
        results.extend(reviewed);
    }
    let storable_labels =
        |labels: &Labels| labels.iter().map(|(key, value)| (storable(key), storable(value))).collect();
    let mut judged = Vec::new();
    for ([namespace, kind, name], (object, reviewed)) in workloads {
        judged.push(JudgedObject {
            namespace,
            kind,
            name,
            api_version: storable(&object.listed.api_version),
            uid: storable(&object.listed.uid),
            team: storable(&object.listed.team),
            namespace_labels: object
                .stands_in
                .as_ref()
                .and_then(|(_, labels)| labels.as_ref())
                .map(storable_labels),
            results: scan::objects::by_policy(&reviewed),
        });
    }
    judged
}
