//! How strictly a policy holds in the namespaces of one cluster.

use countersign_workload::{LabelSelector, Labels};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Warn,
    Enforce,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stage {
    pub namespaces: LabelSelector,
    /// None for off.
    pub mode: Option<Mode>,
}

/// The first stage that matches wins, and the last matches every namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Staging(Vec<Stage>);

impl Mode {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Warn => "warn",
            Self::Enforce => "enforce",
        }
    }
}

impl Staging {
    pub fn new(stages: impl IntoIterator<Item = Stage>, otherwise: Mode) -> Self {
        let mut stages: Vec<Stage> = stages.into_iter().collect();
        match stages.iter().position(|stage| stage.namespaces.0.is_empty()) {
            Some(last) => stages.truncate(last + 1),
            None => stages.push(Stage { namespaces: LabelSelector::default(), mode: Some(otherwise) }),
        }
        Self(stages)
    }

    /// For a policy that is off in the whole cluster, or is not there.
    pub fn off() -> Self {
        Self(vec![Stage { namespaces: LabelSelector::default(), mode: None }])
    }

    pub fn stages(&self) -> &[Stage] {
        &self.0
    }

    /// Where the namespace's labels are unknown, the strictest mode that they could give.
    pub fn mode(&self, namespace: Option<&Labels>) -> Option<Mode> {
        match namespace {
            Some(labels) => self.0.iter().find(|stage| stage.namespaces.matches(labels))?.mode,
            None => [Mode::Enforce, Mode::Warn].into_iter().find(|mode| self.has(*mode)),
        }
    }

    /// Returns it as `promote` would leave it: enforcing wherever it is not off.
    pub fn enforced(&self) -> Self {
        let enforced = |stage: &Stage| Stage { mode: stage.mode.and(Some(Mode::Enforce)), ..stage.clone() };
        Self(self.0.iter().map(enforced).collect())
    }

    /// Whether some stage has this mode.
    pub fn has(&self, mode: Mode) -> bool {
        self.0.iter().any(|stage| stage.mode == Some(mode))
    }

    /// Whether it enforces in some namespace where `other` does not.
    pub fn enforces_beyond(&self, other: &Self) -> bool {
        !self.enforced_beyond(other).is_empty()
    }

    /// Returns those namespaces, as selectors that do not overlap.
    pub fn enforced_beyond(&self, other: &Self) -> Vec<LabelSelector> {
        if self == other || !self.has(Mode::Enforce) {
            return Vec::new();
        }
        let enforcing = |staging: &Self| {
            let regions = staging.regions().into_iter().filter(|(_, mode)| *mode == Mode::Enforce);
            regions.map(|(namespaces, _)| namespaces).collect::<Vec<_>>()
        };
        let mut beyond = enforcing(self);
        for theirs in enforcing(other) {
            beyond = beyond.iter().flat_map(|ours| ours.minus(&theirs)).collect();
        }
        beyond
    }

    /// Where the policy is not off, as selectors that do not overlap.
    pub fn regions(&self) -> Vec<(LabelSelector, Mode)> {
        let (mut regions, mut rest) = (Vec::new(), vec![LabelSelector::default()]);
        for stage in self.stages() {
            let parts = rest.iter().map(|part| part.and(&stage.namespaces)).filter(LabelSelector::can_match);
            regions.extend(parts.filter_map(|part| Some((part, stage.mode?))));
            rest = rest.iter().flat_map(|part| part.minus(&stage.namespaces)).collect();
        }
        regions
    }
}
