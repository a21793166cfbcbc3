//! The background scan. It judges each image once for each context, by the same path as admission, and sums
//! the results up for the workloads that point to them.

mod batch;
mod discovery;
mod image;
mod jobs;
mod members;
pub mod objects;
mod outcomes;
mod planner;
mod recheck;
mod steps;
mod summary;

use std::fmt::Display;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use countersign_store::Store;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::engine::Engine;
use crate::fleet::Fleet;
use crate::metrics::Metrics;
use crate::signers::Signers;

/// Batches grow while they are quick, as when the images' results are stored.
const SMALLEST_BATCH: u32 = 64;
const LARGEST_BATCH: u32 = 512;
const QUICK_TIME: Duration = Duration::from_secs(1);
/// This many workloads, or images, are judged at once.
const PARALLEL: usize = 8;
/// What has not been found out by then is unknown until the next try.
const BATCH_TIME: Duration = Duration::from_secs(60);
const IDLE_TIME: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_secs(30);
/// While workloads wait, an image that was checked this recently is not checked again.
const PATIENCE: Duration = Duration::from_secs(600);

pub struct Scanner {
    pub store: Store,
    pub fleet: Arc<Fleet>,
    pub engine: Arc<Engine>,
    pub metrics: Metrics,
    pub signers: Arc<Signers>,
    /// Each workload and each image is judged again at least this often.
    pub interval: Duration,
    /// Scans may send this many requests a second to one registry.
    pub rate: NonZeroU32,
}

/// Logs the first of a row of errors.
#[derive(Default)]
struct Health {
    is_failing: bool,
}

impl Scanner {
    pub async fn run(self) {
        let busy_until = watch::Sender::new(Instant::now());
        tokio::join!(
            self.keep_planning(),
            self.keep_scanning(&busy_until),
            self.keep_rechecking(&busy_until),
            self.keep_judging_jobs(),
            self.keep_discovering(),
        );
    }

    async fn keep_scanning(&self, busy_until: &watch::Sender<Instant>) {
        let mut changes = self.fleet.subscribe();
        let mut health = Health::default();
        let mut size = SMALLEST_BATCH;
        loop {
            let snapshot = Arc::clone(&changes.borrow_and_update());
            let started = Instant::now();
            let scanned = self.scan_batch(&snapshot, size, busy_until).await;
            let scanned = health.note("scan", scanned).unwrap_or(0);
            let may_grow = started.elapsed() < QUICK_TIME && scanned == size as usize;
            size = if may_grow { LARGEST_BATCH.min(2 * size) } else { SMALLEST_BATCH };
            if scanned == 0 {
                timeout(IDLE_TIME, changes.changed()).await.ok();
            }
        }
    }

    fn patience(&self) -> Duration {
        self.interval.min(PATIENCE)
    }
}

impl Health {
    fn note<T>(&mut self, work: &str, result: Result<T, impl Display>) -> Option<T> {
        if let Some(error) = result.as_ref().err().filter(|_| !self.is_failing) {
            tracing::warn!("cannot {work}, and will keep trying: {error}");
        }
        self.is_failing = result.is_err();
        result.ok()
    }
}
