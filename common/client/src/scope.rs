//! Selectors and the like, to and from protobuf.

use countersign_decision::{Mode, Stage};
use countersign_workload::{LabelSelector, Operator, Reads, Requirement, ResourceMatch};

use countersign_proto::v1;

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

pub fn to_resource_match(entry: &ResourceMatch) -> v1::ResourceMatch {
    let ResourceMatch { group, version, resource, selector } = entry.clone();
    v1::ResourceMatch { group, version, resource, selector: to_requirements(&selector) }
}

pub fn from_resource_match(entry: v1::ResourceMatch) -> ResourceMatch {
    let v1::ResourceMatch { group, version, resource, selector } = entry;
    ResourceMatch { group, version, resource, selector: from_requirements(selector) }
}

pub fn to_reads(Reads { labels, metadata, spec }: Reads) -> v1::Reads {
    v1::Reads { labels, metadata, spec }
}

pub fn from_reads(v1::Reads { labels, metadata, spec }: v1::Reads) -> Reads {
    Reads { labels, metadata, spec }
}

pub fn to_stage(stage: &Stage) -> v1::Stage {
    let on_failure = match stage.mode {
        None => v1::Outcome::Allow,
        Some(Mode::Warn) => v1::Outcome::Warn,
        Some(Mode::Enforce) => v1::Outcome::Deny,
    };
    v1::Stage { namespace_selector: to_requirements(&stage.namespaces), on_failure: on_failure.into() }
}

pub fn from_stage(stage: v1::Stage) -> Stage {
    let mode = match stage.on_failure() {
        v1::Outcome::Allow => None,
        v1::Outcome::Warn => Some(Mode::Warn),
        v1::Outcome::Deny | v1::Outcome::Unspecified => Some(Mode::Enforce),
    };
    Stage { namespaces: from_requirements(stage.namespace_selector), mode }
}
