//! `ClusterSettings`: how the shims of the selected clusters behave.

use countersign_decision::{NoMatch, OnOutage};
use countersign_workload::{LabelSelector, NamespaceScope};

use super::selector;
use crate::read::{Cursor, Fields};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterSettings {
    pub name: String,
    pub cluster_selector: LabelSelector,
    pub priority: i64,
    pub namespaces: NamespaceScope,
    pub workloads: Workloads,
    pub no_match: NoMatch,
    pub annotate_results: bool,
    pub on_outage: OnOutage,
    /// The label that names a workload's team, on it or else on its namespace.
    pub team_label: String,
}

/// What happens to Deployments, Jobs and the like. Their Pods are always judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workloads {
    Check,
    Pin,
    Skip,
}

impl Default for ClusterSettings {
    fn default() -> Self {
        Self {
            name: String::new(),
            cluster_selector: LabelSelector::default(),
            priority: 0,
            namespaces: NamespaceScope {
                selector: LabelSelector::default(),
                excluded: vec!["kube-system".to_owned(), "openshift-*".to_owned()],
            },
            workloads: Workloads::Check,
            no_match: NoMatch::Allow,
            annotate_results: true,
            on_outage: OnOutage::Deny,
            team_label: "team".to_owned(),
        }
    }
}

impl ClusterSettings {
    pub(super) fn read(name: &str, top: &Fields<'_>) -> Option<Self> {
        let default = Self { name: name.to_owned(), ..Self::default() };
        let Some(spec) = top.get("spec") else { return Some(default) };
        let spec = spec.fields(&[
            "clusterSelector",
            "priority",
            "namespaceSelector",
            "excludeNamespaces",
            "workloads",
            "noMatch",
            "annotateResults",
            "onOutage",
            "teamLabel",
        ])?;
        let selector = |field| spec.get(field).and_then(|at| selector::read(&at)).unwrap_or_default();
        let workloads = [("check", Workloads::Check), ("pin", Workloads::Pin), ("skip", Workloads::Skip)];
        let no_match = [("allow", NoMatch::Allow), ("warn", NoMatch::Warn), ("deny", NoMatch::Deny)];
        let on_outage = [("deny", OnOutage::Deny), ("warn", OnOutage::Warn)];
        let excluded = spec.get("excludeNamespaces").and_then(|at| read_exclusions(&at));
        Some(Self {
            name: default.name,
            team_label: spec
                .get("teamLabel")
                .and_then(|at| at.checked(|key| super::check_label(key, "")))
                .map_or(default.team_label, str::to_owned),
            cluster_selector: selector("clusterSelector"),
            priority: spec.get("priority").and_then(|at| at.integer()).unwrap_or(default.priority),
            namespaces: NamespaceScope {
                selector: selector("namespaceSelector"),
                excluded: excluded.unwrap_or(default.namespaces.excluded),
            },
            workloads: spec
                .get("workloads")
                .and_then(|at| at.choice(&workloads))
                .unwrap_or(default.workloads),
            no_match: spec.get("noMatch").and_then(|at| at.choice(&no_match)).unwrap_or(default.no_match),
            annotate_results: spec.get("annotateResults").and_then(|at| at.boolean()).unwrap_or(true),
            on_outage: spec.get("onOutage").and_then(|at| at.choice(&on_outage)).unwrap_or(default.on_outage),
        })
    }
}

pub(super) fn check_namespace_pattern(pattern: &str) -> Result<(), &'static str> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '*';
    let valid = pattern.len() <= 63
        && pattern.starts_with(plain)
        && pattern.ends_with(plain)
        && pattern.chars().all(|c| plain(c) || c == '-');
    if valid { Ok(()) } else { Err("write a namespace's name, with * for any run of characters") }
}

fn read_exclusions(at: &Cursor<'_>) -> Option<Vec<String>> {
    let excluded = at.list(|item| item.checked(check_namespace_pattern).map(str::to_owned))?;
    let scope = NamespaceScope { selector: LabelSelector::default(), excluded };
    if scope.covers("kube-system", None) {
        at.warn("this replaces the default list, so kube-system is judged; add it unless that is meant");
    }
    Some(scope.excluded)
}
