//! Turns a moment into a time to wait.

use std::time::Duration;

use jiff::Timestamp;

/// Zero once `end` has passed.
pub fn time_until(end: Timestamp) -> Duration {
    Duration::try_from(Timestamp::now().duration_until(end)).unwrap_or_default()
}
