//! The one path to a verdict: plan, meet the needs, decide. Admission and `check` both take it.

mod evidence;
mod lease;
mod lifetimes;
mod tags;

use std::sync::Arc;

use countersign_policy::{
    Evidence, Facts, Fault, Fingerprint, Need, Question, Reason, Verdict, decide, plan,
};
use countersign_store::Store;
use countersign_verify::Client;
use countersign_workload::Digest;
use futures::StreamExt as _;
use futures::stream::FuturesUnordered;
use tokio::time::Instant;

use evidence::{EvidenceCache, Job};
pub use lifetimes::Lifetimes;
use tags::TagCache;

use crate::metrics::Metrics;

pub struct Engine {
    tags: TagCache,
    evidence: EvidenceCache,
}

enum Fact {
    Digest(Result<Digest, Fault>),
    Evidence(Fingerprint, Result<Arc<Evidence>, Fault>),
}

impl Engine {
    /// With no `store`, results are kept in memory only.
    pub fn new(client: Client, store: Option<Store>, lifetimes: Lifetimes, metrics: Metrics) -> Self {
        let client = Arc::new(client);
        Self {
            tags: TagCache::new(Arc::clone(&client), lifetimes.tag),
            evidence: EvidenceCache::new(client, store, lifetimes, metrics),
        }
    }

    /// Decides by `deadline` with the facts that have arrived. The rest go on arriving in the cache.
    pub async fn judge(&self, question: &Question<'_>, deadline: Instant) -> Verdict {
        let mut facts = Facts::default();
        tokio::time::timeout_at(deadline, self.gather(question, &mut facts)).await.ok();
        decide(question, &facts)
    }

    async fn gather(&self, question: &Question<'_>, facts: &mut Facts) {
        let attached = Arc::default();
        loop {
            let meet = |need| async {
                match need {
                    Need::Digest(image) => Fact::Digest(self.tags.resolve(image).await),
                    Need::Evidence { repository, digest, check } => {
                        let fingerprint = check.fingerprint();
                        let job = Job::new(repository, digest, check, Arc::clone(&attached));
                        Fact::Evidence(fingerprint, self.evidence.get(job).await)
                    }
                }
            };
            let mut pending: FuturesUnordered<_> = plan(question, facts).into_iter().map(meet).collect();
            if pending.is_empty() {
                return;
            }
            while let Some(fact) = pending.next().await {
                match fact {
                    Fact::Digest(digest) => facts.digest = Some(digest),
                    Fact::Evidence(fingerprint, evidence) => {
                        drop(facts.evidence.insert(fingerprint, evidence))
                    }
                }
            }
        }
    }
}

/// Runs shared work on a task of its own, so that a caller who leaves does not cancel it.
async fn detached<T: Send + 'static>(
    work: impl Future<Output = Result<T, Arc<Fault>>> + Send + 'static,
) -> Result<T, Fault> {
    tokio::spawn(work).await.map_err(interrupted)?.map_err(Arc::unwrap_or_clone)
}

fn interrupted(error: tokio::task::JoinError) -> Fault {
    tracing::error!("a verification was interrupted: {error}");
    Fault::new(Reason::Timeout, "The verification was interrupted")
}
