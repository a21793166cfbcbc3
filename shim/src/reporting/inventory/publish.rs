//! Shows findings to those who have only kubectl: as PolicyReports, and as Events on workloads.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use countersign_client::pace;
use countersign_proto::from_timestamp;
use countersign_proto::v1::{ListOwnFindingsRequest, OpenFinding};
use countersign_workload::Digest;
use countersign_workload::text::shorten;
use futures::TryStreamExt as _;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Event;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, PostParams,
};
use kube::{Api, ResourceExt as _};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::Service;
use crate::cluster::kubernetes::{MANAGED_BY, MANAGER, has_code};

const NAME: &str = "countersign";
const CONTENT_HASH: &str = "countersign.dev/content";
/// Keeps a report well within what etcd takes.
const MAX_RESULTS: usize = 500;
const MESSAGE_LENGTH: usize = 1000;
/// Kubernetes keeps an Event for an hour. Within that, its name keeps it from being made twice.
const NEWS_TIME: SignedDuration = SignedDuration::from_mins(55);
const PUBLISH_TIME: Duration = Duration::from_secs(600);

pub(super) async fn keep_published(
    kubernetes: &kube::Client,
    mut service: Service,
    mut versions: watch::Receiver<String>,
) {
    let mut announced = HashSet::new();
    while !matches!(tokio::time::timeout(pace::FINDINGS, versions.changed()).await, Ok(Err(_))) {
        let publish = async {
            let findings: Vec<OpenFinding> = service
                .list_own_findings(ListOwnFindingsRequest {})
                .await?
                .into_inner()
                .try_collect()
                .await?;
            let reports = write_reports(kubernetes, &findings).await;
            announce(kubernetes, &findings, &mut announced).await.and(reports)
        };
        if let Ok(Err(error)) = tokio::time::timeout(PUBLISH_TIME, publish).await {
            tracing::warn!("cannot publish findings: {error}");
        }
    }
}

async fn announce(
    kubernetes: &kube::Client,
    findings: &[OpenFinding],
    announced: &mut HashSet<String>,
) -> anyhow::Result<()> {
    let (before, now, mut outcome) = (std::mem::take(announced), Timestamp::now(), Ok(()));
    for finding in findings {
        let Some(since) =
            finding.since.and_then(from_timestamp).filter(|since| since.duration_until(now) < NEWS_TIME)
        else {
            continue;
        };
        let name = format!(
            "{NAME}.{:.20}",
            Digest::sha256(format!("{} {} {since}", finding.uid, finding.policy).as_bytes()).hex()
        );
        if !announced.insert(name.clone()) || before.contains(&name) {
            continue;
        }
        let time = format!("{since:.0}");
        let event: Event = serde_json::from_value(json!({
            "metadata": {"name": name}, "involvedObject": reference(finding), "source": {"component": NAME},
            "type": "Warning", "reason": "PolicyViolation", "message": shorten(&finding.message, MESSAGE_LENGTH),
            "firstTimestamp": time, "lastTimestamp": time, "count": 1,
        }))?;
        match Api::namespaced(kubernetes.clone(), namespace_of(finding))
            .create(&PostParams::default(), &event)
            .await
        {
            Err(error) if !has_code(&error, 409) => {
                announced.remove(&name);
                outcome = Err(error.into());
            }
            _ => {}
        }
    }
    outcome
}

async fn write_reports(kubernetes: &kube::Client, findings: &[OpenFinding]) -> anyhow::Result<()> {
    let resource =
        ApiResource::from_gvk(&GroupVersionKind::gvk("wgpolicyk8s.io", "v1alpha2", "PolicyReport"));
    let ours = ListParams::default().labels(&format!("{MANAGED_BY}={MANAGER}"));
    let existing =
        match Api::<DynamicObject>::all_with(kubernetes.clone(), &resource).list_metadata(&ours).await {
            Err(error) if has_code(&error, 404) => return Ok(()),
            listed => listed?,
        };
    let mut existing: BTreeMap<_, _> = existing
        .iter()
        .map(|report| (report.namespace().unwrap_or_default(), report.annotations().get(CONTENT_HASH)))
        .collect();
    let api =
        |namespace: &str| Api::<DynamicObject>::namespaced_with(kubernetes.clone(), namespace, &resource);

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
        let denied = findings.iter().filter(|finding| finding.mode == "enforce").count();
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

fn result(finding: &OpenFinding) -> Value {
    json!({
        "source": NAME, "policy": finding.policy, "rule": finding.reason, "message": shorten(&finding.message, MESSAGE_LENGTH),
        "result": if finding.mode == "enforce" { "fail" } else { "warn" },
        "timestamp": {"seconds": finding.since.map_or(0, |since| since.seconds), "nanos": 0},
        "resources": [reference(finding)],
        "properties": {"image": finding.image, "container": finding.container},
    })
}

fn reference(OpenFinding { api_version, kind, namespace, name, uid, .. }: &OpenFinding) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "namespace": namespace, "name": name, "uid": uid})
}

/// Kubernetes keeps the Events of objects that have no namespace in `default`.
fn namespace_of(finding: &OpenFinding) -> &str {
    if finding.namespace.is_empty() { "default" } else { &finding.namespace }
}
