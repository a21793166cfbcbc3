//! Selectors and the like, to and from protobuf.

use countersign_workload::{LabelSelector, Mode, Operator, Reads, Requirement, ResourceMatch, Stage};

use crate::v1;

pub fn to_requirements(selector: &LabelSelector) -> Vec<v1::Requirement> {
    let convert = |Requirement { key, operator, values }: &Requirement| v1::Requirement {
        key: key.clone(),
        operator: operator.as_str().to_owned(),
        values: values.clone(),
    };
    selector.0.iter().map(convert).collect()
}

/// An operator that only a newer version knows is left out, which selects more and never less.
pub fn from_requirements(requirements: Vec<v1::Requirement>) -> LabelSelector {
    let convert = |v1::Requirement { key, operator, values }| {
        Some(Requirement {
            key,
            operator: Operator::ALL.into_iter().find(|known| known.as_str() == operator)?,
            values,
        })
    };
    LabelSelector(requirements.into_iter().filter_map(convert).collect())
}

impl From<&ResourceMatch> for v1::ResourceMatch {
    fn from(entry: &ResourceMatch) -> Self {
        let ResourceMatch { group, version, resource, selector } = entry.clone();
        Self { group, version, resource, selector: to_requirements(&selector) }
    }
}

impl From<v1::ResourceMatch> for ResourceMatch {
    fn from(v1::ResourceMatch { group, version, resource, selector }: v1::ResourceMatch) -> Self {
        Self { group, version, resource, selector: from_requirements(selector) }
    }
}

impl From<Reads> for v1::Reads {
    fn from(Reads { labels, metadata, spec }: Reads) -> Self {
        Self { labels, metadata, spec }
    }
}

impl From<v1::Reads> for Reads {
    fn from(v1::Reads { labels, metadata, spec }: v1::Reads) -> Self {
        Self { labels, metadata, spec }
    }
}

impl From<&Stage> for v1::Stage {
    fn from(stage: &Stage) -> Self {
        let on_failure = match stage.mode {
            None => v1::Outcome::Allow,
            Some(Mode::Warn) => v1::Outcome::Warn,
            Some(Mode::Enforce) => v1::Outcome::Deny,
        };
        Self { namespace_selector: to_requirements(&stage.namespaces), on_failure: on_failure.into() }
    }
}

impl From<v1::Stage> for Stage {
    fn from(stage: v1::Stage) -> Self {
        let mode = match stage.on_failure() {
            v1::Outcome::Allow => None,
            v1::Outcome::Warn => Some(Mode::Warn),
            v1::Outcome::Deny | v1::Outcome::Unspecified => Some(Mode::Enforce),
        };
        Self { namespaces: from_requirements(stage.namespace_selector), mode }
    }
}
