//! The background scan: judges the inventory by the same path as admission, a batch at a time.

pub mod outcome;
mod running;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_policy::Selection;
use countersign_proto::v1::GetPassesResponse;
use countersign_store::{ScanJob, Scanned, State, Store, in_time};
use futures::{StreamExt as _, stream};
use jiff::Timestamp;
use prost::Message as _;
use tokio::time::{Instant, sleep, timeout};

use crate::engine::{Engine, Purpose, Renewal};
use crate::fleet::{Fleet, Snapshot};
use crate::metrics::Metrics;
use crate::workload::{Item, Judge};

/// Batches grow while they are quick, as when the cache has the evidence.
const SMALLEST_BATCH: u32 = 64;
const LARGEST_BATCH: u32 = 512;
const QUICK_TIME: Duration = Duration::from_secs(1);
/// Results that come within this time of each other are saved together.
const GATHER_TIME: Duration = Duration::from_millis(200);
const PARALLEL_WORKLOADS: usize = 8;
/// What has not been found out by then is unknown until the next try.
const BATCH_TIME: Duration = Duration::from_secs(60);
/// Short, and renewed by its holder, so that a replica that dies delays the others little.
const LEASE_TIME: Duration = Duration::from_secs(15);
const IDLE_TIME: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_secs(30);

pub struct Scanner {
    pub store: Store,
    pub fleet: Arc<Fleet>,
    pub engine: Arc<Engine>,
    pub metrics: Metrics,
    /// Each workload is judged again at least this often.
    pub interval: Duration,
    /// Scans may send this many requests a second to one registry.
    pub rate: NonZeroU32,
}

impl Scanner {
    pub async fn run(self) {
        let (mut changes, mut healthy, mut size) = (self.fleet.subscribe(), true, SMALLEST_BATCH);
        loop {
            let snapshot = Arc::clone(&changes.borrow_and_update());
            let started = Instant::now();
            let result = self.scan_batch(&snapshot, size).await;
            let may_grow =
                started.elapsed() < QUICK_TIME && result.as_ref().is_ok_and(|count| *count == size as usize);
            size = if may_grow { LARGEST_BATCH.min(2 * size) } else { SMALLEST_BATCH };
            if let Some(error) = result.as_ref().err().filter(|_| healthy) {
                tracing::warn!("cannot scan, and will keep trying: {error}");
            }
            healthy = result.is_ok();
            if !matches!(result, Ok(1..)) {
                timeout(IDLE_TIME, changes.changed()).await.ok();
            }
        }
    }

    /// Returns how many workloads it scanned.
    async fn scan_batch(&self, snapshot: &Snapshot, size: u32) -> countersign_store::Result<usize> {
        let jobs = in_time(self.store.claim_scans(snapshot.revision, size, LEASE_TIME)).await?;
        let (ids, deadline) =
            (Vec::from_iter(jobs.iter().map(|job| job.workload.id)), Instant::now() + BATCH_TIME);
        // What a batch took on by growing is given back if time runs out, and not called unknown.
        let scan = |(job, place)| async move {
            if place < SMALLEST_BATCH || Instant::now() < deadline {
                self.scan(snapshot, job, deadline).await
            } else {
                None
            }
        };
        let scans: Vec<_> = jobs.into_iter().zip(0..).map(scan).collect();
        // Saved as they come, so that one slow registry does not hold back the rest.
        let save = async {
            let done = stream::iter(scans).buffer_unordered(PARALLEL_WORKLOADS);
            let mut done =
                std::pin::pin!(tokio_stream::StreamExt::chunks_timeout(done, size as usize, GATHER_TIME));
            while let Some(scanned) = done.next().await {
                let scanned: Vec<Scanned> = scanned.into_iter().flatten().collect();
                in_time(self.store.save_scans(snapshot.revision, &scanned)).await?;
                self.metrics.scans(scanned.len() as u64);
            }
            Ok(ids.len())
        };
        let renew = async {
            loop {
                sleep(LEASE_TIME / 3).await;
                in_time(self.store.extend_scan_leases(&ids, LEASE_TIME)).await?;
            }
        };
        tokio::select! {
            result = save => result,
            result = renew => result,
        }
    }

    /// None for a cluster that this replica has not heard of yet. Its lease then runs out.
    async fn scan(&self, snapshot: &Snapshot, job: ScanJob, deadline: Instant) -> Option<Scanned> {
        let item = Item::read(snapshot, &job.workload)?;
        let age = job.rescan_age.map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default());
        let renewal = job.rescan_at.zip(age).map(|(round, older_than)| Renewal { round, older_than });
        let purpose = Purpose::Scan { rate: self.rate, renewal };
        let judge = Judge {
            engine: &self.engine,
            policies: &snapshot.policies,
            selection: Selection::Background,
            purpose,
            deadline,
        };
        let judged = item.judge(judge, item.judged_now()).await;

        let results = outcome::by_policy(&judged);
        let passes = results.iter().all(|result| result.state == State::Passing);
        let attempts = if passes { 0 } else { job.attempts.saturating_add(1) };
        // The attempts are counted in Postgres, across replicas, so a back-off crate has no state to keep.
        let retry = FIRST_RETRY.saturating_mul(1 << job.attempts.clamp(0, 16));
        let reports = judged.iter().flat_map(|judged| &judged.verdict.policies);
        let expiries = reports.filter_map(|report| report.exception.as_ref());
        let expiries = expiries.map(|exception| {
            exception.expires.duration_since(Timestamp::now()).try_into().unwrap_or_default()
        });
        let next = expiries.chain((!passes).then_some(retry)).fold(self.interval, Duration::min);
        let images =
            judged.iter().filter_map(|judged| judged.image().parse::<countersign_workload::ImageRef>().ok());
        Some(Scanned {
            id: job.workload.id,
            version: job.version,
            attempts,
            seconds_to_next: next.as_secs_f64(),
            repositories: images.clone().map(|image| image.repository().to_string()).collect(),
            digests: images.filter_map(|image| image.digest().map(ToString::to_string)).collect(),
            results,
            running: BASE64_STANDARD.encode(
                GetPassesResponse {
                    revision: snapshot.revision,
                    running: running::images(&item, &judged),
                    ..Default::default()
                }
                .encode_to_vec(),
            ),
        })
    }
}
