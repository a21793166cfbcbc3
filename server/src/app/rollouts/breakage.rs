//! What enforcing a policy would deny, and the exceptions that would spare it.

use std::collections::BTreeSet;

use countersign_decision::Mode;
use countersign_policy::{Fingerprint, Outcome, PolicySet, Selection};
use countersign_proto::v1::{self, Affected};
use countersign_store::Filter;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::time::Instant;
use tonic::Status;

use super::Target;
use crate::grpc::{Api, errors};
use crate::scan::{Impact, Prefilter};

/// A policy that is not scanned must have been quiet for this long.
const QUIET_TIME: SignedDuration = SignedDuration::from_hours(7 * 24);

#[derive(Default)]
pub(super) struct Breakage {
    pub denied: Vec<Affected>,
    pub exceptions: Vec<Value>,
    /// Workloads that need an exception for a digest that is not known.
    pub unresolved: usize,
}

impl Api {
    /// With `expires`, also an exception for each workload that fails now or would on restart.
    pub(super) async fn would_break(
        &self,
        target: &Target<'_>,
        after: &PolicySet,
        expires: Option<Timestamp>,
        deadline: Instant,
    ) -> Result<Breakage, Status> {
        let selection = Selection::Named(target.policy);
        let impact = Impact {
            store: &self.store,
            engine: &self.engine,
            snapshot: target.snapshot,
            after,
            selection,
            is_of_running: false,
            prefilter: Prefilter::new(target.snapshot, target.policy, expires.is_some()),
            deadline,
        };
        let (impact, clusters) = (&impact, Vec::from_iter(target.clusters.iter().map(|cluster| cluster.id)));
        let found = impact.collect(&clusters, |shift| async move {
            let denied = (shift.outcomes().1 == Outcome::Deny).then(|| shift.describe());
            let images =
                if expires.is_some() { impact.denied_digests(&shift).await } else { Some(BTreeSet::new()) };
            let (is_unresolved, images) = (images.is_none(), images.unwrap_or_default());
            let exception = expires
                .filter(|_| !images.is_empty())
                .map(|expires| exception(target.policy, &shift.item.scope(), Some(images), expires));
            (denied.is_some() || exception.is_some() || is_unresolved).then_some((
                denied,
                exception,
                is_unresolved,
            ))
        });
        let mut breakage = Breakage::default();
        for (denied, exception, is_unresolved) in found.await.map_err(errors::database)? {
            breakage.denied.extend(denied);
            breakage.exceptions.extend(exception);
            breakage.unresolved += usize::from(is_unresolved);
        }
        Ok(breakage)
    }

    /// The service keeps no objects, so it goes by what the last scan found.
    pub(super) async fn failing_objects(
        &self,
        target: &Target<'_>,
        expires: Option<Timestamp>,
    ) -> Result<Breakage, Status> {
        let filter = Filter { policy: Some(target.policy.to_owned()), ..Filter::default() };
        let mut found = self.store.findings(&filter, "failing", None).await.map_err(errors::database)?;
        found.retain(|finding| target.has(&finding.cluster));
        let mut breakage = Breakage::default();
        for findings in found.chunk_by(|a, b| {
            (&a.cluster, &a.namespace, &a.kind, &a.name) == (&b.cluster, &b.namespace, &b.kind, &b.name)
        }) {
            let Some(first) = findings.first() else { continue };
            let scope = [&first.cluster, &first.namespace, &first.kind, &first.name];
            breakage.exceptions.extend(
                expires.map(|expires| exception(target.policy, &scope.map(String::as_str), None, expires)),
            );
            let ([cluster, namespace, kind, name], after) =
                (scope.map(String::clone), v1::Outcome::Deny.into());
            let before = if first.mode == Mode::Enforce.as_str() { after } else { v1::Outcome::Warn.into() };
            let findings = findings.iter().map(|found| v1::Finding {
                policy: found.policy.clone(),
                reason: found.reason.clone(),
                message: found.message.clone(),
                outcome: after,
                ..v1::Finding::default()
            });
            breakage.denied.push(Affected {
                cluster,
                namespace,
                kind,
                name,
                team: first.team.clone(),
                before,
                after,
                findings: findings.collect(),
            });
        }
        Ok(breakage)
    }

    /// Reasons why the list of what would break may not be whole.
    pub(super) async fn doubts(&self, target: &Target<'_>) -> Result<Vec<String>, Status> {
        let mut doubts = Vec::new();
        for standing in self.store.standings(target.policy).await.map_err(errors::database)? {
            let name = &standing.cluster;
            if !target.has(name) {
                continue;
            }
            if standing.stale {
                doubts.push(format!("the cluster {name} is stale: its shim is not reporting its workloads"));
            } else if standing.unscanned > 0 {
                doubts
                    .push(format!("the cluster {name} is not scanned yet; see `countersign rescan --wait`"));
            }
            if let Some(time) = standing
                .last_warned
                .filter(|time| !target.is_scanned && time.duration_until(Timestamp::now()) < QUIET_TIME)
            {
                doubts.push(format!(
                    "the policy is not scanned, and warned in {name} at {time:.0}; wait for 7 quiet days"
                ));
            }
        }
        if target.is_cel && target.is_scanned {
            for standing in self
                .store
                .object_standings()
                .await
                .map_err(errors::database)?
                .into_iter()
                .filter(|standing| target.has(&standing.cluster))
            {
                let late = (standing.revision != Some(target.snapshot.revision))
                    .then(|| "its objects are not scanned yet".to_owned());
                doubts.extend(
                    late.into_iter()
                        .chain(standing.problems.get(target.policy).into_iter().flatten().cloned())
                        .map(|problem| format!("in the cluster {}, {problem}", standing.cluster)),
                );
            }
        }
        Ok(doubts)
    }
}

fn exception(
    policy: &str,
    [cluster, namespace, kind, name]: &[&str; 4],
    images: Option<BTreeSet<String>>,
    expires: Timestamp,
) -> Value {
    let namespaces = Some([namespace]).filter(|_| !namespace.is_empty());
    let scope = json!({"policy": policy, "clusters": [cluster], "namespaces": namespaces, "workload": {"kind": kind, "name": name}, "images": images});
    let readable: String = name
        .chars()
        .take(100)
        .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' })
        .collect();
    let name = format!("grandfathered-{readable}-{:.10}", Fingerprint::of(&scope).to_string());
    let scope = scope.as_object().cloned().into_iter().flatten().filter(|(_, value)| !value.is_null());
    let terms = [
        ("reason", json!("It was failing when the policy was promoted")),
        ("expires", json!(format!("{expires:.0}"))),
    ];
    let spec: Value = scope.chain(terms.map(|(field, value)| (field.to_owned(), value))).collect();
    json!({"apiVersion": "countersign.dev/v1", "kind": "Exception", "metadata": {"name": name}, "spec": spec})
}
