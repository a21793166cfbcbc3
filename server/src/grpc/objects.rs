//! Evaluates ValidatingAdmissionPolicies for shims: on requests, and on the objects that they list.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use countersign_policy::{Bound, Outcome, Place, Request as CelRequest, ResourceName, Review, Reviewed};
use countersign_proto::v1::object_service_server::ObjectService;
use countersign_proto::v1::{
    self, JudgeObjectsRequest, JudgeObjectsResponse, ReportNativeRequest, ReportNativeResponse,
    ReviewRequest, ReviewResponse,
};
use countersign_store::{Cluster, ClusterId, JudgedObject, NativeCount, NativeStatus, ScanProblems};
use countersign_workload::WorkloadName;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status};
use tracing::Instrument as _;

use super::wire::{self, storable};
use super::{Api, auth, errors};
use crate::fleet::Snapshot;
use crate::scan::outcome;

/// Evaluation leaves the async threads, and scans take turns of their own so that requests never queue behind them.
pub struct Evaluators {
    requests: Arc<Semaphore>,
    scans: Arc<Semaphore>,
}

impl Default for Evaluators {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(2, usize::from);
        Self {
            requests: Arc::new(Semaphore::new(4 * cores)),
            scans: Arc::new(Semaphore::new(cores.div_ceil(2))),
        }
    }
}

#[tonic::async_trait]
impl ObjectService for Api {
    async fn review(&self, request: Request<ReviewRequest>) -> Result<Response<ReviewResponse>, Status> {
        let span = tracing::info_span!("review", otel.kind = "server");
        countersign_support::telemetry::continue_trace(&span, request.metadata().as_ref());
        let (cluster, request) = (auth::cluster(&request)?, request.into_inner());
        let _turn = self.take_turn(cluster)?;
        self.metrics.decision();
        self.evaluate(&self.evaluators.requests, cluster, |snapshot, cluster| {
            review(snapshot, cluster, request)
        }).instrument(span)
        .await
        .map(Response::new)
    }

    async fn judge_objects(
        &self,
        request: Request<JudgeObjectsRequest>,
    ) -> Result<Response<JudgeObjectsResponse>, Status> {
        let (cluster, page) = (auth::cluster(&request)?, request.into_inner());
        if page.revision != self.fleet.now().revision {
            return Err(Status::aborted("the policies have changed; start the scan again"));
        }
        let (scan, revision) = (storable(&page.scan), page.revision);
        let problems = page.last.then(|| problems_by_policy(&self.fleet.now(), &page.problems));
        let judged = self
            .evaluate(&self.evaluators.scans, cluster, |snapshot, cluster| judge(snapshot, cluster, page))
            .await?;
        self.store.save_objects(cluster, &scan, &judged).await.map_err(errors::database)?;
        if let Some(problems) = problems {
            self.store
                .end_object_scan(cluster, &scan, revision, &problems)
                .await
                .map_err(errors::database)?;
        }
        Ok(Response::new(JudgeObjectsResponse {}))
    }

    async fn report_native(
        &self,
        request: Request<ReportNativeRequest>,
    ) -> Result<Response<ReportNativeResponse>, Status> {
        let (snapshot, report) = (self.fleet.now(), request.get_ref());
        let cluster = snapshot.clusters.get(&auth::cluster(&request)?).ok_or_else(errors::unknown_token)?;
        let status = |status: &v1::NativeStatus| NativeStatus {
            policy: storable(&status.policy),
            installed: status.installed,
            problems: status.problems.iter().map(|problem| storable(problem)).collect(),
        };
        let counts =
            report.counts.iter().filter(|count| snapshot.policies.is_scanned(&count.policy).is_some());
        let counts: Vec<_> = counts
            .map(|count| NativeCount {
                policy: count.policy.clone(),
                result: count.outcome().word().to_owned(),
                total: count.total,
            })
            .collect();
        let statuses: Vec<_> = report.statuses.iter().map(status).collect();
        for rise in self
            .store
            .save_native(cluster.id, &statuses, &storable(&report.api_server), &counts)
            .await
            .map_err(errors::database)?
        {
            let outcome =
                if rise.result == v1::Outcome::Deny.word() { v1::Outcome::Deny } else { v1::Outcome::Warn };
            self.metrics.admissions(&cluster.name, &rise.policy, outcome, rise.total.unsigned_abs());
        }
        Ok(Response::new(ReportNativeResponse {}))
    }
}

impl Api {
    async fn evaluate<T: Send + 'static>(
        &self,
        turns: &Arc<Semaphore>,
        cluster: ClusterId,
        work: impl FnOnce(&Snapshot, &Cluster) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        let (turn, snapshot) =
            (Arc::clone(turns).acquire_owned().await.map_err(errors::internal)?, self.fleet.now());
        let work = move || {
            let _turn = turn;
            work(&snapshot, snapshot.clusters.get(&cluster).ok_or_else(errors::unknown_token)?)
        };
        tokio::task::spawn_blocking(work).await.map_err(errors::internal)?
    }
}

fn review(snapshot: &Snapshot, cluster: &Cluster, asked: ReviewRequest) -> Result<ReviewResponse, Status> {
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
    let reviewed = review.admit(|bound, binding| {
        !bound.is_native && (asked.bindings.is_empty() || asked.bindings.contains(&binding.name))
    });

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

fn lacks_params(bound: &Bound, problem: &v1::Unlisted) -> bool {
    bound.is_native && bound.policy.param_kind.as_ref().is_some_and(|(_, kind)| *kind == problem.param_kind)
}

fn problems_by_policy(snapshot: &Snapshot, problems: &[v1::Unlisted]) -> ScanProblems {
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

fn judge(
    snapshot: &Snapshot,
    cluster: &Cluster,
    page: JudgeObjectsRequest,
) -> Result<Vec<JudgedObject>, Status> {
    let params = page.params.iter().map(|param| parse(param)).collect::<Result<Vec<_>, _>>()?;
    let unjudged = snapshot
        .policies
        .cel_policies()
        .filter(|bound| page.problems.iter().any(|problem| lacks_params(bound, problem)));
    let unjudged: BTreeSet<_> = unjudged.map(|bound| &bound.policy.name).collect();
    let resource = page.resource.unwrap_or_default();
    let resource =
        ResourceName { group: &resource.group, version: &resource.version, resource: &resource.resource };
    let mut by_workload = BTreeMap::<_, (v1::ListedObject, Vec<Reviewed>)>::new();
    for mut listed in page.objects {
        let v1::WorkloadId { namespace, kind, name } = listed.workload.take().unwrap_or_default();
        let namespace_object = page.namespaces.get(&namespace).map_or(Ok(Value::Null), |json| parse(json))?;
        let labels = (!namespace_object.is_null()).then(|| CelRequest::labels_of(&namespace_object));
        let request =
            &CelRequest::creating(resource, parse(&std::mem::take(&mut listed.object))?, namespace_object);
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
        by_workload
            .entry(key)
            .or_insert((listed, Vec::new()))
            .1
            .extend(reviewed.into_iter().filter(|reviewed| !unjudged.contains(&reviewed.policy)));
    }
    let judged = by_workload.into_iter().filter(|(_, (_, reviewed))| !reviewed.is_empty()).map(
        |([namespace, kind, name], (listed, reviewed))| JudgedObject {
            namespace,
            kind,
            name,
            api_version: storable(&listed.api_version),
            uid: storable(&listed.uid),
            team: storable(&listed.team),
            results: outcome::of_objects(&reviewed),
        },
    );
    Ok(judged.collect())
}

fn parse(json: &[u8]) -> Result<Value, Status> {
    if json.is_empty() {
        Ok(Value::Null)
    } else {
        serde_json::from_slice(json).map_err(|_| Status::invalid_argument("an object is not JSON"))
    }
}
