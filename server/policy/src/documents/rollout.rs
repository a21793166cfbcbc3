//! `Rollout`: a policy's mode by cluster and namespace.

use std::sync::Arc;

use countersign_decision::{Mode, Stage, Staging};
use countersign_workload::{LabelSelector, Labels, Operator, Requirement};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Progress, Wave, selector};
use crate::CLUSTER_NAME_LABEL;
use crate::read::{Cursor, Fields};

/// Some namespaces of some clusters.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Region {
    pub clusters: LabelSelector,
    pub namespaces: LabelSelector,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rollout {
    /// In other clusters it is as if the policy had never been applied.
    clusters: LabelSelector,
    /// The first that matches wins.
    stages: Vec<RolloutStage>,
    /// `delivery: native`.
    pub is_native: bool,
    pub waves: Vec<Wave>,
    /// This is set once it is worked into `stages`.
    progress: Option<Arc<Progress>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct RolloutStage {
    region: Region,
    /// None for off.
    mode: Option<Mode>,
}

impl Region {
    /// Every namespace of these clusters.
    pub fn of_clusters(clusters: LabelSelector) -> Self {
        Self { clusters, namespaces: LabelSelector::default() }
    }

    /// Whether it is sure to have all that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        self.clusters.includes(&other.clusters) && self.namespaces.includes(&other.namespaces)
    }

    /// None if the two have nothing in common.
    pub fn overlap(&self, other: &Self) -> Option<Self> {
        let clusters = self.clusters.and(&other.clusters);
        let namespaces = self.namespaces.and(&other.namespaces);
        (clusters.can_match() && namespaces.can_match()).then_some(Self { clusters, namespaces })
    }

    pub(super) fn read(fields: &Fields<'_>) -> Self {
        let selector = |field| fields.get(field).and_then(|at| selector::read(&at)).unwrap_or_default();
        Self { clusters: selector("clusterSelector"), namespaces: selector("namespaceSelector") }
    }

    /// Leaves out a selector that matches everything.
    pub(super) fn to_fields(&self) -> impl Iterator<Item = (&'static str, Value)> {
        let selectors = [("clusterSelector", &self.clusters), ("namespaceSelector", &self.namespaces)];
        let selectors = selectors.into_iter().filter(|(_, selector)| !selector.0.is_empty());
        selectors.map(|(field, selector)| (field, selector::to_json(selector)))
    }
}

impl Rollout {
    pub const NONE: Self = Self {
        clusters: LabelSelector(Vec::new()),
        stages: Vec::new(),
        is_native: false,
        waves: Vec::new(),
        progress: None,
    };

    pub(super) fn read(top: &Fields<'_>) -> Option<Self> {
        let spec = top.require("spec")?.fields(&["clusterSelector", "stages", "waves", "delivery"])?;
        let is_native = spec
            .get("delivery")
            .and_then(|at| at.choice(&[("central", false), ("native", true)]))
            .unwrap_or(false);
        Some(Self {
            is_native,
            clusters: spec.get("clusterSelector").and_then(|at| selector::read(&at)).unwrap_or_default(),
            stages: spec.get("stages").map_or(Some(Vec::new()), |at| at.list(read_stage))?,
            waves: spec.get("waves").map_or(Some(Vec::new()), |at| Wave::read_all(&at))?,
            progress: None,
        })
    }

    /// With a stage that enforces, after those that are written, for each wave as far as it has come.
    pub fn with_progress(mut self, progress: Arc<Progress>) -> Self {
        for wave in &self.waves {
            let own = progress.of(wave);
            let mut region = wave.region.clone();
            if own.done.is_none() {
                let values = Vec::from_iter(own.steps.iter().flat_map(|step| step.clusters.iter().cloned()));
                if values.is_empty() {
                    continue;
                }
                region.clusters.0.push(Requirement {
                    key: CLUSTER_NAME_LABEL.to_owned(),
                    operator: Operator::In,
                    values,
                });
            }
            self.stages.push(RolloutStage { region, mode: Some(Mode::Enforce) });
        }
        Self { progress: Some(progress), ..self }
    }

    /// Says from when a wave will enforce in a namespace, if one will. With no labels, it is for any namespace.
    pub fn outlook(&self, cluster: &Labels, namespace: Option<&Labels>, now: Timestamp) -> Option<String> {
        let progress = self.progress.as_ref()?;
        let covers = |region: &Region| {
            region.clusters.matches(cluster)
                && namespace
                    .map_or(region.namespaces.0.is_empty(), |labels| region.namespaces.matches(labels))
        };
        // A stage or a Demotion comes before the waves.
        if self.stages.iter().any(|stage| covers(&stage.region)) {
            return None;
        }
        let (wave, earliest) =
            progress.schedule(&self.waves, now).into_iter().find(|(wave, _)| covers(&wave.region))?;
        Some(wave.outlook(earliest))
    }

    /// Lists every selector by which it tells clusters apart.
    pub(crate) fn cluster_selectors(&self) -> impl Iterator<Item = &LabelSelector> {
        let of_stages = self.stages.iter().map(|stage| &stage.region.clusters);
        let of_waves = self.waves.iter().map(|wave| &wave.region.clusters);
        of_stages.chain(of_waves).chain([&self.clusters])
    }

    /// Stands for what [`Self::outlook`] says in a cluster, but for the passing of time.
    pub(crate) fn outlook_basis(&self, cluster: &Labels) -> Vec<String> {
        let Some(progress) = &self.progress else { return Vec::new() };
        let mut coming = progress.schedule(&self.waves, Timestamp::MIN);
        coming.retain(|(wave, _)| progress.of(wave).done.is_none() && wave.region.clusters.matches(cluster));
        coming
            .into_iter()
            .map(|(wave, earliest)| format!("{:?} {}", wave.region.namespaces, wave.outlook(earliest)))
            .collect()
    }

    /// Where a policy whose own mode is `own` stands in one cluster.
    pub fn staging(&self, own: Mode, cluster: &Labels) -> Staging {
        if !self.reaches(cluster) {
            return Staging::off();
        }
        let stages = self.stages.iter().filter(|stage| stage.region.clusters.matches(cluster));
        let stages =
            stages.map(|stage| Stage { namespaces: stage.region.namespaces.clone(), mode: stage.mode });
        Staging::new(stages, own)
    }

    /// For a policy that exists only in the cluster whose `label` is `name`.
    pub fn only_in(label: &str, name: &str) -> Self {
        Self { clusters: LabelSelector::equal(label, name), ..Self::NONE }
    }

    /// With one more cluster, in warn, where the clusters are a list of names without it.
    pub fn also_in(mut self, label: &str, name: &str) -> Self {
        let lacks_it = |list: &&mut Requirement| {
            list.key == label
                && list.operator == Operator::In
                && !list.values.iter().any(|known| known == name)
        };
        if let Some(list) = self.clusters.0.iter_mut().find(lacks_it) {
            list.values.push(name.to_owned());
            if self.enforces_somewhere() || !self.waves.is_empty() {
                return self.with_mode(&Region::of_clusters(LabelSelector::equal(label, name)), Mode::Warn);
            }
        }
        self
    }

    /// Only `check` and `explain` ask with no labels, since a cluster has at least its name. They see every policy.
    pub fn reaches(&self, cluster: &Labels) -> bool {
        cluster.is_empty() || self.clusters.matches(cluster)
    }

    /// Whether the policy is anywhere other than as its own file says.
    pub fn changes_anything(&self) -> bool {
        self.has_stages() || !self.clusters.0.is_empty()
    }

    /// Waves count, since they become stages.
    pub fn has_stages(&self) -> bool {
        !self.stages.is_empty() || !self.waves.is_empty()
    }

    pub(crate) fn enforces_somewhere(&self) -> bool {
        self.stages.iter().any(|stage| stage.mode == Some(Mode::Enforce))
    }

    /// With `mode` in the region, except in those parts of it where the policy is off.
    pub fn with_mode(&self, region: &Region, mode: Mode) -> Self {
        let mut parts = Vec::new();
        for stage in &self.stages {
            if let Some(overlap) = stage.region.overlap(region) {
                parts.push(RolloutStage { region: overlap, mode: stage.mode.and(Some(mode)) });
            }
            if stage.region.includes(region) {
                break;
            }
        }
        // Those before the last `off` keep their place, since they may carve something out of it.
        parts.truncate(parts.iter().rposition(|stage| stage.mode.is_none()).map_or(0, |last| last + 1));
        parts.push(RolloutStage { region: region.clone(), mode: Some(mode) });

        let mut stages: Vec<RolloutStage> = Vec::new();
        for stage in parts.into_iter().chain(self.stages.iter().cloned()) {
            if !stages.iter().any(|earlier| earlier.region.includes(&stage.region)) {
                stages.push(stage);
            }
        }
        Self { stages, ..self.clone() }
    }

    pub fn to_json(&self, policy: &str) -> Value {
        let stage = |stage: &RolloutStage| {
            let mode = ("mode", stage.mode.map_or("off", Mode::as_str).into());
            stage.region.to_fields().chain([mode]).collect::<Value>()
        };
        let delivery = self.is_native.then(|| ("delivery", "native".into()));
        let clusters =
            (!self.clusters.0.is_empty()).then(|| ("clusterSelector", selector::to_json(&self.clusters)));
        let waves = (!self.waves.is_empty())
            .then(|| ("waves", self.waves.iter().map(|wave| wave.written.clone()).collect()));
        let spec: Value = [("stages", self.stages.iter().map(stage).collect::<Value>())]
            .into_iter()
            .chain(waves)
            .chain(delivery)
            .chain(clusters)
            .collect();
        json!({"apiVersion": "countersign.dev/v1", "kind": "Rollout", "metadata": {"name": policy}, "spec": spec})
    }
}

fn read_stage(at: Cursor<'_>) -> Option<RolloutStage> {
    let fields = at.fields(&["clusterSelector", "namespaceSelector", "mode"])?;
    let region = Region::read(&fields);
    let mode = fields.require("mode")?.choice(&[
        ("off", None),
        ("warn", Some(Mode::Warn)),
        ("enforce", Some(Mode::Enforce)),
    ])?;
    Some(RolloutStage { region, mode })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parse_selector;

    #[test]
    fn promoting_changes_the_selected_clusters_only_and_leaves_off_what_is_off() {
        let select = |text| Region::of_clusters(parse_selector(text).unwrap());
        let region = Region { namespaces: parse_selector("sandbox").unwrap(), ..Region::default() };
        let sandbox = RolloutStage { region, mode: None };
        let promoted =
            Rollout { stages: vec![sandbox], ..Rollout::NONE }.with_mode(&select("env=prod"), Mode::Enforce);
        let mode = |rollout: &Rollout, env: &str, namespace: &str| {
            rollout
                .staging(Mode::Warn, &[("env".into(), env.into())].into())
                .mode(Some(&[(namespace.into(), String::new())].into()))
        };
        assert_eq!(mode(&promoted, "prod", "shop"), Some(Mode::Enforce));
        assert_eq!(mode(&promoted, "prod", "sandbox"), None);
        assert_eq!(mode(&promoted, "dev", "shop"), Some(Mode::Warn));
        assert_eq!(promoted.with_mode(&select("env=prod"), Mode::Enforce).stages, promoted.stages);

        let strict = RolloutStage { region: select("env=prod"), mode: Some(Mode::Enforce) };
        let carved = Rollout { stages: [vec![strict], promoted.stages.clone()].concat(), ..Rollout::NONE }
            .with_mode(&select(""), Mode::Enforce);
        assert_eq!(
            (mode(&carved, "prod", "sandbox"), mode(&carved, "dev", "sandbox")),
            (Some(Mode::Enforce), None)
        );

        let demoted = promoted.with_mode(&select(""), Mode::Warn);
        assert_eq!(
            (mode(&demoted, "prod", "shop"), mode(&demoted, "prod", "sandbox")),
            (Some(Mode::Warn), None)
        );

        let shop = Region { namespaces: parse_selector("shop").unwrap(), ..Region::default() };
        let eased = promoted.with_mode(&shop, Mode::Warn);
        assert_eq!(
            ["shop", "billing", "sandbox"].map(|namespace| mode(&eased, "prod", namespace)),
            [Some(Mode::Warn), Some(Mode::Enforce), None]
        );

        let off = Rollout { stages: vec![RolloutStage { region: select(""), mode: None }], ..Rollout::NONE };
        assert_eq!(mode(&off.with_mode(&select("env=prod"), Mode::Enforce), "prod", "shop"), None);
    }
}
