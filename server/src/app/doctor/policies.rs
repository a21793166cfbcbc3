//! The documents that do not hold as they seem to: refused policies, and Exceptions that anyone could use.

use jiff::Timestamp;
use tokio::time::timeout;

use super::{App, CHECK_TIME, Check, Diagnosis, unread};
use crate::app::exceptions::ClusterScopedKinds;
use crate::fleet::Snapshot;

pub(super) async fn refused(app: &App, snapshot: &Snapshot) -> Vec<Diagnosis> {
    let native: Vec<_> = snapshot.policies.cel_policies().filter(|bound| bound.is_native).collect();
    if native.is_empty() {
        return Vec::new();
    }
    let Ok(Ok(standings)) = timeout(CHECK_TIME, app.store.object_standings()).await else {
        return vec![unread("policy")];
    };
    let mut checks = Vec::new();
    for standing in &standings {
        for status in standing.statuses.iter().filter(|status| !status.installed) {
            if native.iter().any(|bound| bound.policy.name == status.policy) {
                checks.push(Check::new("policy", &status.policy).fail(
                    format!("the cluster {} refuses it: {}", standing.cluster, status.problems.join("; ")),
                    "Mend what the API server names, or take `delivery: native` out of the policy's Rollout.",
                ));
            }
        }
    }
    checks
}

pub(super) async fn wide_exceptions(app: &App, snapshot: &Snapshot) -> Vec<Diagnosis> {
    let now = Timestamp::now();
    let documents = snapshot.documents();
    let live: Vec<_> =
        documents.filter(|document| document.exception().is_some_and(|it| now < it.expires)).collect();
    let Ok(Ok(kinds)) = timeout(CHECK_TIME, ClusterScopedKinds::needed_for(app, live.clone())).await else {
        return vec![unread("exception")];
    };
    let mut checks = Vec::new();
    for document in live {
        if let Some(problem) = kinds.overreach(&snapshot.policies, document) {
            let fix = "Narrow it and apply it again, or delete it. Until then it stays in effect.";
            checks.push(Check::new("exception", &document.id().name).warn(problem.message, fix));
        }
    }
    checks
}
