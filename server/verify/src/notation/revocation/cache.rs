//! Keeps answers, so that a signer's many images cost one question.

use std::sync::Arc;
use std::time::{Duration, Instant};

use countersign_policy::Fingerprint;
use jiff::Timestamp;
use moka::future::Cache;

use super::Asked;

/// A CA may publish a revocation before its last answer runs out.
const KEPT_FOR: Duration = Duration::from_secs(600);
/// A responder that is away must not hold up each image in turn.
const SILENCE_KEPT_FOR: Duration = Duration::from_secs(5);
const KEPT_BYTES: u64 = 96 << 20;
const ENTRY_BYTES: usize = 1024;

pub(super) trait Answer: Send + Sync + 'static {
    fn end(&self) -> Option<Timestamp>;

    /// What it takes in memory beyond a small entry.
    fn bytes(&self) -> usize {
        0
    }
}

pub(super) struct Answers<T>(Cache<Fingerprint, Asked<Arc<T>>>);

struct Lifetime;

impl<T: Answer> Answers<T> {
    pub fn new() -> Self {
        let weigh = |_: &Fingerprint, asked: &Asked<Arc<T>>| {
            (ENTRY_BYTES + asked.as_ref().map_or(0, |answer| answer.bytes())).try_into().unwrap_or(u32::MAX)
        };
        Self(Cache::builder().max_capacity(KEPT_BYTES).weigher(weigh).expire_after(Lifetime).build())
    }

    /// Those who want the same answer at once share one question.
    pub async fn get(&self, key: Fingerprint, ask: impl Future<Output = Asked<T>>) -> Asked<Arc<T>> {
        self.0.get_with(key, Box::pin(async { ask.await.map(Arc::new) })).await
    }
}

impl<T: Answer> moka::Expiry<Fingerprint, Asked<Arc<T>>> for Lifetime {
    fn expire_after_create(&self, _: &Fingerprint, asked: &Asked<Arc<T>>, _: Instant) -> Option<Duration> {
        let Ok(answer) = asked else { return Some(SILENCE_KEPT_FOR) };
        Some(answer.end().map_or(KEPT_FOR, countersign_decision::time_until).min(KEPT_FOR))
    }
}
