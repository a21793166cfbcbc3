//! Writes each namespace's findings as a report, where the cluster has a resource for that.

use std::collections::BTreeMap;

use countersign_proto::v1::OpenFinding;
use countersign_workload::Digest;
use countersign_workload::text::shorten;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt as _};
use serde_json::{Value, json};

use super::publish::{MESSAGE_LENGTH, NAME, reference};
use crate::cluster::kubernetes::{MANAGED_BY, MANAGER, has_code};

const CONTENT_HASH: &str = "countersign.dev/content";
/// Keeps a report well within what etcd takes.
const MAX_RESULTS: usize = 500;
/// The second continues the first, with the same fields. A cluster that has both may read either.
const KINDS: [(&str, &str, &str); 2] =
    [("wgpolicyk8s.io", "v1alpha2", "PolicyReport"), ("openreports.io", "v1alpha1", "Report")];

pub(super) async fn write(kubernetes: &kube::Client, findings: &[OpenFinding]) -> anyhow::Result<()> {
    let mut outcome = Ok(());
    for (group, version, kind) in KINDS {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        outcome = outcome.and(write_as(&resource, kubernetes, findings).await);
    }
    outcome
}

async fn write_as(
    resource: &ApiResource,
    kubernetes: &kube::Client,
    findings: &[OpenFinding],
) -> anyhow::Result<()> {
    let ours = ListParams::default().labels(&format!("{MANAGED_BY}={MANAGER}"));
    let existing =
        match Api::<DynamicObject>::all_with(kubernetes.clone(), resource).list_metadata(&ours).await {
            Err(error) if has_code(&error, 404) => return Ok(()),
            listed => listed?,
        };
    let mut existing: BTreeMap<_, _> = existing
        .iter()
        .map(|report| (report.namespace().unwrap_or_default(), report.annotations().get(CONTENT_HASH)))
        .collect();
    let api =
        |namespace: &str| Api::<DynamicObject>::namespaced_with(kubernetes.clone(), namespace, resource);

    // One namespace that is being deleted must not keep the others from their reports.
    let mut outcome = Ok(());
    for findings in findings.chunk_by(|a, b| a.namespace == b.namespace) {
        let Some(namespace) =
            findings.first().map(|first| &first.namespace).filter(|namespace| !namespace.is_empty())
        else {
            continue;
        };
        let results: Value = findings.iter().take(MAX_RESULTS).map(result).collect();
        let hash = Digest::sha256(format!("{results}{}", findings.len()).as_bytes()).to_string();
        if existing.remove(namespace).flatten() == Some(&hash) {
            continue;
        }
        let denied = findings.iter().filter(|finding| is_enforced(finding)).count();
        let report = json!({
            "apiVersion": resource.api_version, "kind": resource.kind,
            "metadata": {"name": NAME, "labels": {MANAGED_BY: MANAGER}, "annotations": {CONTENT_HASH: hash}},
            "summary": {"fail": denied, "warn": findings.len() - denied}, "results": results,
        });
        outcome = outcome.and(
            api(namespace)
                .patch(NAME, &PatchParams::apply(MANAGER).force(), &Patch::Apply(report))
                .await
                .map(drop),
        );
    }
    for namespace in existing.keys() {
        outcome = outcome.and(api(namespace).delete(NAME, &DeleteParams::default()).await.map(drop));
    }
    Ok(outcome?)
}

/// What an exception covers is listed only to tell of its end.
fn is_enforced(finding: &OpenFinding) -> bool {
    finding.mode == "enforce" && finding.exception.is_empty()
}

fn result(finding: &OpenFinding) -> Value {
    json!({
        "source": NAME, "policy": finding.policy, "rule": finding.reason, "message": shorten(&finding.message, MESSAGE_LENGTH),
        "result": if is_enforced(finding) { "fail" } else { "warn" },
        "timestamp": {"seconds": finding.since.map_or(0, |since| since.seconds), "nanos": 0},
        "resources": [reference(finding)],
        "properties": {"image": finding.image, "container": finding.container, "verdict": finding.verdict},
    })
}
