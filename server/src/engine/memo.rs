//! Answers that are kept in memory only. Concurrent calls share one load, and faults are not kept.

use std::time::Duration;

use countersign_policy::{Fault, Fingerprint};
use moka::future::Cache;

const MEMORY_BYTES: u64 = 32 << 20;
const ENTRY_BYTES: usize = 400;

pub(super) struct Memo<T>(Cache<Fingerprint, T>);

impl<T: Clone + Send + Sync + 'static> Memo<T> {
    pub fn new(lifetime: Duration, extra_bytes: fn(&T) -> usize) -> Self {
        let weigh = move |_: &Fingerprint, value: &T| {
            (ENTRY_BYTES + extra_bytes(value)).try_into().unwrap_or(u32::MAX)
        };
        Self(Cache::builder().max_capacity(MEMORY_BYTES).weigher(weigh).time_to_live(lifetime).build())
    }

    pub async fn get(
        &self,
        key: Fingerprint,
        load: impl Future<Output = Result<T, Fault>> + Send + 'static,
    ) -> Result<T, Fault> {
        if let Some(value) = self.0.get(&key).await {
            return Ok(value);
        }
        let cache = self.0.clone();
        super::detached(async move { cache.try_get_with(key, Box::pin(load)).await }).await
    }
}
