//! Work that is done now and then: figures, history, trust material and retention.

use std::sync::Arc;
use std::time::Duration;

use countersign_store::Store;
use tokio::time::{Instant, sleep};

use crate::engine::Materials;
use crate::fleet::Fleet;
use crate::metrics::{Figures, Metrics};

const FOLD_INTERVAL: Duration = Duration::from_secs(2);
const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);
/// Today's history is written with every so many refreshes of the gauges.
const HISTORY_EVERY: u32 = 10;

pub(super) async fn refresh_trust(materials: &Materials, fleet: &Fleet) {
    let (mut changes, mut logged) = (fleet.subscribe(), Vec::new());
    loop {
        let snapshot = Arc::clone(&changes.borrow_and_update());
        let results = materials.refresh(&snapshot.policies).await;
        let faults: Vec<_> = results.into_iter().filter_map(|(_, result)| result.err()).collect();
        for fault in faults.iter().filter(|fault| !logged.contains(*fault)) {
            tracing::warn!("{}; the last good copy stays in use", fault.detail);
        }
        logged = faults;
        tokio::time::timeout(materials.check_interval(), changes.changed()).await.ok();
    }
}

pub(super) async fn refresh_figures(store: &Store, metrics: &Metrics, interval: Duration) {
    let mut history_due = Instant::now();
    loop {
        let mut refresh = async || {
            if history_due <= Instant::now() {
                store.record_history().await?;
                history_due = Instant::now() + interval * HISTORY_EVERY;
            }
            countersign_store::Result::Ok(Figures {
                clusters: store.adoption("cluster").await?,
                policies: store.adoption("policy").await?,
                scan_backlog: store.scan_progress().await?.1,
                exceptions_expiring: store
                    .exceptions()
                    .await?
                    .iter()
                    .map(|exception| i64::from(exception.expiring))
                    .sum(),
            })
        };
        // Old figures would pass for current ones, so with the database away there are none.
        metrics.figures(
            refresh().await.map_err(|error| tracing::debug!("cannot read the figures: {error}")).ok(),
        );
        sleep(interval.max(Duration::from_millis(100))).await;
    }
}

pub(super) async fn fold_tallies(store: &Store) {
    loop {
        store
            .fold_tallies()
            .await
            .unwrap_or_else(|error| tracing::debug!("cannot fold the tallies: {error}"));
        sleep(FOLD_INTERVAL).await;
    }
}

pub(super) async fn prune(store: &Store, evidence: Duration, events: Duration) {
    loop {
        if let Err(error) = store.prune_evidence(evidence).await.and(store.prune_events(events).await) {
            tracing::warn!("cannot delete old evidence and events: {error}");
        }
        sleep(PRUNE_INTERVAL).await;
    }
}
