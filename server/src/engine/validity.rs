//! How long the service would go on giving the same verdict, unless a document changes.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use countersign_decision::time_until;
use countersign_policy::Assessment;
use tokio::time::Instant;

/// Each fact that a verdict rests on may bring its end forward.
pub(super) struct Validity(Mutex<Instant>);

impl Validity {
    pub fn at_most(time: Duration) -> Self {
        const LONGEST: Duration = Duration::from_secs(3600);
        Self(Mutex::new(Instant::now() + time.min(LONGEST)))
    }

    pub fn limit_to(&self, time_left: Duration) {
        let Some(sooner) = Instant::now().checked_add(time_left) else { return };
        let mut end = self.lock();
        *end = sooner.min(*end);
    }

    /// Also counts the ends of the exceptions and signatures that the assessment rests on.
    pub fn end_for(&self, assessment: &Assessment) -> Instant {
        for report in &assessment.policies {
            let exception_ends = report.exception.as_ref().map(|exception| exception.expires);
            let pass_ends = report.result.as_ref().ok().and_then(|pass| pass.expires);
            for end in exception_ends.into_iter().chain(pass_ends) {
                self.limit_to(time_until(end));
            }
        }
        *self.lock()
    }

    fn lock(&self) -> MutexGuard<'_, Instant> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
