//! How often a shim calls the service when nothing happens. Simulated shims keep the same pace.

use std::time::Duration;

/// An inventory report that says nothing has changed.
pub const HEARTBEAT: Duration = Duration::from_secs(10);
const PASSES: Duration = Duration::from_secs(5);
/// Every pass is fetched again, so that what has stopped running is forgotten.
pub const ALL_PASSES: Duration = Duration::from_secs(600);
/// Findings are published again, which repairs reports and notices that their CRD has been installed.
pub const FINDINGS: Duration = Duration::from_secs(120);

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(3);

/// Until the next `GetPasses`. A revision wakes every shim at once, and at a fixed interval they would stay in step.
pub fn until_passes() -> Duration {
    PASSES.mul_f64(rand::random_range(0.2..1.8))
}

/// The growing pause before each new `Watch`.
pub struct Retry(Duration);

impl Default for Retry {
    fn default() -> Self {
        Self(FIRST_RETRY)
    }
}

impl Retry {
    /// Spread out, or a whole fleet would come back to a restarted service at once.
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.0.mul_f64(rand::random_range(0.5..1.0))).await;
        self.0 = (self.0 * 2).min(LONGEST_RETRY);
    }
}
