//! The one path to a verdict: plan, meet the needs, decide. Admission and `check` both take it.

mod evidence;
mod identity;
mod indexes;
mod lease;
mod lifetimes;
pub mod loans;
mod materials;
mod memo;
mod prerequisites;
mod revoked_indexes;
mod signatures;

use std::collections::HashSet;
use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use countersign_decision::Reason;
use countersign_policy::{
    Assessment, Evidence, Fact, Facts, Fault, Fingerprint, Material, Need, PolicySet, Question, Ruling,
    advance, decide,
};
use countersign_rules::Evaluator;
use countersign_store::{EvidenceKey, Store};
use countersign_trust::Fetcher;
use countersign_verify::{Budget, Client, Reach, Search};
use countersign_workload::{Credential, Digest, ImageRef, Registry};
use futures::stream::FuturesUnordered;
use futures::{FutureExt as _, StreamExt as _};
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;
use tracing::Instrument as _;

use evidence::{EvidenceCache, Job};
pub use identity::{NodeName, RunningImage};
use indexes::Indexes;
pub use lifetimes::Lifetimes;
use loans::Loans;
pub use materials::Materials;
use memo::Memo;
pub use prerequisites::lint;
pub use revoked_indexes::RevokedIndex;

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
    tags: Memo<Digest>,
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

/// The work for one image.
struct Lookup {
    reach: Reach,
    purpose: Purpose,
    refused: Vec<Arc<Evidence>>,
    /// Shared by the authorities, so that the image's signatures are fetched once.
    search: OnceLock<Arc<Search>>,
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
        let is_request = !matches!(purpose, Purpose::Scan { .. });
        let _busy = is_request.then(|| Arc::clone(&self.busy));
        if !is_request && Arc::strong_count(&self.busy) > 1 {
            tokio::time::sleep(YIELD_TIME).await;
        }
        let reach = self.reach_for(question.policies, purpose, given);
        let attempt = async |refused| {
            let lookup = Lookup { reach: reach.clone(), purpose, refused, search: OnceLock::new() };
            let mut facts = given.facts.clone();
            match tokio::time::timeout_at(deadline, self.gather(question, &lookup, &mut facts)).await {
                Ok(verdict) => (verdict, true),
                Err(_) => (decide(question, &facts), false),
            }
        };
        let (verdict, _) = attempt(Vec::new()).await;
        let refused = verdict.refused_evidence();
        if refused.is_empty() {
            return verdict;
        }
        // Complete evidence is kept as long as a pass, but a better attestation may have come since.
        match attempt(refused).await {
            (newer, true) => newer,
            (_, false) => verdict,
        }
    }

    /// What a tag points to, if the registry says so in time.
    pub async fn resolve(&self, policies: &PolicySet, image: &ImageRef, deadline: Instant) -> Option<Digest> {
        tokio::time::timeout_at(deadline, self.digest_of(policies, self.reach(policies), image.clone()))
            .await
            .ok()?
            .ok()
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

    async fn digest_of(&self, policies: &PolicySet, reach: Reach, image: ImageRef) -> Result<Digest, Fault> {
        // A preview of another mirror or login must neither use this answer nor give it.
        let terms = policies.registry_terms(image.repository().registry());
        let tag = Fingerprint::of_bytes(image.to_string().as_bytes());
        let key = reach.private_to_login(Fingerprint::join([tag, terms]));
        self.tags.get(key, async move { reach.resolve(&image).await }).await
    }

    async fn gather(&self, question: &Question<'_>, lookup: &Lookup, facts: &mut Facts) -> Assessment {
        let (mut asked, mut pending) = (HashSet::new(), FuturesUnordered::new());
        loop {
            let new = match advance(question, facts) {
                Ok(verdict) => return verdict,
                Err(needs) => needs.into_iter().filter(|need| asked.insert(need.key())),
            };
            pending.extend(
                new.map(|need| async move { (need.key(), self.meet(question.policies, need, lookup).await) }),
            );
            let Some((key, answer)) = pending.next().await else { return decide(question, facts) };
            facts.learn(key, answer);
        }
    }

    async fn meet(&self, policies: &PolicySet, need: Need, lookup: &Lookup) -> Result<Fact, Fault> {
        let (key, reach) = (need.key(), lookup.reach.clone());
        match need {
            Need::Digest(image) => self.digest_of(policies, reach, image).await.map(Fact::Digest),
            Need::Material(source, _) => self.materials.get(&source, key).await.map(Fact::Material),
            Need::Evidence(repository, digest, check) => {
                let is_probe = matches!(lookup.purpose, Purpose::Probe);
                let key = if is_probe { Fingerprint::join([key, policies.access_terms()]) } else { key };
                let key = EvidenceKey { repository, digest, fingerprint: reach.private_to_login(key) };
                let search = lookup
                    .search
                    .get_or_init(|| Arc::new(Search::new(reach, key.repository.clone(), key.digest.clone())));
                self.evidence
                    .get(Job { key, check, search: Arc::clone(search) }, lookup.purpose, &lookup.refused)
                    .await
                    .map(Fact::Evidence)
            }
            Need::Config(repository, digest) => {
                let key = reach
                    .private_to_login(Fingerprint::of_bytes(format!("{repository}@{digest}").as_bytes()));
                let fetch = async move {
                    Ok(Arc::new(countersign_verify::config_files(&reach, &repository, &digest).await?.into()))
                };
                self.configs.get(key, fetch).await.map(Fact::Material)
            }
            Need::Members(repository, digest) => {
                self.indexes.members(reach, repository, digest).await.map(Fact::Members)
            }
            Need::Rule { language, level, text, input } => {
                let is_repeatable = countersign_rules::is_repeatable(language, text.text());
                let rules = Arc::clone(&self.rules);
                let budget = Arc::clone(&self.budget);
                let evaluate = async move {
                    let _room = budget.room_for(input.text().len()).await;
                    rules.evaluate(language, level, text.text(), input.text()).await
                };
                if is_repeatable { self.rulings.get(key, evaluate).await } else { evaluate.await }
                    .map(Fact::Ruling)
            }
        }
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
