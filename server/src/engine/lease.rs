//! Lets one replica verify while the others wait for its result. Postgres only saves work here:
//! if it is slow or away, each replica verifies for itself.

use std::time::Duration;

use countersign_policy::{Check, Evidence, Fault};
use countersign_store::{Claim, EvidenceKey, Freshness, Kept, Store, StoredEvidence};
use countersign_verify::{Share, limits};
use tokio::time::{Instant, sleep, timeout};

use super::signatures;

/// Short, and renewed by its holder, so that a replica that dies delays the others little.
const LEASE_TIME: Duration = Duration::from_secs(4);
const RENEW_INTERVAL: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const QUERY_TIME: Duration = Duration::from_secs(2);
/// For evidence that holds a large statement.
const TRANSFER_TIME: Duration = Duration::from_secs(15);

pub(super) enum Turn<'a> {
    Stored(StoredEvidence),
    Ours(Lease<'a>),
    Alone,
}

pub(super) struct Lease<'a> {
    store: &'a Store,
    key: &'a EvidenceKey,
}

#[tracing::instrument(name = "postgres", level = "debug", skip_all)]
pub(super) async fn take_turn<'a>(
    store: &'a Store,
    key: &'a EvidenceKey,
    fresh: Freshness,
    share: &Share<'_>,
) -> Turn<'a> {
    let give_up = Instant::now() + LONGEST_WAIT;
    while Instant::now() < give_up {
        let Some(stored) = read(store, key, share).await else { break };
        let mut fresh = fresh;
        if let Some(stored) = stored {
            // Only what is newer than this will do.
            if stored.evidence.time_left() == Some(Duration::ZERO) {
                fresh.pass = fresh.pass.min(stored.age);
            }
            if stored.age < if stored.evidence.is_complete { fresh.pass } else { fresh.failure } {
                return Turn::Stored(stored);
            }
        }
        share.release();
        match attempt(store.claim(key, LEASE_TIME, fresh)).await {
            Some(Claim::Granted) => return Turn::Ours(Lease { store, key }),
            Some(Claim::Taken) => sleep(POLL_INTERVAL).await,
            None => break,
        }
    }
    Turn::Alone
}

/// Large evidence is read only once there is room for it. None if Postgres does not answer.
async fn read(store: &Store, key: &EvidenceKey, share: &Share<'_>) -> Option<Option<StoredEvidence>> {
    let mut kept = attempt(store.evidence(key, limits::SMALL_BYTES)).await?;
    if let Kept::Larger { bytes } = kept {
        share.reserve(bytes).await;
        kept = attempt_for(TRANSFER_TIME, store.evidence(key, usize::MAX)).await?;
    }
    Some(if let Kept::Evidence(stored) = kept { Some(stored) } else { None })
}

impl Lease<'_> {
    /// Keeps the lease while `verify` runs, then stores what it found.
    pub async fn hold(
        self,
        check: &Check,
        verify: impl Future<Output = Result<Evidence, Fault>>,
    ) -> Result<Evidence, Fault> {
        let renew = async {
            loop {
                sleep(RENEW_INTERVAL).await;
                attempt(self.store.extend_lease(self.key, LEASE_TIME)).await;
            }
        };
        let result = tokio::select! {
            result = verify => result,
            never = renew => never,
        };
        match &result {
            Ok(evidence) => self.save(check, evidence).await,
            Err(_) => attempt(self.store.release(self.key)).await.unwrap_or_default(),
        }
        result
    }

    async fn save(&self, check: &Check, evidence: &Evidence) {
        let time = if evidence.statement_bytes() > limits::SMALL_BYTES { TRANSFER_TIME } else { QUERY_TIME };
        attempt_for(time, self.store.save_evidence(self.key, evidence, &signatures::search(check, evidence)))
            .await;
    }
}

pub(super) async fn attempt<T>(query: impl Future<Output = countersign_store::Result<T>>) -> Option<T> {
    attempt_for(QUERY_TIME, query).await
}

async fn attempt_for<T>(
    time: Duration,
    query: impl Future<Output = countersign_store::Result<T>>,
) -> Option<T> {
    match timeout(time, query).await {
        Ok(Ok(value)) => return Some(value),
        Ok(Err(error)) => tracing::warn!("verifying without the database: {error}"),
        Err(_) => tracing::warn!("verifying without the database: it did not answer"),
    }
    None
}
