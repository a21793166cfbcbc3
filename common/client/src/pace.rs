//! How often a shim calls the service when nothing happens. Simulated shims keep the same pace.

use std::time::Duration;

use backon::{BackoffBuilder as _, ExponentialBackoff, ExponentialBuilder};

/// An inventory report that says nothing has changed.
pub const HEARTBEAT: Duration = Duration::from_secs(10);
/// Findings are fetched again though their version is the same, since some depend on the date.
pub const FINDINGS: Duration = Duration::from_secs(1800);

/// Jitter makes each pause up to twice as long as these.
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_millis(1500);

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
