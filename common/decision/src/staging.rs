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

    pub fn stages(&self) -> &[Stage] {
        &self.0
    }

    /// Where the namespace's labels are unknown, the strictest mode that they could give.
    pub fn mode(&self, namespace: Option<&Labels>) -> Option<Mode> {
        match namespace {
            Some(labels) => self.0.iter().find(|stage| stage.namespaces.matches(labels))?.mode,
            None => {
                let is_possible = |mode: &Mode| self.0.iter().any(|stage| stage.mode == Some(*mode));
                [Mode::Enforce, Mode::Warn].into_iter().find(is_possible)
            }
        }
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
