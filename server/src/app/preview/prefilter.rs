//! Spares `promote` the workloads whose images all pass. A fleet has far fewer images than workloads.

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use countersign_decision::{Mode, Place, Subject};
use countersign_policy::{Document, PolicySet, Question, Region, Rollout, Selection};
use futures::{StreamExt as _, stream};
use tokio::time::Instant;

use crate::engine::{Engine, Given, Purpose};
use crate::fleet::Snapshot;
use crate::workload::Item;

const PARALLEL_IMAGES: usize = 32;

pub struct Prefilter<'a> {
    policy: &'a str,
    /// These are the fleet's policies, with this one enforced everywhere.
    strictest: PolicySet,
    /// Whether what runs matters too, beside what would on a restart.
    with_running: bool,
    passes: Mutex<HashMap<String, bool>>,
}

impl<'a> Prefilter<'a> {
    /// Returns None for a policy under which an image can pass in one workload and fail in another.
    pub fn new(snapshot: &Snapshot, policy: &'a str, with_running: bool) -> Option<Self> {
        snapshot.policies.policies().find(|known| known.name == policy && known.judges_images_alone())?;
        let everywhere = Rollout::NONE.with_mode(&Region::default(), Mode::Enforce);
        let strictest =
            snapshot.policies_with(&Document::from_body(&everywhere.to_json(policy)).ok()?).ok()?;
        Some(Self { policy, strictest, with_running, passes: Mutex::default() })
    }

    /// Keeps the workloads that have an image with a finding, and those for which a pin may be news.
    pub(super) async fn retain_suspects(
        &self,
        engine: &Engine,
        after: &PolicySet,
        items: &mut Vec<Item<'_>>,
        deadline: Instant,
    ) {
        // Where the policy is off, its images may be on a registry that hangs.
        items.retain(|item| self.applies_to(item, after));
        let new: HashSet<String> = {
            let known = self.known();
            let images = items.iter().flat_map(|item| self.images(item));
            images.filter(|image| !known.contains_key(*image)).cloned().collect()
        };
        let subject = &Subject::bare();
        let judge = |image: String| async move {
            let question = Question {
                selection: Selection::Enforced(self.policy),
                ..Question::new(&self.strictest, Place::nowhere(), subject, &image)
            };
            let verdict = engine.judge(&question, Purpose::Request, &Given::default(), deadline).await;
            self.known().insert(image, verdict.findings.is_empty());
        };
        stream::iter(new).for_each_concurrent(PARALLEL_IMAGES, judge).await;
        let known = self.known();
        let has_finding = |item: &Item<'_>| self.images(item).any(|image| known.get(image) != Some(&true));
        items.retain(|item| has_finding(item) || item.reported.has_own_controller);
    }

    fn applies_to(&self, item: &Item<'_>, policies: &PolicySet) -> bool {
        let staging = policies.rollout(self.policy).staging(Mode::Enforce, &item.cluster.labels);
        item.is_judged(policies) && staging.mode(Some(&item.reported.namespace_labels)).is_some()
    }

    fn images<'b>(&self, item: &'b Item<'_>) -> impl Iterator<Item = &'b String> + use<'b> {
        let running = if self.with_running { item.reported.running.as_slice() } else { &[] };
        item.reported.on_restart.iter().chain(running).map(|container| &container.image)
    }

    fn known(&self) -> MutexGuard<'_, HashMap<String, bool>> {
        self.passes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
