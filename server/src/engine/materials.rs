//! Trust material from outside. A request gets the last good copy; fetching again is done apart.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use countersign_decision::Reason;
use countersign_policy::{Fault, Fingerprint, Material, PolicySet, Prerequisite, Source};
use countersign_store::{Store, StoredMaterial};
use countersign_support::process::causes;
use countersign_trust::Fetcher;
use futures::future::join_all;
use jiff::Timestamp;
use moka::future::Cache;

use super::{detached, lease};
use crate::metrics::Metrics;

const LOAD_TIME: Duration = Duration::from_millis(500);
const MAX_SOURCES: u64 = 10_000;
/// How soon a fetch that failed is tried again, and another replica's fetch is noticed.
const CHECK_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Materials {
    fetcher: Arc<Fetcher>,
    store: Option<Store>,
    refresh_after: Duration,
    metrics: Metrics,
    copies: Cache<Fingerprint, Held>,
}

#[derive(Clone)]
struct Held {
    material: Arc<Material>,
    memory: Arc<str>,
    /// None for the built-in one.
    fetched_at: Option<Timestamp>,
}

impl Materials {
    pub(super) fn new(
        fetcher: Fetcher,
        store: Option<Store>,
        refresh_after: Duration,
        metrics: Metrics,
    ) -> Self {
        Self { fetcher: Arc::new(fetcher), store, refresh_after, metrics, copies: Cache::new(MAX_SOURCES) }
    }

    pub(super) async fn get(
        &self,
        source: &Arc<Source>,
        fingerprint: Fingerprint,
    ) -> Result<Arc<Material>, Fault> {
        Ok(self.copy(source, fingerprint).await?.material)
    }

    /// None if it takes long to load.
    pub async fn at_hand(&self, source: &Arc<Source>, fingerprint: Fingerprint) -> Option<Arc<Material>> {
        tokio::time::timeout(LOAD_TIME, self.get(source, fingerprint)).await.ok()?.ok()
    }

    /// What each source of the image policies holds now. One that takes long to load is left out.
    pub async fn held(&self, policies: &PolicySet) -> HashMap<Fingerprint, Fingerprint> {
        let sources: HashMap<_, _> = policies
            .policies()
            .flat_map(|policy| &policy.sources)
            .map(|(source, key)| (*key, source))
            .collect();
        let held = async |(key, source): (Fingerprint, &Arc<Source>)| {
            Some((key, self.at_hand(source, key).await?.fingerprint()))
        };
        join_all(sources.into_iter().map(held)).await.into_iter().flatten().collect()
    }

    pub fn check_interval(&self) -> Duration {
        CHECK_INTERVAL.min(self.refresh_after).max(Duration::from_millis(100))
    }

    /// Fetches what is due, and says how it went for each source.
    pub async fn refresh(&self, policies: &PolicySet) -> Vec<(String, Result<(), Fault>)> {
        let sources = policies
            .prerequisites()
            .iter()
            .filter_map(|(_, prerequisite)| Prerequisite::source(prerequisite));
        let sources: HashMap<_, _> = sources.map(|source| (source.fingerprint(), source)).collect();
        let refresh = async |(fingerprint, source): (Fingerprint, &Arc<Source>)| {
            let result = self.refresh_one(source, fingerprint).await;
            (source.to_string(), result)
        };
        let mut results = join_all(sources.into_iter().map(refresh)).await;
        results.sort_by(|a, b| a.0.cmp(&b.0));
        self.metrics.trust(results.iter().map(|(name, result)| (name.clone(), result.is_err())).collect());
        results
    }

    async fn refresh_one(&self, source: &Arc<Source>, fingerprint: Fingerprint) -> Result<(), Fault> {
        let mut copy = self.copy(source, fingerprint).await?;
        if !self.fetcher.should_refresh(source) {
            return Ok(());
        }
        if let Some(newer) = self.stored(source).await.filter(|stored| stored.fetched_at > copy.fetched_at) {
            copy = newer;
            self.copies.insert(fingerprint, copy.clone()).await;
        }
        if copy
            .fetched_at
            .is_none_or(|time| Timestamp::now().duration_since(time).unsigned_abs() >= self.refresh_after)
        {
            self.copies.insert(fingerprint, self.fetch(source, &copy.memory).await?).await;
        }
        Ok(())
    }

    async fn copy(&self, source: &Arc<Source>, fingerprint: Fingerprint) -> Result<Held, Fault> {
        if let Some(copy) = self.copies.get(&fingerprint).await {
            return Ok(copy);
        }
        let (this, source) = (self.clone(), Arc::clone(source));
        detached(async move { this.copies.try_get_with(fingerprint, Box::pin(this.load(&source))).await })
            .await
    }

    async fn load(&self, source: &Source) -> Result<Held, Fault> {
        let built_in = |text: &str| Held {
            material: Arc::new(text.to_owned().into()),
            memory: "".into(),
            fetched_at: None,
        };
        match (self.stored(source).await, self.fetcher.built_in(source)) {
            (Some(stored), _) => Ok(stored),
            (None, Some(text)) => Ok(built_in(text)),
            (None, None) => self.fetch(source, "").await,
        }
    }

    async fn stored(&self, source: &Source) -> Option<Held> {
        let StoredMaterial { content, memory, fetched_at } =
            lease::attempt(self.store.as_ref()?.material(self.fetcher.key(source))).await??;
        Some(Held {
            material: Arc::new(String::from_utf8(content).ok()?.into()),
            memory: memory.into(),
            fetched_at: Some(fetched_at),
        })
    }

    async fn fetch(&self, source: &Source, memory: &str) -> Result<Held, Fault> {
        let fetched = self.fetcher.fetch(source, memory).await;
        let fetched = fetched.map_err(|error| {
            Fault::new(Reason::TrustUnavailable, format!("Cannot fetch {source}: {}", causes(error.as_ref())))
        })?;
        if let Some(store) = &self.store {
            lease::attempt(store.save_material(self.fetcher.key(source), &fetched.text, &fetched.memory))
                .await;
        }
        Ok(Held {
            material: Arc::new(fetched.text.into()),
            memory: fetched.memory.into(),
            fetched_at: Some(Timestamp::now()),
        })
    }
}
