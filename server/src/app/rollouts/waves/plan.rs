//! One policy's waves with their progress, and what the documents alone say of them.

use std::collections::BTreeSet;
use std::sync::Arc;

use countersign_decision::Mode;
use countersign_policy::{Demotion, Document, DocumentId, Progress, Region, Rollout, Wave};
use countersign_store::Cluster;
use countersign_workload::LabelSelector;
use jiff::{SignedDuration, Timestamp};

use crate::app::rollouts::Target;
use crate::fleet::Snapshot;

/// The last wave is watched for at least this long, whatever its soak.
const LAST_WATCH: SignedDuration = SignedDuration::from_hours(24);

pub(in crate::app::rollouts) struct Plan<'a> {
    pub(super) snapshot: &'a Snapshot,
    pub(super) policy: &'a str,
    /// This is the Rollout as it is written.
    rollout: &'a Rollout,
    demotions: Vec<&'a Document>,
    pub(super) progress: Progress,
    pub(super) has_started: bool,
    pub(super) now: Timestamp,
}

impl<'a> Plan<'a> {
    /// Names the policies that have waves.
    pub(super) fn policies(snapshot: &Snapshot) -> Vec<&str> {
        let has_waves =
            |document: &&Document| document.rollout().is_some_and(|rollout| !rollout.waves.is_empty());
        let documents = snapshot.documents();
        documents.filter(has_waves).map(|document| document.id().name.as_str()).collect()
    }

    /// None if the policy has no waves.
    pub fn of(snapshot: &'a Snapshot, policy: &'a str) -> Option<Self> {
        let named = || snapshot.documents().filter(|document| document.id().name == policy);
        let rollout = named().find_map(Document::rollout).filter(|rollout| !rollout.waves.is_empty())?;
        let stored = named().find_map(Document::progress);
        let now = Timestamp::now();
        let progress = stored.cloned().unwrap_or_else(|| Progress::new(now));
        let documents = snapshot.documents();
        let demotions = documents.filter(|document| document.demotion().is_some()).collect();
        Some(Self { snapshot, policy, rollout, demotions, progress, has_started: stored.is_some(), now })
    }

    /// Returns its progress once paused. None if it has nothing left to do, or is paused already.
    pub fn paused_by(&self, name: &str) -> Option<Progress> {
        self.current()?;
        self.progress
            .paused_by
            .is_none()
            .then(|| Progress { paused_by: Some(name.to_owned()), ..self.progress.clone() })
    }

    pub(super) fn waves(&self) -> &'a [Wave] {
        &self.rollout.waves
    }

    pub(super) fn has_policy(&self) -> bool {
        self.snapshot.policies.is_scanned(self.policy).is_some()
    }

    /// Returns the first wave that is not done, and from when the soak before it and its `notBefore` let it begin.
    pub(super) fn current(&self) -> Option<(&'a Wave, Timestamp)> {
        let schedule = self.progress.schedule(self.waves(), Timestamp::MIN);
        schedule.into_iter().find(|(wave, _)| self.progress.of(wave).done.is_none())
    }

    /// Whether something that goes wrong still halts it.
    pub(super) fn is_watched(&self) -> bool {
        let is_recent = |wave: &Wave| {
            self.progress
                .of(wave)
                .done
                .is_none_or(|done| done.duration_until(self.now) < wave.soak.max(LAST_WATCH))
        };
        self.waves().iter().any(is_recent)
    }

    pub(super) fn clusters_of(&self, wave: &Wave) -> Vec<&'a Cluster> {
        let is_selected = |cluster: &&Cluster| {
            self.rollout.reaches(&cluster.labels) && wave.region.clusters.matches(&cluster.labels)
        };
        let mut clusters: Vec<&Cluster> = self.snapshot.clusters.values().filter(is_selected).collect();
        clusters.sort_by_key(|cluster| &cluster.name);
        clusters
    }

    /// None if the wave has not begun in that cluster.
    pub(super) fn beginning(&self, wave: &Wave, cluster: &Cluster) -> Option<Timestamp> {
        let own = self.progress.of(wave);
        let time = own.step_of(&cluster.name).map(|step| step.time).or(own.done);
        time.filter(|_| wave.region.clusters.matches(&cluster.labels))
    }

    /// Whether the documents have it enforce in some namespace there, by a wave or otherwise.
    pub(super) fn enforces_in(&self, cluster: &Cluster) -> bool {
        self.snapshot.policies.rollout(self.policy).staging(Mode::Warn, &cluster.labels).has(Mode::Enforce)
    }

    /// Finds a Demotion with no end that would leave the wave nothing to enforce in a cluster.
    pub(super) fn demotion_of(&self, wave: &Wave, cluster: &Cluster) -> Option<&'a DocumentId> {
        let undoes_it = |demotion: &Demotion| {
            let Region { clusters, namespaces } = &demotion.region;
            let covers = clusters.matches(&cluster.labels) && namespaces.includes(&wave.region.namespaces);
            covers && demotion.policy == self.policy && demotion.expires.is_none()
        };
        self.demotions
            .iter()
            .find(|document| document.demotion().is_some_and(undoes_it))
            .map(|document| document.id())
    }

    pub(super) fn clusters_left(&self, wave: &Wave) -> Vec<&'a Cluster> {
        let mut clusters = self.clusters_of(wave);
        clusters.retain(|cluster| self.beginning(wave, cluster).is_none());
        clusters
    }

    /// Returns where the wave would newly enforce in these clusters, with clusters that are alike together.
    /// What a stage or a lasting Demotion holds back is no part of it, and nor is what an earlier wave has.
    pub(super) fn targets(&self, wave: &Wave, clusters: &[&'a Cluster]) -> Vec<Target<'a>> {
        let mut progress = self.progress.clone();
        for earlier in self.waves().iter().take_while(|earlier| earlier.name != wave.name) {
            progress.of_mut(earlier).done.get_or_insert(self.now);
        }
        let before = self.rollout_with(progress.clone());
        progress.of_mut(wave).done = Some(self.now);
        let after = self.rollout_with(progress);

        let policies = &self.snapshot.policies;
        let mut targets: Vec<Target<'a>> = Vec::new();
        for cluster in clusters {
            let [before, after] =
                [&before, &after].map(|rollout| rollout.staging(Mode::Warn, &cluster.labels));
            for namespaces in after.enforced_beyond(&before) {
                match targets.iter_mut().find(|target| target.region.namespaces == namespaces) {
                    Some(target) => target.clusters.push(cluster),
                    None => targets.push(Target {
                        snapshot: self.snapshot,
                        policy: self.policy,
                        is_scanned: policies.is_scanned(self.policy).unwrap_or_default(),
                        is_cel: policies.cel_policy(self.policy).is_some(),
                        clusters: vec![cluster],
                        region: Region { clusters: LabelSelector::default(), namespaces },
                    }),
                }
            }
        }
        targets
    }

    /// Nobody is asked when a Demotion's time is up, so only those with no end count.
    fn rollout_with(&self, progress: Progress) -> Rollout {
        let mut rollout = self.rollout.clone().with_progress(Arc::new(progress));
        for demotion in self.demotions.iter().filter_map(|document| document.demotion()) {
            if demotion.policy == self.policy && demotion.expires.is_none() {
                rollout = rollout.with_mode(&demotion.region, Mode::Warn);
            }
        }
        rollout
    }
}

pub(super) fn names_of(clusters: &[&Cluster]) -> BTreeSet<String> {
    clusters.iter().map(|cluster| cluster.name.clone()).collect()
}
