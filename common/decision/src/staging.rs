//! How strictly a policy holds in the namespaces of one cluster, and for whom it does not.

use countersign_workload::{Glob, LabelSelector, Labels, Spellings, wildcard_match};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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

/// A top owner, within its namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WorkloadName {
    pub kind: String,
    pub name: String,
}

/// What an exception covers in a cluster. A part that is empty covers everything.
#[derive(Clone, Debug, Default)]
pub struct ExceptionScope {
    /// Names, in which `*` stands for anything.
    pub namespaces: Vec<String>,
    pub workload: Option<WorkloadName>,
    pub images: Vec<Glob>,
}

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
            None => self.0.iter().filter_map(|stage| stage.mode).max(),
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

impl ExceptionScope {
    pub fn covers_workload(&self, namespace: &str, workload: &WorkloadName) -> bool {
        self.workload.as_ref().is_none_or(|named| named == workload)
            && (self.namespaces.is_empty()
                || self.namespaces.iter().any(|pattern| wildcard_match(pattern, namespace)))
    }

    pub fn is_in_any_namespace(&self) -> bool {
        self.namespaces.is_empty() || self.namespaces.iter().any(|pattern| pattern.chars().all(|c| c == '*'))
    }

    pub fn covers_image(&self, image: &Spellings) -> bool {
        self.images.is_empty() || self.images.iter().any(|glob| glob.matches(image))
    }
}
