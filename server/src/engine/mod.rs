//! The one path to a verdict: plan, meet the needs, decide. Admission and `check` both take it.

mod evidence;
mod identity;
mod indexes;
mod lease;
mod lifetimes;
pub mod loans;
mod materials;
mod memo;
mod needs;
mod prerequisites;
mod revoked_indexes;
mod signatures;
mod validity;

use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use countersign_decision::Reason;
use countersign_policy::{
    Assessment, Facts, Fault, Fingerprint, Material, PolicySet, Question, Ruling, decide,
};
use countersign_rules::Evaluator;
use countersign_store::Store;
use countersign_trust::Fetcher;
use countersign_verify::{Budget, Client, Reach};
use countersign_workload::{Credential, Digest, ImageRef, Registry};
use futures::FutureExt as _;
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;
use tracing::Instrument as _;

use evidence::EvidenceCache;
pub use identity::{NodeName, RunningImage};
use indexes::Indexes;
pub use lifetimes::Lifetimes;
use loans::Loans;
pub use materials::Materials;
use memo::Memo;
use needs::Lookup;
pub use prerequisites::lint;
pub use revoked_indexes::RevokedIndex;
use validity::Validity;

use crate::metrics::Metrics;

/// How long a scan waits before each image while requests are being answered.
const YIELD_TIME: Duration = Duration::from_millis(20);

pub struct Engine {
    /// Each request in progress holds a copy.
    busy: Arc<()>,
    client: Arc<Client>,
    rules: Arc<Evaluator>,
    budget: Arc<Budget>,
    store: Option<Store>,
    pub materials: Materials,
    pub loans: Loans,
    evidence: EvidenceCache,
    indexes: Indexes,
    revoked_indexes: watch::Sender<Arc<[RevokedIndex]>>,
    /// Held while `revoked_indexes` is renewed, so that an older list cannot overtake a newer one.
    announcing: Mutex<()>,
    lifetimes: Lifetimes,
    /// Each digest comes with the time at which the registry named it.
    tags: Memo<(Digest, Instant)>,
    configs: Memo<Arc<Material>>,
    config_digests: Memo<Arc<[Digest]>>,
    rulings: Memo<Ruling>,
}

/// What the caller has for one image.
#[derive(Clone, Default)]
pub struct Given {
    /// A cluster's logins for the image's repository.
    pub logins: Arc<[Credential]>,
    /// These are not looked up.
    pub facts: Facts,
}

#[derive(Clone, Copy)]
pub enum Purpose {
    /// Someone is waiting.
    Request,
    /// Someone is waiting to see whether other logins or mirrors work, so evidence is made anew for those.
    Probe,
    Scan {
        /// This is in requests a second to one registry.
        rate: NonZeroU32,
        renewal: Option<Renewal>,
        /// A failure that is younger will do, since the scan has a time of its own to look again.
        failure_age: Duration,
    },
}

/// Evidence is made again if it is older than this, once in each round.
#[derive(Clone, Copy)]
pub struct Renewal {
    pub round: i64,
    pub older_than: Duration,
}

impl Engine {
    /// With no `store`, results are kept in memory only.
    pub fn new(
        client: Client,
        fetcher: Fetcher,
        store: Option<Store>,
        lifetimes: Lifetimes,
        metrics: Metrics,
    ) -> Self {
        let budget = Arc::<Budget>::default();
        Self {
            busy: Arc::default(),
            client: Arc::new(client),
            rules: Arc::default(),
            materials: Materials::new(fetcher, store.clone(), lifetimes.trust, metrics.clone()),
            store: store.clone(),
            loans: Loans::new(store.clone()),
            indexes: Indexes::new(store.clone()),
            revoked_indexes: watch::Sender::default(),
            announcing: Mutex::default(),
            evidence: EvidenceCache::new(store, lifetimes, metrics, Arc::clone(&budget)),
            budget,
            lifetimes,
            tags: Memo::new(lifetimes.tag, |_| 0),
            configs: Memo::new(lifetimes.pass, |config| config.text().len()),
            config_digests: Memo::new(indexes::KEPT_FOR, |digests| indexes::DIGEST_BYTES * digests.len()),
            rulings: Memo::new(lifetimes.pass, |ruling| {
                if let Ruling::Fail(words) = ruling { words.len() } else { 0 }
            }),
        }
    }

    /// Decides by `deadline` with the facts that have arrived. The rest go on arriving in the cache.
    pub async fn judge(
        &self,
        question: &Question<'_>,
        purpose: Purpose,
        given: &Given,
        deadline: Instant,
    ) -> Assessment {
        self.judge_for_reuse(question, purpose, given, deadline).await.0
    }

    /// Also says until when a shim may reuse the verdict.
    pub async fn judge_for_reuse(
        &self,
        question: &Question<'_>,
        purpose: Purpose,
        given: &Given,
        deadline: Instant,
    ) -> (Assessment, Instant) {
        let is_request = !matches!(purpose, Purpose::Scan { .. });
        let _busy = is_request.then(|| Arc::clone(&self.busy));
        if !is_request && Arc::strong_count(&self.busy) > 1 {
            tokio::time::sleep(YIELD_TIME).await;
        }
        let reach = self.reach_for(question.policies, purpose, given);
        let validity = &Validity::at_most(self.lifetimes.reuse);
        let attempt = async |refused| {
            let lookup = Lookup { reach: reach.clone(), purpose, refused, search: OnceLock::new(), validity };
            let mut facts = given.facts.clone();
            match tokio::time::timeout_at(deadline, self.gather(question, &lookup, &mut facts)).await {
                Ok(verdict) => (verdict, true),
                Err(_) => {
                    validity.limit_to(Duration::ZERO);
                    (decide(question, &facts), false)
                }
            }
        };
        let (mut verdict, _) = attempt(Vec::new()).await;
        let refused = verdict.refused_evidence();
        // Complete evidence is kept as long as a pass, but a better attestation may have come since.
        if !refused.is_empty()
            && let (newer, true) = attempt(refused).await
        {
            verdict = newer;
        }
        let end = validity.end_for(&verdict);
        (verdict, end)
    }

    /// What a tag points to, if the registry says so in time.
    pub async fn resolve(&self, policies: &PolicySet, image: &ImageRef, deadline: Instant) -> Option<Digest> {
        let resolving = self.digest_of(policies, self.reach(policies), image.clone());
        let (digest, _) = tokio::time::timeout_at(deadline, resolving).await.ok()?.ok()?;
        Some(digest)
    }

    /// The digest under which a running image may have been signed.
    pub async fn identify(
        &self,
        policies: &PolicySet,
        running: &RunningImage,
        purpose: Purpose,
        given: &Given,
        deadline: Instant,
    ) -> Result<Digest, Fault> {
        let reach = self.reach_for(policies, purpose, given);
        let found =
            tokio::time::timeout_at(deadline, self.find_identity(policies, &reach, running).boxed()).await;
        found.map_err(|_| Fault::new(Reason::Timeout, "The answer did not come in time"))?
    }

    pub async fn ping(&self, policies: &PolicySet, registry: &Registry) -> Result<(), Fault> {
        self.reach(policies).ping(registry).await
    }

    /// Returns a client for a URL that is no registry's, under the same address guard.
    pub fn guarded_http(&self, policies: &PolicySet, url: &url::Url) -> Result<reqwest::Client, Fault> {
        self.client.guarded_http(url, policies.registries())
    }

    fn reach_for(&self, policies: &PolicySet, purpose: Purpose, given: &Given) -> Reach {
        let scan_rate = match purpose {
            Purpose::Request | Purpose::Probe => None,
            Purpose::Scan { rate, .. } => Some(rate),
        };
        Reach { scan_rate, forwarded: Arc::clone(&given.logins), ..self.reach(policies) }
    }

    /// With the service's own credentials.
    fn reach(&self, policies: &PolicySet) -> Reach {
        Reach {
            client: Arc::clone(&self.client),
            registries: Arc::clone(policies.registries()),
            forwarded: Arc::default(),
            scan_rate: None,
        }
    }

    /// Also returns when the registry said so.
    async fn digest_of(
        &self,
        policies: &PolicySet,
        reach: Reach,
        image: ImageRef,
    ) -> Result<(Digest, Instant), Fault> {
        // A preview of another mirror or login must neither use this answer nor give it.
        let terms = policies.registry_terms(image.repository().registry());
        let tag = Fingerprint::of_bytes(image.to_string().as_bytes());
        let key = reach.private_to_login(Fingerprint::join([tag, terms]));
        self.tags.get(key, async move { Ok((reach.resolve(&image).await?, Instant::now())) }).await
    }
}

/// Runs shared work on a task of its own, so that a caller who leaves does not cancel it.
async fn detached<T: Send + 'static>(
    work: impl Future<Output = Result<T, Arc<Fault>>> + Send + 'static,
) -> Result<T, Fault> {
    let interrupted = |error| {
        tracing::error!("a verification was interrupted: {error}");
        Fault::new(Reason::Timeout, "The verification was interrupted")
    };
    tokio::spawn(work.in_current_span()).await.map_err(interrupted)?.map_err(Arc::unwrap_or_clone)
}
