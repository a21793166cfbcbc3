//! Bounds the memory that large attestations take while they are downloaded, checked, stored and judged.
//!
//! Each step makes a few copies of one. So they take turns, by their size, and small things never wait.
//! Downloads have room of their own, so that a slow registry holds up nothing else.

use std::sync::{Arc, PoisonError};

use countersign_workload::Registry;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

use crate::limits;

const MAX_REGISTRIES: u64 = 10_000;

pub struct Budget {
    work: Arc<Semaphore>,
    /// Only one reader of stored evidence waits for room at a time. What is in memory already then gets
    /// its turn before the others, and does not pile up.
    readers: Mutex<()>,
    downloads: Arc<Semaphore>,
    downloads_by_registry: moka::sync::Cache<Registry, Arc<Semaphore>>,
}

/// The room that one verification has. It is given back when this is dropped.
///
/// It is also given back before each wait for more, since two that each held a part would wait for each other.
pub struct Share<'a> {
    budget: &'a Budget,
    held: std::sync::Mutex<Option<OwnedSemaphorePermit>>,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            work: Arc::new(Semaphore::new(limits::BYTES_IN_FLIGHT)),
            readers: Mutex::default(),
            downloads: Arc::new(Semaphore::new(limits::BYTES_IN_DOWNLOAD)),
            downloads_by_registry: moka::sync::Cache::new(MAX_REGISTRIES),
        }
    }
}

impl Budget {
    pub fn share(&self) -> Share<'_> {
        Share { budget: self, held: std::sync::Mutex::default() }
    }

    /// Waits for room to work on something that is in memory already.
    pub async fn room_for(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        take(&self.work, bytes).await
    }
}

impl Share<'_> {
    /// Waits for room to read this much stored evidence.
    pub async fn reserve(&self, bytes: usize) {
        self.release();
        let _first_in_line = self.budget.readers.lock().await;
        self.hold(self.budget.room_for(bytes).await);
    }

    /// Waits for room to download this much, and afterwards for room to work on it.
    pub(crate) async fn download<T>(
        &self,
        registry: &Registry,
        bytes: usize,
        download: impl Future<Output = T>,
    ) -> T {
        if bytes <= limits::SMALL_BYTES {
            return download.await;
        }
        self.release();
        let new = || Arc::new(Semaphore::new(limits::BYTES_IN_FLIGHT));
        let of_registry = self.budget.downloads_by_registry.get_with_by_ref(registry, new);
        let _registrys_room = take(&of_registry, bytes).await;
        let _room = take(&self.budget.downloads, bytes).await;
        let downloaded = download.await;
        self.hold(self.budget.room_for(bytes).await);
        downloaded
    }

    pub fn release(&self) {
        self.hold(None);
    }

    fn hold(&self, room: Option<OwnedSemaphorePermit>) {
        *self.held.lock().unwrap_or_else(PoisonError::into_inner) = room;
    }
}

/// What is larger than all the room takes all of it.
async fn take(room: &Arc<Semaphore>, bytes: usize) -> Option<OwnedSemaphorePermit> {
    if bytes <= limits::SMALL_BYTES {
        return None;
    }
    let bytes = u32::try_from(bytes.min(limits::BYTES_IN_FLIGHT)).unwrap_or(u32::MAX);
    Arc::clone(room).acquire_many_owned(bytes).await.ok()
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use futures::FutureExt as _;

    use super::*;

    const OVER_HALF: usize = limits::BYTES_IN_FLIGHT / 2 + 1;

    fn can_download(share: &Share<'_>, host: &str, bytes: usize) -> bool {
        share.download(&host.parse().unwrap(), bytes, ready(())).now_or_never().is_some()
    }

    #[test]
    fn large_things_take_turns_and_small_ones_never_wait() {
        let budget = Budget::default();
        let first = budget.share();
        assert!(can_download(&first, "a.example", OVER_HALF));
        assert!(!can_download(&budget.share(), "b.example", OVER_HALF));
        assert!(budget.share().reserve(OVER_HALF).now_or_never().is_none());
        assert!(can_download(&budget.share(), "a.example", limits::SMALL_BYTES));
        drop(first);
        assert!(can_download(&budget.share(), "a.example", usize::MAX));
    }

    #[test]
    fn a_small_share_does_not_cover_a_larger_download() {
        let budget = Budget::default();
        let (first, second) = (budget.share(), budget.share());
        assert!(can_download(&first, "a.example", OVER_HALF));
        assert!(can_download(&second, "a.example", limits::SMALL_BYTES + 1));
        assert!(!can_download(&second, "a.example", OVER_HALF));
    }

    #[test]
    fn a_slow_registry_holds_up_only_its_own_downloads() {
        let budget = Budget::default();
        let (share, slow) = (budget.share(), "slow.example".parse().unwrap());
        let mut stalled = Box::pin(share.download(&slow, usize::MAX, pending::<()>()));
        assert!(stalled.as_mut().now_or_never().is_none());
        assert!(!can_download(&budget.share(), "slow.example", OVER_HALF));
        assert!(can_download(&budget.share(), "other.example", usize::MAX));
        assert!(budget.room_for(usize::MAX).now_or_never().is_some());
    }
}
