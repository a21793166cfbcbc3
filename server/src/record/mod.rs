//! The record of what ran. Admission and scans store sightings, and this folds them into runs and past jobs.

mod admissions;
mod history;
mod past_jobs;

use std::collections::HashMap;
use std::time::Duration;

use countersign_store::{Family, Folding, PastJob, Result, Run, Sighting, Store, in_time};
use countersign_workload::family_name;
use jiff::{SignedDuration, Timestamp};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, timeout};

pub use admissions::sighting_of;
use history::History;

/// A batch has about this many images, and a sighting no more than an admission request may.
const BATCH_LENGTH: u32 = 1000;
pub const MAX_IMAGES: usize = 1000;
/// A command waits this long for the record to take in what clusters have just reported.
const PATIENCE: Duration = Duration::from_secs(2);
const FOLD_INTERVAL: Duration = Duration::from_secs(1);
/// A run can go on from the day before, and no earlier.
const LOOK_BACK: SignedDuration = SignedDuration::from_hours(48);
const SECONDS_IN_A_DAY: i64 = 24 * 3600;

pub async fn keep_folding(store: Store) {
    let mut is_failing = false;
    loop {
        let folded = in_time(fold_batch(&store)).await;
        if let Some(error) = folded.as_ref().err().filter(|_| !is_failing) {
            tracing::warn!("cannot add to the record of what ran, and will keep trying: {error}");
        }
        is_failing = folded.is_err();
        if !matches!(folded, Ok(true)) {
            sleep(FOLD_INTERVAL).await;
        }
    }
}

/// Folds what has been sighted, and says whether that was all. A record that stays behind shows in readiness.
pub async fn catch_up(store: &Store) -> bool {
    let store = store.clone();
    // On a task of its own, so that a batch that takes longer is not given up halfway.
    let folding = tokio::spawn(async move {
        let give_up = Instant::now() + PATIENCE;
        while Instant::now() < give_up {
            match in_time(fold_batch(&store)).await {
                Ok(true) => {}
                settled => return settled.is_ok(),
            }
        }
        false
    });
    matches!(timeout(PATIENCE, folding).await, Ok(Ok(true)))
}

/// Says whether there may be more.
async fn fold_batch(store: &Store) -> Result<bool> {
    let Some(mut folding) = store.begin_folding(BATCH_LENGTH).await? else { return Ok(false) };
    let sightings = std::mem::take(&mut folding.sightings);
    let starts = fold_runs(&mut folding, &sightings).await?;
    if !starts.is_empty() {
        let known = folding.past_jobs(&starts).await?;
        folding.save_past_jobs(&past_jobs::after_starts(known, starts)).await?;
    }
    folding.commit().await?;
    let images: usize = sightings.iter().map(|sighting| sighting.images.len().max(1)).sum();
    Ok(images >= BATCH_LENGTH as usize)
}

/// Returns the Pods and Jobs with no lasting owner that have begun.
async fn fold_runs(folding: &mut Folding, sightings: &[Sighting]) -> Result<Vec<PastJob>> {
    let Some(oldest) = sightings.iter().map(|sighting| sighting.time).min() else { return Ok(Vec::new()) };
    let mut histories: HashMap<Family, History> =
        sightings.iter().map(|sighting| (family_of(sighting), History::default())).collect();
    let families: Vec<&Family> = histories.keys().collect();
    let stored =
        folding.runs(&families, oldest.saturating_sub(LOOK_BACK).unwrap_or(Timestamp::UNIX_EPOCH)).await?;
    for run in &stored {
        histories.entry(run.family.clone()).or_default().runs.push(run.clone());
    }

    let starts = block_in_place(|| add_all(&mut histories, sightings));

    let mut before: HashMap<Option<i64>, &Run> = stored.iter().map(|run| (run.id, run)).collect();
    let runs = histories.values().flat_map(|history| &history.runs);
    let changed: Vec<&Run> = runs.filter(|run| before.remove(&run.id) != Some(run)).collect();
    let deleted: Vec<i64> = before.into_keys().flatten().collect();
    folding.save_runs(&changed, &deleted).await?;
    Ok(starts)
}

fn add_all(histories: &mut HashMap<Family, History>, sightings: &[Sighting]) -> Vec<PastJob> {
    let mut starts = Vec::new();
    for sighting in sightings {
        let history = histories.entry(family_of(sighting)).or_default();
        if history.is_start(sighting) {
            starts.extend(past_jobs::started_by(sighting));
        }
        history.add(sighting);
    }
    starts
}

fn family_of(Sighting { cluster_id, namespace, kind, name, .. }: &Sighting) -> Family {
    Family {
        cluster_id: *cluster_id,
        namespace: namespace.clone(),
        kind: kind.clone(),
        family: family_name(kind, name),
    }
}

/// Numbers the days, in UTC.
fn day(time: Timestamp) -> i64 {
    time.as_second().div_euclid(SECONDS_IN_A_DAY)
}
