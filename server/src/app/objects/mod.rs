//! Evaluates ValidatingAdmissionPolicies for shims: on requests, and on the objects that they list.

mod page;
mod review;

use std::sync::Arc;

use countersign_proto::v1::object_service_server::ObjectService;
use countersign_proto::v1::{
    self, JudgeObjectsRequest, JudgeObjectsResponse, ReportNativeRequest, ReportNativeResponse,
    ReviewRequest, ReviewResponse,
};
use countersign_store::{Cluster, ClusterId, NativeCount, NativeStatus};
use serde_json::Value;
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status};
use tracing::Instrument as _;

use page::{judge, problems_by_policy};
use review::review;

use super::{Api, auth, errors};
use crate::fleet::Snapshot;
use crate::wire::{self, storable};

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
        let span =
            tracing::info_span!("review", otel.kind = "server", uid = wire::uid(&request.get_ref().uid));
        countersign_support::telemetry::continue_trace(&span, request.metadata().as_ref());
        let (cluster, request) = (auth::cluster(&request)?, request.into_inner());
        let _turn = self.take_turn(cluster)?;
        self.metrics.decision();
        self.evaluate(&self.evaluators.requests, cluster, |snapshot, cluster| {
            review(snapshot, cluster, request)
        })
        .instrument(span)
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

fn parse(json: &[u8]) -> Result<Value, Status> {
    if json.is_empty() {
        Ok(Value::Null)
    } else {
        serde_json::from_slice(json).map_err(|_| Status::invalid_argument("an object is not JSON"))
    }
}
