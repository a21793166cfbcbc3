//! Which clusters, namespaces and objects something applies to.

use std::collections::BTreeMap;
use std::fmt;

use crate::glob::wildcard_match;
use crate::object::WorkloadKind;

pub type Labels = BTreeMap<String, String>;

/// A Kubernetes label selector. With no requirement it matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct LabelSelector(pub Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Operator {
    pub const ALL: [Self; 4] = [Self::In, Self::NotIn, Self::Exists, Self::DoesNotExist];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::In => "In",
            Self::NotIn => "NotIn",
            Self::Exists => "Exists",
            Self::DoesNotExist => "DoesNotExist",
        }
    }
}

impl LabelSelector {
    /// Whether it is sure to match all that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        self.0.iter().all(|requirement| other.0.contains(requirement))
    }

    /// Matches what has this one label.
    pub fn equal(key: &str, value: &str) -> Self {
        Self(vec![Requirement {
            key: key.to_owned(),
            operator: Operator::In,
            values: vec![value.to_owned()],
        }])
    }

    pub fn and(&self, other: &Self) -> Self {
        Self(
            self.0
                .iter()
                .chain(other.0.iter().filter(|requirement| !self.0.contains(requirement)))
                .cloned()
                .collect(),
        )
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| {
            let value = labels.get(&requirement.key);
            let listed = value.is_some_and(|value| requirement.values.contains(value));
            match requirement.operator {
                Operator::In => listed,
                Operator::NotIn => !listed,
                Operator::Exists => value.is_some(),
                Operator::DoesNotExist => value.is_none(),
            }
        })
    }
}

/// As kubectl takes it.
impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe =
            |Requirement { key, operator, values }: &Requirement| match (operator, values.as_slice()) {
                (Operator::In, [value]) => format!("{key}={value}"),
                (Operator::In, _) => format!("{key} in ({})", values.join(",")),
                (Operator::NotIn, _) => format!("{key} notin ({})", values.join(",")),
                (Operator::Exists, _) => key.clone(),
                (Operator::DoesNotExist, _) => format!("!{key}"),
            };
        f.write_str(&Vec::from_iter(self.0.iter().map(describe)).join(","))
    }
}

/// The namespaces of a cluster in which requests are judged.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NamespaceScope {
    pub selector: LabelSelector,
    /// Names, in which `*` stands for anything.
    pub excluded: Vec<String>,
}

impl NamespaceScope {
    /// Whether it is sure to cover all that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        self.selector.includes(&other.selector)
            && self.excluded.iter().all(|pattern| other.excluded.contains(pattern))
    }

    /// A namespace whose labels are unknown counts as selected, so that a fault skips no policy.
    pub fn covers(&self, name: &str, labels: Option<&Labels>) -> bool {
        !self.excluded.iter().any(|pattern| wildcard_match(pattern, name))
            && labels.is_none_or(|labels| self.selector.matches(labels))
    }
}

/// One entry of a policy's `match`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResourceMatch {
    pub group: String,
    /// `*` for any.
    pub version: String,
    pub resource: String,
    pub selector: LabelSelector,
}

impl ResourceMatch {
    /// Entries are alternatives, and with none everything is selected.
    pub fn any_selects(entries: &[Self], kind: WorkloadKind, labels: &Labels) -> bool {
        entries.is_empty() || entries.iter().any(|entry| entry.is_for(kind) && entry.selector.matches(labels))
    }

    /// Whether `entries` are sure to select all that `others` do.
    pub fn all_include(entries: &[Self], others: &[Self]) -> bool {
        entries.is_empty() || (!others.is_empty() && others.iter().all(|other| entries.contains(other)))
    }

    pub fn is_for(&self, kind: WorkloadKind) -> bool {
        self.group == kind.group
            && self.resource == kind.resource
            && matches!(self.version.as_str(), "v1" | "*")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selector(operator: Operator) -> LabelSelector {
        LabelSelector(vec![Requirement { key: "env".into(), operator, values: vec!["prod".into()] }])
    }

    fn env(value: &str) -> Labels {
        Labels::from([("env".into(), value.into())])
    }

    #[test]
    fn operators_mean_what_they_do_in_kubernetes() {
        for (operator, expected) in [
            (Operator::In, [true, false, false]),
            (Operator::NotIn, [false, true, true]),
            (Operator::Exists, [true, true, false]),
            (Operator::DoesNotExist, [false, false, true]),
        ] {
            let matched =
                [env("prod"), env("dev"), Labels::new()].map(|set| selector(operator).matches(&set));
            assert_eq!(matched, expected, "{operator:?}");
        }
    }

    #[test]
    fn scope_takes_selector_and_exclusions() {
        let scope = NamespaceScope { selector: selector(Operator::In), excluded: vec!["openshift-*".into()] };
        assert!(scope.covers("my-openshift-app", Some(&env("prod"))));
        assert!(scope.covers("shop", None));
        assert!(!scope.covers("shop", Some(&env("dev"))));
        assert!(!scope.covers("openshift-dns", Some(&env("prod"))));
    }
}
