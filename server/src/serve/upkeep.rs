//! Work that is done now and then: figures, history, trust material, retention, and repairs in the database.

use std::sync::Arc;
use std::time::Duration;

use countersign_store::{Store, in_time};
use jiff::Timestamp;
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, timeout};

use crate::app::App;
use crate::engine::Materials;
use crate::fleet::Fleet;
use crate::metrics::{Figures, Metrics, READY_SERIES, ReadyGauge};

const FOLD_INTERVAL: Duration = Duration::from_secs(2);
const DEMOTION_INTERVAL: Duration = Duration::from_secs(1);
const RECEIPT_INTERVAL: Duration = Duration::from_secs(1);
const SESSION_INTERVAL: Duration = Duration::from_secs(2);
/// The connection that looks for silent sessions may be silent too.
const SESSION_QUERY_TIME: Duration = Duration::from_secs(5);
const CLOCK_INTERVAL: Duration = Duration::from_secs(5);
const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);
/// Today's history is written with every so many refreshes of the gauges.
const HISTORY_EVERY: u32 = 10;
/// Readiness has a row for each policy in each cluster. Where reading it takes longer than this, it is read less often.
const QUICK_READ: Duration = Duration::from_millis(200);
const SLOW_READ_PAUSES: u32 = 50;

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
        timeout(materials.check_interval(), changes.changed()).await.ok();
    }
}

pub(super) async fn refresh_figures(store: &Store, metrics: &Metrics, interval: Duration) {
    let mut history_due = Instant::now();
    let mut readiness_due = Instant::now();
    let mut readiness = ReadyGauge::default();
    loop {
        let mut refresh = async || {
            if history_due <= Instant::now() {
                store.record_history().await?;
                history_due = Instant::now() + interval * HISTORY_EVERY;
            }
            let started = Instant::now();
            if readiness_due <= started {
                let flags = store.ready_flags(READY_SERIES).await?;
                readiness = block_in_place(|| ReadyGauge::new(&flags));
                readiness_due = started + started.elapsed().saturating_sub(QUICK_READ) * SLOW_READ_PAUSES;
            }
            countersign_store::Result::Ok(Figures {
                clusters: store.adoption("cluster").await?,
                policies: store.adoption("policy").await?,
                readiness: readiness.clone(),
                denied_restarts: store.denied_restarts().await?,
                waves: store.waves().await?,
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
            in_time(refresh())
                .await
                .map_err(|error| tracing::debug!("cannot read the figures: {error}"))
                .ok(),
        );
        sleep(interval.max(Duration::from_millis(100))).await;
    }
}

pub(super) async fn end_demotions(app: Arc<App>) {
    loop {
        if let Err(error) = app.end_demotions().await {
            tracing::warn!("cannot end a Demotion whose time is up, and will keep trying: {error}");
        }
        sleep(DEMOTION_INTERVAL).await;
    }
}

pub(super) async fn end_withdrawn_sessions(app: &App) {
    let mut changes = app.fleet.subscribe();
    loop {
        let revision = changes.borrow_and_update().revision;
        // The error is in the log, and each request checks its own session anyway.
        app.end_withdrawn_sessions().await.ok();
        changes.wait_for(|snapshot| snapshot.revision != revision).await.map(drop).ok();
    }
}

pub(super) async fn fold_tallies(store: &Store) {
    loop {
        if let Err(error) = in_time(store.fold_tallies()).await {
            tracing::debug!("cannot fold the tallies: {error}");
        }
        sleep(FOLD_INTERVAL).await;
    }
}

pub(super) async fn write_receipts(store: &Store) {
    loop {
        if let Err(error) = store.write_queued_receipts().await {
            tracing::debug!("cannot write the receipts for shims' counts: {error}");
        }
        sleep(RECEIPT_INTERVAL).await;
    }
}

pub(super) async fn end_silent_sessions(store: &Store) {
    loop {
        match timeout(SESSION_QUERY_TIME, store.end_silent_sessions()).await {
            Ok(Ok(ended)) if ended.is_empty() => {}
            Ok(Ok(ended)) => tracing::warn!("ended Postgres sessions that held a lock in silence: {ended:?}"),
            Ok(Err(error)) => tracing::debug!("cannot look for silent sessions: {error}"),
            Err(_) => tracing::debug!("cannot look for silent sessions: the database did not answer"),
        }
        sleep(SESSION_INTERVAL).await;
    }
}

/// Keeps scans and staleness going when the database's clock steps back.
pub(super) async fn follow_clock(store: &Store, scan_every: Duration) {
    let mut last_reading = Timestamp::MIN;
    loop {
        match in_time(repair_times(store, last_reading, scan_every)).await {
            Ok(reading) => last_reading = reading,
            Err(error) => tracing::debug!("cannot check the database's clock: {error}"),
        }
        sleep(CLOCK_INTERVAL).await;
    }
}

/// Returns what the database's clock says.
async fn repair_times(
    store: &Store,
    last_reading: Timestamp,
    scan_every: Duration,
) -> countersign_store::Result<Timestamp> {
    let reading = store.now().await?;
    if reading < last_reading {
        tracing::warn!("the database's clock stepped back from {last_reading:.0} to {reading:.0}");
        store.bring_scans_forward(CLOCK_INTERVAL).await?;
    } else {
        // It may have stepped back while no replica ran.
        store.bring_scans_forward(scan_every + CLOCK_INTERVAL).await?;
    }
    store.schedule_scans_left_behind().await?;
    store.repair_contact_times().await?;
    Ok(reading)
}

/// How long each kind of row is kept.
#[derive(Clone, Copy)]
pub(super) struct Retention {
    pub evidence: Duration,
    pub events: Duration,
    pub runs: Duration,
}

pub(super) async fn prune(store: &Store, retention: Retention) {
    loop {
        if let Err(error) = prune_once(store, retention).await {
            tracing::warn!("cannot delete old evidence and events: {error}");
        }
        sleep(PRUNE_INTERVAL).await;
    }
}

async fn prune_once(store: &Store, retention: Retention) -> countersign_store::Result<()> {
    while in_time(store.prune_evidence(retention.evidence)).await? > 0 {}
    while in_time(store.prune_events(retention.events)).await? > 0 {}
    while in_time(store.prune_runs(retention.runs)).await? > 0 {}
    in_time(store.prune_images()).await?;
    in_time(store.prune_sessions()).await?;
    in_time(store.close_preview(None)).await?;
    in_time(store.prune_receipts()).await
}
