//! Works out which workloads a change touches, so that only those are scanned again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use countersign_policy::{Document, Fingerprint, PolicyMode};
use countersign_store::{
    Cluster, ClusterId, DocumentChanges, FoundWorkload, PlannedMode, Result, ScanPlan, WorkloadSearch,
    in_time,
};
use jiff::Timestamp;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::summary::Contexts;
use super::{Health, IDLE_TIME, Scanner};
use crate::fleet::Snapshot;
use crate::workload::Item;

const PAGE_LENGTH: u32 = 2000;
const PLANS_IN_A_STATEMENT: usize = 200;
/// Another replica may have stored an older plan over this one's.
const LOOK_AGAIN_TIME: Duration = Duration::from_secs(30);

/// A cluster's new plan, and where to look for the workloads that it touches.
struct Step {
    plan: ScanPlan,
    search: WorkloadSearch,
}

impl Scanner {
    pub(super) async fn keep_planning(&self) {
        let mut changes = self.fleet.subscribe();
        let mut health = Health::default();
        loop {
            let snapshot = Arc::clone(&changes.borrow_and_update());
            let expiry = snapshot.policies.next_expiry(Timestamp::now());
            let wait = match (health.note("plan the scan", self.plan(&snapshot).await), expiry) {
                (None, _) => IDLE_TIME,
                (Some(()), None) => LOOK_AGAIN_TIME,
                (Some(()), Some(expiry)) => {
                    Timestamp::now().duration_until(expiry).try_into().unwrap_or_default()
                }
            };
            drop(snapshot);
            timeout(wait.min(LOOK_AGAIN_TIME), changes.changed()).await.ok();
        }
    }

    async fn plan(&self, snapshot: &Arc<Snapshot>) -> Result<()> {
        let stored = in_time(self.store.scan_plans()).await?;
        let oldest = stored.iter().map(|plan| plan.revision).min().unwrap_or(snapshot.revision);
        let mut changes = DocumentChanges { exceptions: Vec::new(), last_other_change: None };
        if oldest < snapshot.revision {
            changes = in_time(self.store.document_changes(oldest, snapshot.revision)).await?;
        }
        let steps = blocking(snapshot, move |snapshot| steps(snapshot, stored, &changes)).await;

        let (untouched, touched): (Vec<_>, Vec<_>) =
            steps.into_iter().partition(|step| step.search.finds_nothing());
        let untouched: Vec<ScanPlan> = untouched.into_iter().map(|step| step.plan).collect();
        for plans in untouched.chunks(PLANS_IN_A_STATEMENT) {
            self.store.save_scan_plans(plans).await?;
        }
        for Step { plan, search } in touched {
            // The plan for a later revision takes in what is left of this one.
            if self.fleet.now().revision != snapshot.revision {
                break;
            }
            self.mark_touched(snapshot, plan.cluster_id, &search).await?;
            self.store.save_scan_plans(&[plan]).await?;
        }
        Ok(())
    }

    async fn mark_touched(
        &self,
        snapshot: &Arc<Snapshot>,
        cluster: ClusterId,
        search: &WorkloadSearch,
    ) -> Result<()> {
        let mut after = 0;
        loop {
            let page = in_time(self.store.search_workloads(search, after, PAGE_LENGTH)).await?;
            let is_last = page.len() < PAGE_LENGTH as usize;
            after = page.last().map_or(after, |last| last.id);
            let find = |snapshot: &Snapshot| {
                page.into_iter().filter_map(|found| if_touched(snapshot, found)).collect()
            };
            let touched: Vec<i64> = blocking(snapshot, find).await;
            if !touched.is_empty() {
                self.store.mark_behind(cluster, &touched, false).await?;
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

/// Makes a step for each cluster whose stored plan is out of date.
fn steps(snapshot: &Snapshot, stored: Vec<ScanPlan>, changes: &DocumentChanges) -> Vec<Step> {
    let now = Timestamp::now();
    let valid_until = snapshot.policies.next_expiry(now);
    let stored: HashMap<ClusterId, ScanPlan> =
        stored.into_iter().map(|plan| (plan.cluster_id, plan)).collect();
    let exceptions: Vec<Document> =
        changes.exceptions.iter().filter_map(|body| Document::from_body(body).ok()).collect();

    let mut steps = Vec::new();
    for cluster in snapshot.clusters.values() {
        let old = stored.get(&cluster.id);
        let has_same_labels = old.is_some_and(|old| old.labels == cluster.labels);
        let is_current =
            |old: &ScanPlan| old.revision == snapshot.revision && old.valid_until.is_none_or(|end| now < end);
        if has_same_labels && old.is_some_and(is_current) {
            continue;
        }
        let plan = ScanPlan { valid_until, ..plan_for(snapshot, cluster, old, now) };
        // A workload may have been scanned under a revision that came and went between the two plans.
        let differs_in_exceptions_alone = |old: &&ScanPlan| {
            old.images_basis == plan.images_basis && changes.last_other_change <= Some(old.revision)
        };
        let mut search = WorkloadSearch { clusters: vec![cluster.id], ..WorkloadSearch::default() };
        match old.filter(differs_in_exceptions_alone).filter(|_| has_same_labels) {
            Some(old) if old.revision == snapshot.revision => {}
            Some(_) => {
                let changed = exceptions.iter().filter_map(Document::exception);
                for exception in
                    changed.filter(|exception| exception.is_for_cluster(&cluster.name, &cluster.labels))
                {
                    search.add(&exception.scope);
                }
            }
            None => search.namespaces.push("*".to_owned()),
        }
        steps.push(Step { plan, search });
    }
    steps
}

fn plan_for(snapshot: &Snapshot, cluster: &Cluster, old: Option<&ScanPlan>, now: Timestamp) -> ScanPlan {
    let policies = &snapshot.policies;
    let modes: Vec<PlannedMode> = policies.modes(&cluster.labels).iter().map(planned).collect();
    let modes_basis = Fingerprint::of(&modes).to_string();
    ScanPlan {
        cluster_id: cluster.id,
        revision: snapshot.revision,
        labels: cluster.labels.clone(),
        valid_until: None,
        images_basis: policies.images_basis(&cluster.labels).to_string(),
        objects_basis: policies.objects_basis(&cluster.name, &cluster.labels, now).to_string(),
        modes: old.is_none_or(|old| old.modes_basis != modes_basis).then_some(modes),
        modes_basis,
    }
}

fn planned(mode: &PolicyMode<'_>) -> PlannedMode {
    PlannedMode {
        policy: mode.policy.to_owned(),
        mode: mode.word().to_owned(),
        stages: Fingerprint::of(&format!("{:?}", mode.stagings)).to_string(),
        is_cel: mode.is_cel,
        is_native: mode.is_native,
        is_scanned: mode.is_scanned,
    }
}

/// Returns the workload's id if its last scan went by something that has changed.
fn if_touched(snapshot: &Snapshot, mut found: FoundWorkload) -> Option<i64> {
    let scanned_by = found.basis.take();
    let item = Item::read(snapshot, &found.into_stored()?)?;
    let basis = Contexts::of(&item, &snapshot.policies).basis();
    (scanned_by.as_deref() != Some(basis.as_bytes())).then_some(item.id)
}
