//! `RolloutProgress`: how far a Rollout's waves have come. Only the service writes it, so that the plan
//! can stay in Git.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Wave;
use crate::read::Fields;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Progress {
    pub started: Timestamp,
    /// These are by the wave's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub waves: BTreeMap<String, WaveProgress>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paused_by: Option<String>,
    /// While this has any cause, the rollout is halted. Each is a key, with the sentence that tells of it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub halted_for: BTreeMap<String, String>,
    /// Someone has resumed in spite of the causes with these keys, so they halt it no more.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub accepted: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct WaveProgress {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approved_by: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
    /// From then on it holds for every cluster that it selects, also one that joins later.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub done: Option<Timestamp>,
}

/// Some clusters of a wave begin to enforce.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub time: Timestamp,
    pub revision: i64,
    pub clusters: BTreeSet<String>,
}

impl Progress {
    pub const fn new(started: Timestamp) -> Self {
        Self {
            started,
            waves: BTreeMap::new(),
            paused_by: None,
            halted_for: BTreeMap::new(),
            accepted: BTreeSet::new(),
        }
    }

    pub(super) fn read(top: &Fields<'_>) -> Option<Self> {
        let spec = top.require("spec")?;
        spec.accept(serde_json::from_value(spec.to_json()))
    }

    pub fn to_json(&self, policy: &str) -> Value {
        json!({"apiVersion": "countersign.dev/v1", "kind": "RolloutProgress", "metadata": {"name": policy}, "spec": self})
    }

    pub fn of(&self, wave: &Wave) -> &WaveProgress {
        static NONE: WaveProgress = WaveProgress { approved_by: None, steps: Vec::new(), done: None };
        self.waves.get(&wave.name).unwrap_or(&NONE)
    }

    pub fn of_mut(&mut self, wave: &Wave) -> &mut WaveProgress {
        self.waves.entry(wave.name.clone()).or_default()
    }

    pub fn is_held(&self) -> bool {
        self.paused_by.is_some() || !self.halted_for.is_empty()
    }

    pub fn awaits_approval(&self, wave: &Wave) -> bool {
        let own = self.of(wave);
        wave.needs_approval && own.approved_by.is_none() && own.done.is_none()
    }

    /// Pairs each wave with the earliest time at which it can begin, or could have. No wave that is still
    /// to be done is taken to begin before `now`.
    pub fn schedule<'a>(&self, waves: &'a [Wave], now: Timestamp) -> Vec<(&'a Wave, Timestamp)> {
        let mut schedule = Vec::new();
        let mut soaked = self.started;
        for wave in waves {
            let done = self.of(wave).done;
            let mut earliest = soaked.max(wave.not_before.unwrap_or(soaked));
            if done.is_none() {
                earliest = earliest.max(now);
            }
            schedule.push((wave, earliest));
            // A wave may have been put before one that is done, and its soak counts all the same.
            soaked = soaked.max(done.unwrap_or(earliest).saturating_add(wave.soak).unwrap_or(Timestamp::MAX));
        }
        schedule
    }

    /// Forgets the waves that a new plan lacks, and the approval of one that now selects something else.
    pub fn follow_plan(&mut self, earlier: &[Wave], waves: &[Wave]) {
        self.waves.retain(|name, progress| {
            let Some(wave) = waves.iter().find(|wave| wave.name == *name) else { return false };
            if earlier.iter().any(|old| old.name == *name && !old.region.includes(&wave.region)) {
                progress.approved_by = None;
            }
            true
        });
    }
}

impl WaveProgress {
    pub fn step_of(&self, cluster: &str) -> Option<&Step> {
        self.steps.iter().find(|step| step.clusters.contains(cluster))
    }
}
