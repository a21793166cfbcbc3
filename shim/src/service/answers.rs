//! Lets requests that ask the service the same question share its answer.
//!
//! An answer serves whoever arrived before it ran out. It runs out at the time that the service grants,
//! counted from when the question was sent. So even an answer with no grant serves those who were waiting
//! by then, and nobody gets one that the service would not have given since they arrived.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use countersign_client::NoAnswer;
use countersign_proto::v1::DecideResponse;
use countersign_workload::Digest;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use prost::Message as _;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

/// A longer grant is cut to this.
const LONGEST_REUSE: Duration = Duration::from_secs(10);
const MEMORY_BYTES: u64 = 4 << 20;
/// What an entry takes beside its answer.
const ENTRY_BYTES: usize = 1024;

/// The answers for one state of the cluster. The next state begins with none.
pub struct Answers {
    revision: i64,
    has_ended: AtomicBool,
    /// The key is the hash of the question.
    entries: Cache<Digest, Entry>,
}

#[derive(Clone)]
struct Entry {
    /// Whoever holds the lock is asking the service, and the others wait their turn.
    slot: Arc<Mutex<Option<Kept>>>,
    answer_bytes: usize,
}

struct Kept {
    result: Result<DecideResponse, NoAnswer>,
    runs_out: Instant,
}

pub struct Answer {
    pub response: DecideResponse,
    /// The service gave it for another request.
    pub is_reused: bool,
}

impl Answers {
    pub fn new(revision: i64) -> Self {
        let entries = Cache::builder()
            .max_capacity(MEMORY_BYTES)
            .weigher(|_, entry: &Entry| (ENTRY_BYTES + entry.answer_bytes).try_into().unwrap_or(u32::MAX))
            .eviction_policy(EvictionPolicy::lru())
            .time_to_live(LONGEST_REUSE)
            .build();
        Self { revision, has_ended: AtomicBool::new(false), entries }
    }

    /// From now on every request asks for itself, since the shim may be missing a change.
    pub fn end(&self) {
        self.has_ended.store(true, Ordering::Relaxed);
    }

    /// Awaits `ask` only if no other request's answer will do.
    pub async fn get(
        &self,
        question: Digest,
        deadline: Instant,
        ask: impl Future<Output = Result<DecideResponse, NoAnswer>>,
    ) -> Result<Answer, NoAnswer> {
        let arrived = Instant::now();
        let new_entry = || Entry { slot: Arc::default(), answer_bytes: 0 };
        let slot = self.entries.get_with_by_ref(&question, new_entry).slot;
        // Most of the time is kept for a call of its own, or a slow registry would look like the service's outage.
        let patience = deadline.saturating_duration_since(arrived) / 4;
        let Ok(mut kept) = timeout(patience, slot.lock()).await else { return ask.await.map(Answer::fresh) };
        if self.has_ended.load(Ordering::Relaxed) {
            drop(kept);
            return ask.await.map(Answer::fresh);
        }
        if let Some(kept) = kept.as_ref().filter(|kept| arrived < kept.runs_out) {
            return kept.result.clone().map(|response| Answer { response, is_reused: true });
        }

        let sent = Instant::now();
        let result = ask.await;
        let mut granted = Duration::ZERO;
        if let Ok(response) = &result {
            if response.revision != self.revision {
                self.end();
            }
            granted = granted_time(response);
            self.entries
                .insert(question, Entry { slot: Arc::clone(&slot), answer_bytes: response.encoded_len() });
        }
        // Such a result may only say that this request ran out of time, and others may have more.
        let may_have_timed_out =
            granted.is_zero() && sent.elapsed() >= deadline.saturating_duration_since(sent) / 2;
        if !may_have_timed_out {
            *kept = Some(Kept { result: result.clone(), runs_out: sent + granted });
        }
        result.map(Answer::fresh)
    }
}

impl Answer {
    pub fn fresh(response: DecideResponse) -> Self {
        Self { response, is_reused: false }
    }
}

fn granted_time(response: &DecideResponse) -> Duration {
    let granted = response.reusable_for.and_then(|time| Duration::try_from(time).ok());
    granted.unwrap_or_default().min(LONGEST_REUSE)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use futures::future::join_all;
    use tokio::time::{sleep, timeout_at};

    use super::*;

    const TIME_ALLOWED: Duration = Duration::from_secs(8);

    /// A service that takes `delay` to answer. The tests' clock moves only when every task waits.
    struct Service {
        answers: Answers,
        revision: i64,
        delay: Duration,
        grant: Duration,
        calls: AtomicUsize,
    }

    impl Service {
        fn granting(seconds: u64) -> Self {
            Self {
                answers: Answers::new(1),
                revision: 1,
                delay: Duration::from_millis(30),
                grant: Duration::from_secs(seconds),
                calls: AtomicUsize::new(0),
            }
        }

        async fn is_reused(&self, question: &str) -> bool {
            self.ask(question, TIME_ALLOWED).await.unwrap()
        }

        /// Says whether the answer was reused. None if there was none in time.
        async fn ask(&self, question: &str, time: Duration) -> Option<bool> {
            let deadline = Instant::now() + time;
            let ask = async {
                self.calls.fetch_add(1, Ordering::Relaxed);
                let too_late = |_| NoAnswer { cause: String::new(), is_outage: true };
                timeout_at(deadline, sleep(self.delay)).await.map_err(too_late)?;
                let reusable_for = self.grant.try_into().ok();
                Ok(DecideResponse { revision: self.revision, verdicts: Vec::new(), reusable_for })
            };
            let answer = self.answers.get(Digest::sha256(question.as_bytes()), deadline, ask).await;
            Some(answer.ok()?.is_reused)
        }

        async fn calls_for_a_burst(&self) -> usize {
            join_all((0..200).map(|_| self.is_reused("a"))).await;
            self.calls.load(Ordering::Relaxed)
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_serves_its_own_question_until_the_grant_runs_out() {
        let service = Service::granting(3);
        assert_eq!(service.calls_for_a_burst().await, 1);
        assert!(!service.is_reused("b").await);
        sleep(Duration::from_millis(2930)).await;
        assert!(service.is_reused("a").await);
        sleep(Duration::from_millis(10)).await;
        assert!(!service.is_reused("a").await);
    }

    #[tokio::test(start_paused = true)]
    async fn with_no_grant_an_answer_serves_only_those_who_waited_before_it_was_asked_for() {
        let service = Service::granting(0);
        let later = async {
            sleep(Duration::from_millis(10)).await;
            service.calls_for_a_burst().await
        };
        assert_eq!(tokio::join!(service.is_reused("a"), later), (false, 2));
        assert!(!service.is_reused("a").await);
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_of_another_revision_is_not_reused() {
        let service = Service { revision: 2, ..Service::granting(3) };
        assert_eq!(service.calls_for_a_burst().await, 200);
    }

    #[tokio::test(start_paused = true)]
    async fn whoever_waits_for_a_slow_call_keeps_time_for_its_own() {
        let service = Service { delay: Duration::from_secs(5), ..Service::granting(10) };
        assert_eq!(tokio::join!(service.is_reused("a"), service.is_reused("a")), (false, false));
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_that_runs_out_of_time_does_not_hand_that_to_those_behind_it() {
        let service = Service::granting(0);
        let first = service.ask("a", Duration::from_millis(5));
        let waiting = async {
            sleep(Duration::from_millis(1)).await;
            tokio::join!(service.ask("a", Duration::from_millis(25)), service.ask("a", TIME_ALLOWED))
        };
        assert_eq!(tokio::join!(first, waiting), (None, (None, Some(false))));
    }
}
