//! Takes each Rollout's waves as far as they may go.
//!
//! One replica has the lease, and looks at each plan again and again. It takes at most one step each time,
//! as a revision that is made only if no other has come between. So no step is taken twice, whoever has the lease.

mod announce;
mod halt;
mod plan;
mod status;
mod steer;
mod step;
mod survey;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use countersign_policy::{Document, Progress};
use countersign_store::{Store, WaveStatus, in_time};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

pub(super) use plan::Plan;
pub use steer::Steering;
use survey::Holdups;

use crate::app::{App, Error, Result};
use crate::token::random_text;

const LEASE: Duration = Duration::from_secs(10);
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const USUAL_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// In a large fleet, it rests this many times as long as it has worked.
const REST_FACTOR: u32 = 4;

struct Driver {
    app: Arc<App>,
    holder: String,
    /// This is what it wrote last while it had the lease, with the revision.
    written: Option<(i64, Vec<WaveStatus>)>,
    announced: HashMap<String, announce::Announced>,
}

pub async fn keep_advancing(app: Arc<App>) {
    let mut changes = app.fleet.subscribe();
    let mut driver = Driver { app, holder: random_text(), written: None, announced: HashMap::new() };
    loop {
        let has_plans = !Plan::policies(&changes.borrow_and_update()).is_empty();
        let renewing = keep_lease(driver.app.store.clone(), driver.holder.clone());
        let renewing = has_plans.then(|| AbortOnDropHandle::new(tokio::spawn(renewing)));
        let began = Instant::now();
        let outcome = driver.advance_all().await;
        if let Err(error) = &outcome {
            tracing::warn!("cannot advance the waves, and will keep trying: {error}");
        }
        let pause = (REST_FACTOR * began.elapsed()).clamp(USUAL_PAUSE, LONGEST_PAUSE);
        sleep(SHORTEST_PAUSE).await;
        if has_plans || outcome.is_err() {
            timeout(pause, changes.changed()).await.ok();
        } else {
            changes.wait_for(|snapshot| !Plan::policies(snapshot).is_empty()).await.map(drop).ok();
        }
        drop(renewing);
    }
}

/// In a large fleet, one pass and its pause outlast the lease.
async fn keep_lease(store: Store, holder: String) {
    loop {
        sleep(LEASE / 3).await;
        store.lease_waves(&holder, LEASE).await.ok();
    }
}

impl Driver {
    async fn advance_all(&mut self) -> Result<()> {
        let store = self.app.store.clone();
        let first = self.app.fleet.now();
        let policies = Plan::policies(&first);
        // With no plan left, it only clears the status.
        let lease = if policies.is_empty() { Duration::ZERO } else { LEASE };
        if !in_time(store.lease_waves(&self.holder, lease)).await? {
            self.written = None;
            return Ok(());
        }
        let mut statuses = Vec::new();
        for policy in policies {
            // A step of the plan before may have made a revision.
            let snapshot = self.app.fleet.now();
            if let Some(plan) = Plan::of(&snapshot, policy) {
                statuses.extend(self.advance(&plan).await);
            }
        }
        let current = (first.revision, statuses);
        if self.written.as_ref() != Some(&current) {
            let is_written = in_time(store.write_waves(&self.holder, current.0, &current.1)).await?;
            self.written = is_written.then_some(current);
        }
        Ok(())
    }

    /// One plan's error holds up no other, and shows in its status.
    async fn advance(&mut self, plan: &Plan<'_>) -> Vec<WaveStatus> {
        let mut holdups = Holdups::default();
        let announced = self.announced.entry(plan.policy.to_owned()).or_default();
        let work = async {
            holdups = self.app.take_step(plan).await?;
            self.app.announce(plan, &holdups, announced).await
        };
        match work.await {
            Ok(()) | Err(Error::DocumentsChanged) => {}
            Err(error) => {
                tracing::warn!("cannot advance the waves of {}, and will keep trying: {error}", plan.policy);
                holdups
                    .lasting
                    .insert(String::new(), vec![format!("the service, which has failed: {error}")]);
            }
        }
        status::of(plan, &holdups)
    }
}

pub(in crate::app) fn progress_document(progress: &Progress, policy: &str) -> Result<Document> {
    Document::from_body(&progress.to_json(policy)).map_err(Error::UnfitDocuments)
}
