//! Sheds load fairly, so that one cluster cannot starve the rest.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use countersign_store::ClusterId;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::{App, Error, Result};

/// A cluster may send this many seconds' worth at once, as when a node's Pods all restart.
const BURST_SECONDS: NonZeroU32 = NonZeroU32::MIN.saturating_add(4);

/// This many shims at once are sent all their passes or findings.
const BACKGROUND_TURNS: usize = 2;
/// Work that takes longer goes on beside the others, so that a silent connection holds up nobody.
const LONGEST_TURN: Duration = Duration::from_secs(1);

pub struct Load {
    background: Semaphore,
    capacity: usize,
    in_progress: Mutex<HashMap<ClusterId, usize>>,
    rates: DefaultKeyedRateLimiter<ClusterId>,
}

/// A request in progress.
pub(super) struct Turn<'a>(&'a Load, ClusterId);

impl App {
    /// Counts a request of the cluster's as in progress, unless it must be shed.
    pub(super) fn take_turn(&self, cluster: ClusterId) -> Result<Turn<'_>> {
        self.load.admit(cluster).inspect_err(|_| self.metrics.shed())
    }
}

impl Load {
    pub fn new(capacity: NonZeroU32, rate: NonZeroU32) -> Self {
        let quota = Quota::per_second(rate).allow_burst(rate.saturating_mul(BURST_SECONDS));
        Self {
            background: Semaphore::new(BACKGROUND_TURNS),
            capacity: capacity.get() as usize,
            in_progress: Mutex::default(),
            rates: RateLimiter::keyed(quota),
        }
    }

    /// A scan sends every shim for its results, which must not take all cores and connections from admission.
    pub(super) async fn in_background<T>(&self, work: impl Future<Output = T>) -> T {
        let turn = self.background.acquire().await;
        let mut work = std::pin::pin!(work);
        if let Ok(done) = timeout(LONGEST_TURN, &mut work).await {
            return done;
        }
        drop(turn);
        work.await
    }

    /// Each busy cluster has an equal share of the capacity, and one share is kept for a cluster that is not busy yet.
    fn admit(&self, cluster: ClusterId) -> Result<Turn<'_>> {
        if self.rates.check_key(&cluster).is_err() {
            return Err(Error::OverRate);
        }
        let mut in_progress = self.lock();
        let share = (self.capacity / (in_progress.len() + 1)).max(1);
        let own = in_progress.entry(cluster).or_default();
        if *own >= share {
            return Err(Error::OverShare);
        }
        *own += 1;
        Ok(Turn(self, cluster))
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<ClusterId, usize>> {
        self.in_progress.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut in_progress = self.0.lock();
        if *in_progress.entry(self.1).and_modify(|count| *count -= 1).or_default() == 0 {
            in_progress.remove(&self.1);
        }
    }
}
