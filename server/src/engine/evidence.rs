//! Evidence from memory, else from Postgres, else from the registry. Faults are never kept.

use std::sync::Arc;
use std::time::{Duration, Instant};

use countersign_policy::{Check, Evidence, Fault, Reason};
use countersign_store::{EvidenceKey, Store, StoredEvidence};
use countersign_verify::{Attached, Client};
use countersign_workload::{Digest, Repository};
use moka::future::Cache;
use tokio::sync::OnceCell;

use super::lease::{self, Turn};
use super::{Lifetimes, detached, interrupted};
use crate::metrics::Metrics;

const MEMORY_BYTES: u64 = 128 << 20;
/// A verification has this long, whoever is waiting for it.
const VERIFY_TIME: Duration = Duration::from_secs(60);
/// A pass whose refresh fails is tried again no sooner than this.
const REFRESH_RETRY: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) struct EvidenceCache {
    client: Arc<Client>,
    store: Option<Store>,
    lifetimes: Lifetimes,
    metrics: Metrics,
    memory: Cache<EvidenceKey, Entry>,
    refreshing: Cache<EvidenceKey, ()>,
}

#[derive(Clone)]
pub(super) struct Job {
    key: EvidenceKey,
    check: Arc<Check>,
    /// Shared by the jobs for one image, so that its signatures are fetched once.
    attached: Arc<OnceCell<Arc<Attached>>>,
}

#[derive(Clone)]
struct Entry {
    evidence: Arc<Evidence>,
    loaded: Instant,
    age_when_loaded: Duration,
}

impl Job {
    pub fn new(
        repository: Repository,
        digest: Digest,
        check: Arc<Check>,
        attached: Arc<OnceCell<Arc<Attached>>>,
    ) -> Self {
        Self { key: EvidenceKey { repository, digest, fingerprint: check.fingerprint() }, check, attached }
    }
}

impl EvidenceCache {
    pub fn new(client: Arc<Client>, store: Option<Store>, lifetimes: Lifetimes, metrics: Metrics) -> Self {
        let memory =
            Cache::builder().max_capacity(MEMORY_BYTES).weigher(weigh).expire_after(lifetimes).build();
        let refreshing = Cache::builder().time_to_live(REFRESH_RETRY.min(lifetimes.refresh)).build();
        Self { client, store, lifetimes, metrics, memory, refreshing }
    }

    /// Concurrent calls for one key share one load.
    pub async fn get(&self, job: Job) -> Result<Arc<Evidence>, Fault> {
        let entry = match self.memory.get(&job.key).await {
            Some(entry) => entry,
            None => {
                let (this, job) = (self.clone(), job.clone());
                let load =
                    async move { this.memory.try_get_with_by_ref(&job.key, this.load(&job, true)).await };
                detached(load).await?
            }
        };
        let is_due = entry.evidence.passes() && entry.age() >= self.lifetimes.refresh;
        if is_due && self.refreshing.entry_by_ref(&job.key).or_insert(()).await.is_fresh() {
            tokio::spawn(self.clone().refresh(job));
        }
        Ok(entry.evidence)
    }

    async fn refresh(self, job: Job) {
        match self.load(&job, false).await {
            Ok(entry) => self.memory.insert(job.key, entry).await,
            Err(fault) => {
                tracing::warn!("serving an old pass for {}@{}: {fault}", job.key.repository, job.key.digest)
            }
        }
    }

    async fn load(&self, job: &Job, old_pass_will_do: bool) -> Result<Entry, Fault> {
        let Some(store) = &self.store else { return self.verify(job).await.map(Entry::from) };
        let fresh = self.lifetimes.freshness();
        let will_do = |stored: &StoredEvidence| {
            let wants_newer = stored.evidence.passes() && !old_pass_will_do;
            stored.age < if wants_newer { fresh.pass } else { self.lifetimes.of(&stored.evidence) }
        };
        match lease::take_turn(store, &job.key, fresh, will_do).await {
            Turn::Stored(StoredEvidence { evidence, age }) => {
                Ok(Entry { age_when_loaded: age, ..evidence.into() })
            }
            Turn::Ours(lease) => lease.hold(self.verify(job)).await.map(Entry::from),
            Turn::Alone => self.verify(job).await.map(Entry::from),
        }
    }

    async fn verify(&self, job: &Job) -> Result<Evidence, Fault> {
        let fetch = || async {
            Arc::new(countersign_verify::fetch(&self.client, &job.key.repository, &job.key.digest).await)
        };
        let work = async {
            let (attached, check) =
                (Arc::clone(job.attached.get_or_init(fetch).await), Arc::clone(&job.check));
            tokio::task::spawn_blocking(move || countersign_verify::check(&attached, &check))
                .await
                .map_err(interrupted)?
        };
        let too_slow = |_| Err(Fault::new(Reason::RegistryUnreachable, "The registry is too slow"));
        let result = tokio::time::timeout(VERIFY_TIME, work).await.unwrap_or_else(too_slow);
        self.metrics.verification(
            result.as_ref().map_or("fault", |found| if found.passes() { "pass" } else { "fail" }),
        );
        result
    }
}

impl Entry {
    fn age(&self) -> Duration {
        self.age_when_loaded + self.loaded.elapsed()
    }
}

impl From<Evidence> for Entry {
    fn from(evidence: Evidence) -> Self {
        Self { evidence: Arc::new(evidence), loaded: Instant::now(), age_when_loaded: Duration::ZERO }
    }
}

/// Counts from the verification, however long the evidence then lay in Postgres.
impl moka::Expiry<EvidenceKey, Entry> for Lifetimes {
    fn expire_after_create(&self, _: &EvidenceKey, entry: &Entry, _: Instant) -> Option<Duration> {
        Some(self.of(&entry.evidence).saturating_sub(entry.age()))
    }

    fn expire_after_update(
        &self,
        key: &EvidenceKey,
        entry: &Entry,
        now: Instant,
        _: Option<Duration>,
    ) -> Option<Duration> {
        self.expire_after_create(key, entry, now)
    }
}

fn weigh(key: &EvidenceKey, entry: &Entry) -> u32 {
    const OVERHEAD: usize = 512;
    let evidence = serde_json::to_vec(&entry.evidence).map_or(0, |json| json.len());
    (OVERHEAD + key.repository.path().len() + evidence).try_into().unwrap_or(u32::MAX)
}
