//! Remembered passes: what lets a digest that passed and is running restart while the service or its registry is away.

pub mod sync;

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use countersign_proto::v1::{ImageVerdict, Outcome, RememberedPass, RememberedPasses, RunningImage};
use countersign_workload::ImageRef;
use jiff::Timestamp;

use crate::service::state::ClusterState;

/// After its admission, a pass is kept for this long though the inventory does not show it running.
const GRACE_SECONDS: i64 = 600;
/// With no inventory, nothing tells what runs.
const BLIND_SECONDS: i64 = 30 * 24 * 3600;
const MAX_PASSES: usize = 50_000;
/// Findings that say nothing of the image.
const OUTAGES: [&str; 4] = ["registry-unreachable", "registry-error", "timeout", "trust-unavailable"];
const OTHER_FAULTS: [&str; 4] = ["rule-error", "registry-denied", "image-not-found", "not-pinned"];

/// The finding of a revoked digest names no policy, so it is remembered under this name.
pub const NO_POLICY: &str = "";

/// A namespace, and an image in its normal form.
type Key = (String, String);

#[derive(Default)]
pub struct Passes(Mutex<Memory>);

#[derive(Default)]
struct Memory {
    by_digest: HashMap<Key, RememberedPass>,
    /// What each tag last led to.
    pins: HashMap<Key, String>,
    is_dirty: bool,
}

/// The faults for which a remembered pass stands in. A refusal or a missing tag is an answer.
pub fn is_outage(reason: &str) -> bool {
    OUTAGES.contains(&reason)
}

impl Passes {
    pub fn new(stored: RememberedPasses) -> Self {
        let mut memory = Memory::default();
        for mut pass in stored.passes {
            memory.pins.extend(
                std::mem::take(&mut pass.tags)
                    .into_iter()
                    .map(|tag| ((pass.namespace.clone(), tag), pass.image.clone())),
            );
            memory.by_digest.insert((pass.namespace.clone(), pass.image.clone()), pass);
        }
        Self(Mutex::new(memory))
    }

    /// What is remembered of the digest that `image` names, or else that its tag last led to.
    pub fn recall(&self, namespace: &str, image: &ImageRef) -> Option<RememberedPass> {
        let (memory, key) = (self.lock(), (namespace.to_owned(), normal(image)));
        let digest = if image.digest().is_some() { &key.1 } else { memory.pins.get(&key)? };
        memory.by_digest.get(&(key.0.clone(), digest.clone())).cloned()
    }

    /// From the service's verdict at admission, under the revision that `state` is of.
    pub fn learn(&self, state: &ClusterState, namespace: &str, written: &str, verdict: &ImageVerdict) {
        let Ok(written) = written.parse::<ImageRef>() else { return };
        let Some(digest) = written.digest().cloned().or_else(|| verdict.digest.parse().ok()) else { return };
        let (mut memory, key) = (self.lock(), (namespace.to_owned(), normal(&written.pinned(digest))));
        let is_admitted = verdict.outcome() != Outcome::Deny;
        let is_revoked = verdict.findings.iter().any(|finding| finding.reason == "revoked");
        let is_worth_keeping = (is_revoked
            || !verdict.passes.is_empty()
            || (is_admitted && verdict.findings.iter().any(|finding| !finding.exception.is_empty())))
            && memory.by_digest.len() < MAX_PASSES;
        if is_worth_keeping || memory.by_digest.contains_key(&key) {
            memory.update(state, &key, verdict).admitted = Timestamp::now().as_second();
            if is_admitted && written.digest().is_none() {
                let before = memory.pins.insert((key.0, normal(&written)), key.1.clone());
                memory.is_dirty |= before != Some(key.1);
            }
        }
    }

    /// From the scan. `running` is all that runs, or None with no inventory.
    fn sync(&self, state: &ClusterState, running: Option<&[RunningImage]>) {
        let (mut memory, now, mut live) =
            (self.lock(), Timestamp::now().as_second(), std::collections::HashSet::new());
        for RunningImage { namespace, image, written, verdict } in running.into_iter().flatten() {
            let Ok(image) = image.parse::<ImageRef>() else { continue };
            let key = (namespace.clone(), normal(&image));
            if let Some(verdict) = verdict {
                memory.update(state, &key, verdict);
                let is_admitted = verdict.outcome() != Outcome::Deny;
                // A pin from admission is newer, for as long as it is kept.
                for tag in written
                    .iter()
                    .filter_map(|tag| tag.parse::<ImageRef>().ok())
                    .filter(|tag| is_admitted && tag.digest().is_none())
                {
                    memory.pins.entry((namespace.clone(), normal(&tag))).or_insert_with(|| key.1.clone());
                }
            }
            live.insert(key);
        }
        let (Memory { by_digest, pins, is_dirty }, kept_for) =
            (&mut *memory, if running.is_some() { GRACE_SECONDS } else { BLIND_SECONDS });
        let before = by_digest.len();
        by_digest.retain(|key, pass| live.contains(key) || now - pass.admitted < kept_for);
        pins.retain(|(namespace, _), image| by_digest.contains_key(&(namespace.clone(), image.clone())));
        *is_dirty |= by_digest.len() != before;
    }

    /// Takes in what the cluster's other shims have admitted of late, which no scan may ever tell of.
    /// Says whether we have admitted something that `shared` lacks.
    fn merge(&self, shared: RememberedPasses) -> bool {
        let (shared, now) = (Self::new(shared), Timestamp::now().as_second());
        let (theirs, mut ours) = (shared.lock(), self.lock());
        ours.adopt(&theirs, now);
        let is_shared = |key: &Key, pass: &RememberedPass| {
            theirs
                .by_digest
                .get(key)
                .is_some_and(|known| pass.revoked.keys().all(|policy| known.revoked.contains_key(policy)))
        };
        let is_recent =
            |key: &Key| ours.by_digest.get(key).is_some_and(|pass| now - pass.admitted < GRACE_SECONDS);
        ours.by_digest.iter().any(|(key, pass)| is_recent(key) && !is_shared(key, pass))
            || ours.pins.iter().any(|(tag, image)| {
                theirs.pins.get(tag) != Some(image) && is_recent(&(tag.0.clone(), image.clone()))
            })
    }

    /// Whether anything has changed since this was last asked.
    fn take_dirty(&self) -> bool {
        std::mem::take(&mut self.lock().is_dirty)
    }

    fn snapshot(&self) -> RememberedPasses {
        let memory = self.lock();
        let mut passes = memory.by_digest.clone();
        for ((namespace, tag), image) in &memory.pins {
            passes.entry((namespace.clone(), image.clone())).and_modify(|pass| pass.tags.push(tag.clone()));
        }
        RememberedPasses { passes: passes.into_values().collect() }
    }

    fn lock(&self) -> MutexGuard<'_, Memory> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Memory {
    /// Our own judgement of a policy stands.
    fn adopt(&mut self, theirs: &Self, now: i64) {
        let recent = |memory: &Self, key: &Key| {
            memory
                .by_digest
                .get(key)
                .map(|pass| pass.admitted)
                .filter(|admitted| now - admitted < GRACE_SECONDS)
        };
        for (tag, image) in &theirs.pins {
            let own = self.pins.get(tag).and_then(|own| recent(self, &(tag.0.clone(), own.clone())));
            if recent(theirs, &(tag.0.clone(), image.clone())) > own {
                self.is_dirty |= self.pins.insert(tag.clone(), image.clone()).as_ref() != Some(image);
            }
        }
        for (key, other) in theirs.by_digest.iter().filter(|(key, _)| recent(theirs, key).is_some()) {
            let before = self.by_digest.get(key).cloned();
            let pass = self.by_digest.entry(key.clone()).or_insert_with(|| other.clone());
            // Theirs must not come to look newer than a revocation.
            if pass.revocations.iter().all(|id| other.revocations.contains(id)) {
                pass.passes.extend(
                    other.passes.iter().filter(|new| !pass.revoked.contains_key(&new.policy)).cloned(),
                );
                other.revoked.iter().for_each(|(policy, &is_revoked)| {
                    _ = pass.revoked.entry(policy.clone()).or_insert(is_revoked)
                });
                let signers: Vec<_> =
                    other.signers.iter().filter(|signer| !pass.signers.contains(signer)).cloned().collect();
                pass.signers.extend(signers);
                pass.admitted = pass.admitted.max(other.admitted);
            }
            self.is_dirty |= before.as_ref() != Some(pass);
        }
    }

    /// A policy that failed loses its pass. One that met a fault, or was not asked, keeps it.
    fn update(&mut self, state: &ClusterState, key: &Key, verdict: &ImageVerdict) -> &mut RememberedPass {
        let pass = self.by_digest.entry(key.clone()).or_insert_with(|| RememberedPass {
            namespace: key.0.clone(),
            image: key.1.clone(),
            ..Default::default()
        });
        let (before, is_fault) =
            (pass.clone(), |reason: &str| is_outage(reason) || OTHER_FAULTS.contains(&reason));
        let failed = || verdict.findings.iter().filter(|finding| !is_fault(&finding.reason));
        // What was judged before a revocation that touches it must not come to look newer than that.
        if state.revocations_of(pass).iter().any(|id| !pass.revocations.contains(id)) {
            pass.revoked.values_mut().for_each(|is_revoked| *is_revoked = true);
        }
        // A verdict that met no fault tells anew whether a digest is revoked.
        if !verdict.findings.iter().any(|finding| is_fault(&finding.reason)) {
            pass.revoked.remove(NO_POLICY);
        }
        let passed = verdict.passes.iter().map(|new| (&new.policy, false));
        for (policy, is_revoked) in
            passed.chain(failed().map(|finding| (&finding.policy, finding.reason == "revoked")))
        {
            pass.passes.retain(|old| old.policy != *policy);
            pass.revoked.insert(policy.clone(), is_revoked);
        }
        pass.passes.extend(verdict.passes.iter().filter(|new| !new.fingerprint.is_empty()).cloned());
        pass.passes.sort_by(|a, b| a.policy.cmp(&b.policy));
        pass.signers
            .extend(verdict.signers.iter().filter(|signer| !before.signers.contains(signer)).cloned());
        pass.revocations = state.revocations_of(pass);
        self.is_dirty |= *pass != before;
        pass
    }
}

/// `REPOSITORY@DIGEST`, or else `REPOSITORY:TAG`.
fn normal(image: &ImageRef) -> String {
    match image.digest() {
        Some(digest) => format!("{}@{digest}", image.repository()),
        None => format!("{}:{}", image.repository(), image.tag().unwrap_or_default()),
    }
}
