//! Works out which workloads a change touches, so that only those are scanned again.

use std::sync::Arc;
use std::time::Duration;

use countersign_decision::time_until;
use countersign_store::{DocumentChanges, Result, ScanPlan, in_time};
use jiff::Timestamp;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout};

use super::steps::{Step, steps};
use super::{Health, IDLE_TIME, Scanner};
use crate::fleet::Snapshot;

const PAGE_LENGTH: u32 = 2000;
const PLANS_IN_A_STATEMENT: usize = 200;
const SAVE_INTERVAL: Duration = Duration::from_millis(500);
/// Another replica may have stored an older plan over this one's.
const LOOK_AGAIN_TIME: Duration = Duration::from_secs(30);

impl Scanner {
    pub(super) async fn keep_planning(&self) {
        let mut changes = self.fleet.subscribe();
        let mut health = Health::default();
        let mut planned = None;
        loop {
            let snapshot = Arc::clone(&changes.borrow_and_update());
            let expiry = snapshot.policies.next_expiry(Timestamp::now());
            let mut wait = IDLE_TIME;
            if health.note("plan the scan", self.plan(&snapshot, planned.clone()).await).is_some() {
                wait = expiry.map_or(LOOK_AGAIN_TIME, time_until);
                planned = Some(snapshot);
            }
            timeout(wait.min(LOOK_AGAIN_TIME), changes.changed()).await.ok();
        }
    }

    /// `planned` is the snapshot that this replica last made plans for.
    async fn plan(&self, snapshot: &Arc<Snapshot>, planned: Option<Arc<Snapshot>>) -> Result<()> {
        let stored = in_time(self.store.scan_plans()).await?;
        let oldest = stored.iter().map(|plan| plan.revision).min().unwrap_or(snapshot.revision);
        let mut changes = DocumentChanges { exceptions: Vec::new(), last_other_change: None };
        if oldest < snapshot.revision {
            changes = in_time(self.store.document_changes(oldest, snapshot.revision)).await?;
        }
        let steps =
            blocking(snapshot, move |snapshot| steps(snapshot, planned.as_deref(), stored, &changes)).await;

        let (untouched, touched): (Vec<_>, Vec<_>) =
            steps.into_iter().partition(|step| step.search.finds_nothing());
        let untouched: Vec<ScanPlan> = untouched.into_iter().map(|step| step.plan).collect();
        for plans in untouched.chunks(PLANS_IN_A_STATEMENT) {
            self.store.save_scan_plans(plans).await?;
        }
        // Plans are saved some at a time, since each save is a transaction.
        let mut marked = Vec::new();
        let mut last_save = Instant::now();
        for step in touched {
            // The plan for a later revision takes in what is left of this one.
            if self.fleet.now().revision != snapshot.revision {
                break;
            }
            let step = Arc::new(step);
            self.mark_touched(snapshot, &step).await?;
            marked.push(step.plan.clone());
            if marked.len() >= PLANS_IN_A_STATEMENT || last_save.elapsed() > SAVE_INTERVAL {
                self.store.save_scan_plans(&std::mem::take(&mut marked)).await?;
                last_save = Instant::now();
            }
        }
        if !marked.is_empty() {
            self.store.save_scan_plans(&marked).await?;
        }
        Ok(())
    }

    async fn mark_touched(&self, snapshot: &Arc<Snapshot>, step: &Arc<Step>) -> Result<()> {
        let mut after = 0;
        loop {
            let page = in_time(self.store.search_workloads(&step.search, after, PAGE_LENGTH)).await?;
            let is_last = page.len() < PAGE_LENGTH as usize;
            after = page.last().map_or(after, |last| last.id);
            let own_step = Arc::clone(step);
            let find = move |snapshot: &Snapshot| {
                page.into_iter().filter_map(|found| own_step.if_touched(snapshot, found)).collect()
            };
            let touched: Vec<i64> = blocking(snapshot, find).await;
            if !touched.is_empty() {
                self.store.mark_behind(step.plan.cluster_id, &touched, false).await?;
            }
            if is_last {
                return Ok(());
            }
        }
    }
}

/// In a large fleet this work takes seconds, so it leaves the async threads.
async fn blocking<T: Send + 'static>(
    snapshot: &Arc<Snapshot>,
    work: impl FnOnce(&Snapshot) -> T + Send + 'static,
) -> T {
    let snapshot = Arc::clone(snapshot);
    match spawn_blocking(move || work(&snapshot)).await {
        Ok(done) => done,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The service is stopping.
        Err(_) => std::future::pending().await,
    }
}
