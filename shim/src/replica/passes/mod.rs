//! Remembered passes: what lets a digest that passed and is running restart while the service or its
//! registry is away. This keeps them by namespace and image; [`Remembered`] says what each means.

pub mod sync;

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use countersign_client::{from_remembered, from_verdict, to_remembered};
use countersign_decision::{ClusterPolicies, Finding, Outcome, Remembered, Verdict};
use countersign_proto::v1::{RememberedPass, RememberedPasses, RunningImage};
use countersign_workload::{Digest, ImageRef};
use jiff::Timestamp;

/// After its admission, a pass is kept for this long though the inventory does not show it running.
const GRACE_SECONDS: i64 = 600;
/// With no inventory, nothing tells what runs.
const BLIND_SECONDS: i64 = 30 * 24 * 3600;
const MAX_PASSES: usize = 50_000;

/// A namespace, and an image as `REPOSITORY@DIGEST` or else `REPOSITORY:TAG`.
type Key = (String, String);

#[derive(Default)]
pub struct Passes(Mutex<Table>);

#[derive(Default)]
struct Table {
    by_digest: HashMap<Key, Entry>,
    /// What each tag last led to, as `REPOSITORY@DIGEST`.
    pins: HashMap<Key, String>,
    /// This many of the digests were running when the service last told.
    running: usize,
    is_dirty: bool,
}

#[derive(Clone, Default, PartialEq)]
struct Entry {
    remembered: Remembered,
    /// When the service last judged it at admission, in seconds since 1970.
    admitted: i64,
}

impl Passes {
    pub fn new(stored: RememberedPasses) -> Self {
        Self(Mutex::new(Table::from(stored)))
    }

    /// What is remembered of the digest that `image` names, or else that its tag last led to.
    pub fn recall(&self, namespace: &str, image: &ImageRef) -> Option<(Digest, Remembered)> {
        let table = self.lock();
        let mut key = key(namespace, image);
        if image.digest().is_none() {
            key.1 = table.pins.get(&key)?.clone();
        }
        let (_, digest) = key.1.split_once('@')?;
        Some((digest.parse().ok()?, table.by_digest.get(&key)?.remembered.clone()))
    }

    /// Takes in the service's verdict at admission, which must be of `cluster`'s revision.
    pub fn learn(&self, cluster: &ClusterPolicies, namespace: &str, written: &ImageRef, verdict: &Verdict) {
        let Some(digest) = written.digest().or(verdict.digest.as_ref()) else { return };
        let pinned = key(namespace, &written.pinned(digest.clone()));
        let mut table = self.lock();
        let has_room = table.by_digest.len() < MAX_PASSES;
        if !(table.by_digest.contains_key(&pinned) || has_room && is_worth_keeping(verdict)) {
            return;
        }
        table.learn(cluster, &pinned, verdict).admitted = now();
        if verdict.outcome() != Outcome::Deny && written.digest().is_none() {
            table.pin(key(namespace, written), pinned.1);
        }
    }

    /// Takes in the scan's verdicts, and forgets what has stopped running. `running` is all that runs, or
    /// None with no inventory.
    fn sync(&self, cluster: &ClusterPolicies, running: Option<Vec<RunningImage>>) {
        let kept_for = if running.is_some() { GRACE_SECONDS } else { BLIND_SECONDS };
        let mut table = self.lock();
        let mut live = HashSet::new();
        for RunningImage { namespace, image, written, verdict } in running.unwrap_or_default() {
            let Ok(image) = image.parse::<ImageRef>() else { continue };
            let pinned = key(&namespace, &image);
            live.insert(pinned.clone());
            let Some(verdict) = verdict.map(from_verdict) else { continue };
            table.learn(cluster, &pinned, &verdict);
            if verdict.outcome() == Outcome::Deny {
                continue;
            }
            let written = written.iter().filter_map(|image| image.parse::<ImageRef>().ok());
            for tag in written.filter(|image| image.digest().is_none()) {
                // A pin from admission is newer, for as long as it is kept.
                table.pins.entry(key(&namespace, &tag)).or_insert_with(|| pinned.1.clone());
            }
        }
        let now = now();
        table.retain(|key, entry| live.contains(key) || now - entry.admitted < kept_for);
        table.running = live.iter().filter(|key| table.by_digest.contains_key(*key)).count();
    }

    /// Whether something is remembered that is not known to run.
    fn may_forget_some(&self) -> bool {
        let table = self.lock();
        table.by_digest.len() > table.running
    }

    /// Takes in what the cluster's other shims have admitted of late, which no scan may ever tell of.
    /// Says whether we know something of late that `shared` lacks.
    fn merge(&self, shared: RememberedPasses) -> bool {
        let mut theirs = Table::from(shared);
        let mut ours = self.lock();
        ours.adopt(&theirs);
        theirs.adopt(&ours);
        theirs.is_dirty
    }

    /// Whether anything has changed since this was last asked.
    fn take_dirty(&self) -> bool {
        std::mem::take(&mut self.lock().is_dirty)
    }

    fn snapshot(&self) -> RememberedPasses {
        let table = self.lock();
        let mut stored = HashMap::new();
        for (key, Entry { remembered, admitted }) in &table.by_digest {
            let (namespace, image) = key.clone();
            stored.insert(
                key.clone(),
                RememberedPass { namespace, image, admitted: *admitted, ..to_remembered(remembered) },
            );
        }
        for ((namespace, tag), image) in &table.pins {
            if let Some(pass) = stored.get_mut(&(namespace.clone(), image.clone())) {
                pass.tags.push(tag.clone());
            }
        }
        RememberedPasses { passes: stored.into_values().collect() }
    }

    fn lock(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Table {
    fn learn(&mut self, cluster: &ClusterPolicies, key: &Key, verdict: &Verdict) -> &mut Entry {
        self.is_dirty |= !self.by_digest.contains_key(key);
        let entry = self.by_digest.entry(key.clone()).or_default();
        let before = entry.remembered.clone();
        entry.remembered.learn(cluster, verdict, now());
        self.is_dirty |= entry.remembered != before;
        entry
    }

    fn pin(&mut self, tag: Key, image: String) {
        self.is_dirty |= self.pins.insert(tag, image.clone()) != Some(image);
    }

    /// Takes what is recent in another shim's table. Of two pins for a tag, the later admission's stands.
    fn adopt(&mut self, other: &Self) {
        let now = now();
        for (tag, image) in &other.pins {
            let own = self.pins.get(tag).and_then(|own| self.admitted_lately(&tag.0, own, now));
            if other.admitted_lately(&tag.0, image, now) > own {
                self.pin(tag.clone(), image.clone());
            }
        }
        for (key, theirs) in &other.by_digest {
            if now - theirs.admitted >= GRACE_SECONDS {
                continue;
            }
            let before = self.by_digest.get(key).map(|entry| entry.remembered.clone());
            let ours = self.by_digest.entry(key.clone()).or_insert_with(|| theirs.clone());
            ours.remembered.merge(&theirs.remembered);
            ours.admitted = ours.admitted.max(theirs.admitted);
            self.is_dirty |= before.as_ref() != Some(&ours.remembered);
        }
    }

    fn admitted_lately(&self, namespace: &str, image: &str, now: i64) -> Option<i64> {
        let entry = self.by_digest.get(&(namespace.to_owned(), image.to_owned()))?;
        (now - entry.admitted < GRACE_SECONDS).then_some(entry.admitted)
    }

    fn retain(&mut self, keep: impl Fn(&Key, &Entry) -> bool) {
        let before = self.by_digest.len();
        self.by_digest.retain(|key, entry| keep(key, entry));
        self.pins
            .retain(|(namespace, _), image| self.by_digest.contains_key(&(namespace.clone(), image.clone())));
        self.is_dirty |= self.by_digest.len() != before;
    }
}

impl From<RememberedPasses> for Table {
    fn from(stored: RememberedPasses) -> Self {
        let mut table = Self::default();
        for pass in stored.passes {
            let entry = Entry { remembered: from_remembered(&pass), admitted: pass.admitted };
            for tag in pass.tags {
                table.pins.insert((pass.namespace.clone(), tag), pass.image.clone());
            }
            table.by_digest.insert((pass.namespace, pass.image), entry);
        }
        table
    }
}

/// A plain denial would change no answer in an outage, and anyone could fill the table with those.
fn is_worth_keeping(verdict: &Verdict) -> bool {
    let is_revoked = verdict.findings.iter().any(Finding::involves_revocation);
    let is_excepted = verdict.findings.iter().any(|finding| finding.exception().is_some());
    is_revoked || !verdict.passes.is_empty() || (is_excepted && verdict.outcome() != Outcome::Deny)
}

fn key(namespace: &str, image: &ImageRef) -> Key {
    let normal = match image.digest() {
        Some(digest) => format!("{}@{digest}", image.repository()),
        None => format!("{}:{}", image.repository(), image.tag().unwrap_or_default()),
    };
    (namespace.to_owned(), normal)
}

fn now() -> i64 {
    Timestamp::now().as_second()
}
