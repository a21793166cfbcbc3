//! Finds an Exception that anyone could use. `apply` refuses a new one, and a stored one keeps its effect.

use countersign_workload::{Glob, Operator, Requirement};

use crate::documents::Document;
use crate::read::Problem;
use crate::set::PolicySet;
use countersign_decision::Exception;

/// Every cluster has this label, which lets a selector pick it by name.
pub const CLUSTER_NAME_LABEL: &str = "countersign.dev/cluster";

impl PolicySet {
    /// `is_cluster_scoped` says whether the objects of a kind are known to have no namespace.
    pub fn overreach(
        &self,
        document: &Document,
        is_cluster_scoped: impl Fn(&str) -> bool,
    ) -> Option<Problem> {
        let exception = document.exception()?;
        let policy = &exception.policy;
        if !exception.scope.is_in_any_namespace() {
            return None;
        }
        if let Some(workload) = &exception.scope.workload {
            let cel = self.cel_policies().find(|bound| bound.policy.name == *policy);
            let has_no_namespace = is_cluster_scoped(&workload.kind)
                || cel.is_some_and(|bound| bound.policy.rules().iter().all(|rule| rule.scope == "Cluster"));
            if has_no_namespace {
                return None;
            }
            let mut message = format!(
                "any namespace could use this, with a {} named {}; list the workload's own in spec.namespaces",
                workload.kind, workload.name
            );
            if cel.is_some() {
                message += " or, if that kind has none, give the policy's rule scope: Cluster";
            }
            return Some(document.problem("spec.namespaces", message));
        }
        if !is_in_any_cluster(exception) || !self.covers_every_image(exception) {
            return None;
        }
        let message = format!(
            "this covers the whole policy {policy}; name clusters, namespaces or images, or switch the policy off with a Rollout stage of mode \"off\""
        );
        Some(document.problem("spec", message))
    }

    fn covers_every_image(&self, exception: &Exception) -> bool {
        let excepted = &exception.scope.images;
        let is_excepted = |glob: &Glob| excepted.iter().any(|wide| wide.includes(glob));
        let policy = self.policies().find(|policy| policy.name == exception.policy);
        excepted.is_empty()
            || "**".parse().is_ok_and(|everything| is_excepted(&everything))
            || policy.is_some_and(|policy| policy.globs.included.iter().all(is_excepted))
    }
}

fn is_in_any_cluster(exception: &Exception) -> bool {
    let always_holds = |requirement: &Requirement| {
        requirement.key == CLUSTER_NAME_LABEL && requirement.operator == Operator::Exists
    };
    exception.clusters.is_empty() && exception.cluster_selector.0.iter().all(always_holds)
}
