//! Meets a decision's needs, each from its own cache.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use countersign_policy::{
    Assessment, Evidence, Fact, Facts, Fault, Fingerprint, Need, PolicySet, Question, advance, decide,
};
use countersign_store::EvidenceKey;
use countersign_verify::{Reach, Search};
use futures::StreamExt as _;
use futures::stream::FuturesUnordered;

use super::evidence::Job;
use super::validity::Validity;
use super::{Engine, Purpose};

/// The work for one image.
pub(super) struct Lookup<'a> {
    pub reach: Reach,
    pub purpose: Purpose,
    pub refused: Vec<Arc<Evidence>>,
    /// Shared by the authorities, so that the image's signatures are fetched once.
    pub search: OnceLock<Arc<Search>>,
    pub validity: &'a Validity,
}

impl Engine {
    pub(super) async fn gather(
        &self,
        question: &Question<'_>,
        lookup: &Lookup<'_>,
        facts: &mut Facts,
    ) -> Assessment {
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
            if answer.is_err() {
                lookup.validity.limit_to(Duration::ZERO);
            }
            facts.learn(key, answer);
        }
    }

    async fn meet(&self, policies: &PolicySet, need: Need, lookup: &Lookup<'_>) -> Result<Fact, Fault> {
        let (key, reach) = (need.key(), lookup.reach.clone());
        match need {
            Need::Digest(image) => {
                let (digest, resolved) = self.digest_of(policies, reach, image).await?;
                lookup.validity.limit_to(self.lifetimes.tag.saturating_sub(resolved.elapsed()));
                Ok(Fact::Digest(digest))
            }
            Need::Material(source, _) => self.materials.get(&source, key).await.map(Fact::Material),
            Need::Evidence(repository, digest, check) => {
                let is_probe = matches!(lookup.purpose, Purpose::Probe);
                let key = if is_probe { Fingerprint::join([key, policies.access_terms()]) } else { key };
                let key = EvidenceKey { repository, digest, fingerprint: reach.private_to_login(key) };
                let search = lookup
                    .search
                    .get_or_init(|| Arc::new(Search::new(reach, key.repository.clone(), key.digest.clone())));
                let job = Job { key, check, search: Arc::clone(search) };
                let served = self.evidence.get(job, lookup.purpose, &lookup.refused).await?;
                lookup.validity.limit_to(served.time_left);
                Ok(Fact::Evidence(served.evidence))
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
                if is_repeatable {
                    return self.rulings.get(key, evaluate).await.map(Fact::Ruling);
                }
                lookup.validity.limit_to(Duration::ZERO);
                evaluate.await.map(Fact::Ruling)
            }
        }
    }
}
