//! Evidence from memory, else from Postgres, else from the registry. Faults are never kept.

use std::sync::Arc;
use std::time::{Duration, Instant};

use countersign_decision::Reason;
use countersign_policy::{Check, Details, Evidence, Fault, Fingerprint};
use countersign_store::{EvidenceKey, Freshness, Kept, Store, StoredEvidence};
use countersign_verify::{Budget, Search, Share, Trusted, limits};
use countersign_workload::Registry;
use moka::future::Cache;
use tokio::sync::Semaphore;

use super::lease::{self, Turn};
use super::{Lifetimes, Purpose, Renewal, detached};
use crate::metrics::Metrics;

const MEMORY_BYTES: u64 = 128 << 20;
/// What an entry takes beside its text.
const ENTRY_BYTES: usize = 1024;
/// Each holds a lease and connections, so a registry that hangs must not have them all.
const LOADS_PER_REGISTRY: usize = 64;
const MAX_REGISTRIES: u64 = 10_000;
const TRUSTED_BYTES: u64 = 32 << 20;
/// For each of the two lists of what is being verified again.
const PENDING_KEYS: u64 = 20_000;
/// A verification has this long, whoever is waiting for it.
const VERIFY_TIME: Duration = Duration::from_secs(60);
/// A pass whose refresh fails is tried again no sooner than this.
const REFRESH_RETRY: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) struct EvidenceCache {
    store: Option<Store>,
    lifetimes: Lifetimes,
    metrics: Metrics,
    budget: Arc<Budget>,
    memory: Cache<EvidenceKey, Entry>,
    refreshing: Cache<EvidenceKey, ()>,
    renewing: Cache<(EvidenceKey, i64), ()>,
    /// Each with the size of its text.
    trusted: moka::sync::Cache<Fingerprint, (Arc<Trusted>, u32)>,
    turns: moka::sync::Cache<Registry, Arc<Semaphore>>,
}

#[derive(Clone)]
pub(super) struct Job {
    pub key: EvidenceKey,
    pub check: Arc<Check>,
    pub search: Arc<Search>,
}

pub(super) struct Served {
    pub evidence: Arc<Evidence>,
    /// The cache will serve it for so much longer, without asking the registry.
    pub time_left: Duration,
}

#[derive(Clone)]
struct Entry {
    evidence: Arc<Evidence>,
    loaded: Instant,
    age_when_loaded: Duration,
}

impl EvidenceCache {
    pub fn new(store: Option<Store>, lifetimes: Lifetimes, metrics: Metrics, budget: Arc<Budget>) -> Self {
        Self {
            store,
            lifetimes,
            metrics,
            budget,
            memory: Cache::builder()
                .max_capacity(MEMORY_BYTES)
                .weigher(weigh)
                .expire_after(lifetimes)
                .build(),
            refreshing: Cache::builder()
                .max_capacity(PENDING_KEYS)
                .time_to_live(REFRESH_RETRY.min(lifetimes.refresh))
                .build(),
            renewing: Cache::builder().max_capacity(PENDING_KEYS).time_to_live(lifetimes.failure).build(),
            turns: moka::sync::Cache::new(MAX_REGISTRIES),
            trusted: moka::sync::Cache::builder()
                .max_capacity(TRUSTED_BYTES)
                .weigher(|_, (_, bytes)| *bytes)
                .build(),
        }
    }

    /// Concurrent calls for one key share one load. What is in `refused` is served no longer than a
    /// failure, if the registry answers.
    #[tracing::instrument(name = "cache", level = "debug", skip_all, fields(repository = %job.key.repository, digest = %job.key.digest))]
    pub async fn get(&self, job: Job, purpose: Purpose, refused: &[Arc<Evidence>]) -> Result<Served, Fault> {
        let Lifetimes { pass, refresh, failure, .. } = self.lifetimes;
        let entry = match self.memory.get(&job.key).await {
            Some(entry) => entry,
            None => {
                if let Some(failure) = self.failure_for_scan(&job.key, purpose).await {
                    return Ok(Served { evidence: failure, time_left: Duration::ZERO });
                }
                let (this, job) = (self.clone(), job.clone());
                detached(async move {
                    let entry =
                        this.memory.try_get_with_by_ref(&job.key, Box::pin(this.load(&job, pass))).await;
                    // The cache makes room lazily, and a few large statements would be far too many.
                    this.memory.run_pending_tasks().await;
                    entry
                })
                .await?
            }
        };
        let is_refused = refused.iter().any(|refused| Arc::ptr_eq(refused, &entry.evidence));
        // Nobody waits for a scan, so it does not go on with evidence that is due for a refresh.
        let renewal = match purpose {
            Purpose::Scan { renewal: Some(renewal), .. } => Some(renewal),
            Purpose::Scan { failure_age, .. } if is_refused => {
                Some(Renewal { round: 0, older_than: failure.max(failure_age) })
            }
            Purpose::Request | Purpose::Probe if is_refused => {
                Some(Renewal { round: 0, older_than: failure })
            }
            Purpose::Scan { .. } => Some(Renewal { round: 0, older_than: refresh }),
            Purpose::Request | Purpose::Probe => None,
        };
        if let Some(Renewal { round, older_than }) =
            renewal.filter(|renewal| entry.age() >= renewal.older_than)
        {
            let this = self.clone();
            let renew = async move {
                this.renewing
                    .get_with(
                        (job.key.clone(), round),
                        Box::pin(this.clone().refresh(job.clone(), older_than)),
                    )
                    .await;
                Ok(this.memory.get(&job.key).await)
            };
            return Ok(self.serve(detached(renew).await?.unwrap_or(entry), is_refused));
        }
        let is_due = entry.evidence.is_complete && entry.age() >= refresh;
        if is_due && self.refreshing.entry_by_ref(&job.key).or_insert(()).await.is_fresh() {
            tokio::spawn(self.clone().refresh(job, refresh));
        }
        Ok(self.serve(entry, is_refused))
    }

    fn serve(&self, entry: Entry, is_refused: bool) -> Served {
        let Lifetimes { pass, refresh, failure, .. } = self.lifetimes;
        let lifetime = if is_refused || !entry.evidence.is_complete { failure } else { pass.min(refresh) };
        Served { time_left: entry.time_left(lifetime), evidence: entry.evidence }
    }

    /// Such a failure is too old for admission, so it is kept out of memory.
    async fn failure_for_scan(&self, key: &EvidenceKey, purpose: Purpose) -> Option<Arc<Evidence>> {
        let Purpose::Scan { failure_age, .. } = purpose else { return None };
        let kept = lease::attempt(self.store.as_ref()?.evidence(key, limits::SMALL_BYTES)).await?;
        let Kept::Evidence(StoredEvidence { evidence, age }) = kept else { return None };
        (!evidence.is_complete && age < failure_age).then(|| Arc::new(evidence))
    }

    async fn refresh(self, job: Job, oldest_pass: Duration) {
        match self.load(&job, oldest_pass).await {
            Ok(entry) => self.memory.insert(job.key, entry).await,
            Err(fault) => {
                tracing::warn!("serving old evidence for {}@{}: {fault}", job.key.repository, job.key.digest)
            }
        }
    }

    async fn load(&self, job: &Job, oldest_pass: Duration) -> Result<Entry, Fault> {
        let turns = self
            .turns
            .get_with_by_ref(job.key.repository.registry(), || Arc::new(Semaphore::new(LOADS_PER_REGISTRY)));
        let too_busy =
            |_| Fault::new(Reason::RegistryUnreachable, "Too many images are waiting for this registry");
        let _turn = tokio::time::timeout(VERIFY_TIME, turns.acquire()).await.map_err(too_busy)?;
        let share = &self.budget.share();
        let Some(store) = &self.store else { return self.verify(job, share).await.map(Entry::from) };
        let fresh = Freshness {
            pass: oldest_pass.min(self.lifetimes.pass),
            failure: self.lifetimes.failure.min(oldest_pass),
        };
        match lease::take_turn(store, &job.key, fresh, share).await {
            Turn::Stored(StoredEvidence { evidence, age }) => {
                Ok(Entry { age_when_loaded: age, ..evidence.into() })
            }
            Turn::Ours(lease) => lease.hold(&job.check, self.verify(job, share)).await.map(Entry::from),
            Turn::Alone => self.verify(job, share).await.map(Entry::from),
        }
    }

    #[tracing::instrument(level = "debug", skip_all)]
    async fn verify(&self, Job { check, search, .. }: &Job, share: &Share<'_>) -> Result<Evidence, Fault> {
        let parse = || {
            let bytes = (ENTRY_BYTES + check.anchors.text_bytes()).try_into().unwrap_or(u32::MAX);
            Trusted::new(check).map(|trusted| (Arc::new(trusted), bytes))
        };
        let (trusted, _) =
            self.trusted.try_get_with(check.anchors.fingerprint(), parse).map_err(Arc::unwrap_or_clone)?;
        let too_slow = |_| Err(Fault::new(Reason::RegistryUnreachable, "The registry is too slow"));
        let result = tokio::time::timeout(VERIFY_TIME, search.verify(check, &trusted, share))
            .await
            .unwrap_or_else(too_slow);
        self.metrics.verification(
            result.as_ref().map_or("fault", |found| if found.is_complete { "pass" } else { "fail" }),
        );
        result
    }
}

impl Entry {
    fn age(&self) -> Duration {
        self.age_when_loaded + self.loaded.elapsed()
    }

    fn time_left(&self, lifetime: Duration) -> Duration {
        lifetime.saturating_sub(self.age()).min(self.evidence.time_left().unwrap_or(Duration::MAX))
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
        let lifetime = if entry.evidence.is_complete { self.pass } else { self.failure };
        Some(entry.time_left(lifetime))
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
    let Evidence { signatures, attestations, rejections, details, .. } = &*entry.evidence;
    let items = signatures.len() + attestations.len() + rejections.len();
    let details: usize = details.values().map(Details::text_bytes).sum();
    let evidence = entry.evidence.statement_bytes() + details + ENTRY_BYTES * items;
    (ENTRY_BYTES + key.repository.path().len() + evidence).try_into().unwrap_or(u32::MAX)
}
