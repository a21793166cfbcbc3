//! Evaluates ValidatingAdmissionPolicies for shims: on requests, and on the objects that they list.

mod page;
mod review;

use std::sync::Arc;

use countersign_proto::v1::{self, JudgeObjectsRequest, ReportNativeRequest, ReviewRequest, ReviewResponse};
use countersign_store::{Cluster, ClusterId, NativeCount, NativeStatus};
use serde_json::Value;
use tokio::sync::Semaphore;

use page::judge;
use review::review;

use super::{App, Error, Result};
use crate::fleet::Snapshot;
use crate::wire::storable;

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

impl App {
    /// Answers one admission request.
    pub async fn review(&self, cluster: ClusterId, request: ReviewRequest) -> Result<ReviewResponse> {
        self.require_revision(request.revision).await?;
        let _turn = self.take_turn(cluster)?;
        self.metrics.decision();
        self.evaluate(&self.evaluators.requests, cluster, |snapshot, cluster| {
            review(snapshot, cluster, request)
        })
        .await
    }

    /// Judges one page of a shim's scan, and stores the results.
    pub async fn judge_objects(&self, cluster: ClusterId, page: JudgeObjectsRequest) -> Result<()> {
        self.require_revision(page.revision).await?;
        let is_known = |id: &String| self.fleet.now().previews.iter().any(|preview| preview.id == *id);
        if !page.previews.iter().all(is_known) {
            self.fleet.catch_up().await;
        }
        let scan = storable(&page.scan);
        let revision = page.revision;
        let judged = self
            .evaluate(&self.evaluators.scans, cluster, |snapshot, cluster| judge(snapshot, cluster, page))
            .await?;
        self.store.save_objects(cluster, &scan, &judged.objects).await?;
        if let Some(problems) = &judged.ending {
            self.store.end_object_scan(cluster, &scan, revision, &judged.basis, problems).await?;
        }
        for (preview, page) in &judged.previews {
            self.store.add_preview_page(preview, &serde_json::to_vec(page).map_err(Error::internal)?).await?;
        }
        Ok(())
    }

    /// Stores what a cluster says of the policies that its API server evaluates, and counts their results.
    pub async fn report_native(&self, cluster: ClusterId, report: &ReportNativeRequest) -> Result<()> {
        let snapshot = self.fleet.now();
        let cluster = snapshot.clusters.get(&cluster).ok_or(Error::UnknownToken)?;
        let statuses: Vec<_> = report.statuses.iter().map(native_status).collect();
        let mut counts = Vec::new();
        for count in &report.counts {
            let policy_exists = snapshot.policies.is_scanned(&count.policy).is_some();
            if policy_exists {
                counts.push(NativeCount {
                    policy: count.policy.clone(),
                    result: count.outcome().word().to_owned(),
                    total: count.total,
                });
            }
        }
        let rises =
            self.store.save_native(cluster.id, &statuses, &storable(&report.api_server), &counts).await?;
        for rise in rises {
            let outcome =
                if rise.result == v1::Outcome::Deny.word() { v1::Outcome::Deny } else { v1::Outcome::Warn };
            self.metrics.admissions(&cluster.name, &rise.policy, outcome, rise.total.unsigned_abs());
        }
        Ok(())
    }

    /// Does work that may take long, in turn with scans, so that no request queues behind it.
    pub(super) async fn evaluate_at_leisure<T: Send + 'static>(
        &self,
        cluster: ClusterId,
        work: impl FnOnce(&Snapshot, &Cluster) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.evaluate(&self.evaluators.scans, cluster, work).await
    }

    /// Waits for one of `turns`, and then does the work on a blocking thread.
    async fn evaluate<T: Send + 'static>(
        &self,
        turns: &Arc<Semaphore>,
        cluster: ClusterId,
        work: impl FnOnce(&Snapshot, &Cluster) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = Arc::clone(turns).acquire_owned().await.map_err(Error::internal)?;
        let snapshot = self.fleet.now();
        let work = move || {
            let _turn = turn;
            work(&snapshot, snapshot.clusters.get(&cluster).ok_or(Error::UnknownToken)?)
        };
        tokio::task::spawn_blocking(work).await.map_err(Error::internal)?
    }
}

fn native_status(status: &v1::NativeStatus) -> NativeStatus {
    NativeStatus {
        policy: storable(&status.policy),
        installed: status.installed,
        problems: status.problems.iter().map(|problem| storable(problem)).collect(),
    }
}

fn parse(json: &[u8]) -> Result<Value> {
    if json.is_empty() {
        Ok(Value::Null)
    } else {
        serde_json::from_slice(json).map_err(|_| Error::input("an object is not JSON"))
    }
}
