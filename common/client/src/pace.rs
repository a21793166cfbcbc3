//! How often a shim calls the service when nothing happens. Simulated shims keep the same pace.

use std::time::Duration;

use backon::{BackoffBuilder as _, ExponentialBackoff, ExponentialBuilder};

/// An inventory report that says nothing has changed.
pub const HEARTBEAT: Duration = Duration::from_secs(10);
const PASSES: Duration = Duration::from_secs(5);
/// Every pass is fetched again, so that what has stopped running is forgotten.
pub const ALL_PASSES: Duration = Duration::from_secs(600);
/// Findings are published again, which repairs reports and notices that their CRD has been installed.
pub const FINDINGS: Duration = Duration::from_secs(120);

/// Jitter makes each pause up to twice as long as these.
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_millis(1500);

/// Until the next `GetPasses`. A revision wakes every shim at once, and at a fixed interval they would stay in step.
pub fn until_passes() -> Duration {
    PASSES.mul_f64(rand::random_range(0.2..1.8))
}

/// The growing pause before each new `Watch`.
pub struct Retry(ExponentialBackoff);

impl Default for Retry {
    fn default() -> Self {
        let pauses = ExponentialBuilder::new().with_min_delay(FIRST_RETRY).with_max_delay(LONGEST_RETRY);
        // Without jitter, a whole fleet would come back to a restarted service at once.
        Self(pauses.with_jitter().without_max_times().build())
    }
}

impl Retry {
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.0.next().unwrap_or(LONGEST_RETRY)).await;
    }
}
