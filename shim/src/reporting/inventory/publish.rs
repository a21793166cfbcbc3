//! Shows findings to those who have only kubectl: as PolicyReports, and as Events on workloads.

use std::collections::HashSet;
use std::time::Duration;

use countersign_client::pace;
use countersign_proto::from_timestamp;
use countersign_proto::v1::{ListOwnFindingsRequest, OpenFinding};
use countersign_workload::Digest;
use countersign_workload::text::shorten;
use futures::TryStreamExt as _;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Event;
use kube::Api;
use kube::api::PostParams;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::{Service, policy_reports};
use crate::cluster::kubernetes::has_code;

pub(super) const NAME: &str = "countersign";
pub(super) const MESSAGE_LENGTH: usize = 1000;
/// Kubernetes keeps an Event for an hour. Within that, its name keeps it from being made twice.
const NEWS_TIME: SignedDuration = SignedDuration::from_mins(55);
/// Publishing again repairs reports, and notices that their CRD has been installed.
const REPAIR_INTERVAL: Duration = Duration::from_secs(120);
const PUBLISH_TIME: Duration = Duration::from_secs(600);

pub(super) async fn keep_published(
    kubernetes: &kube::Client,
    mut service: Service,
    mut versions: watch::Receiver<String>,
) {
    let mut announced = HashSet::new();
    let mut findings: Vec<OpenFinding> = Vec::new();
    let mut next_fetch = Instant::now();
    loop {
        match timeout(REPAIR_INTERVAL, versions.changed()).await {
            Ok(Ok(())) => next_fetch = Instant::now(),
            Ok(Err(_)) => return,
            Err(_) => {}
        }
        let publish = async {
            if next_fetch <= Instant::now() {
                let listed =
                    service.list_own_findings(ListOwnFindingsRequest { with_deadlines: true }).await?;
                findings = listed.into_inner().try_collect().await?;
                next_fetch = Instant::now() + pace::FINDINGS;
            }
            let reports = policy_reports::write(kubernetes, &findings).await;
            announce(kubernetes, &findings, &mut announced).await.and(reports)
        };
        if let Ok(Err(error)) = timeout(PUBLISH_TIME, publish).await {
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
    for finding in findings.iter().filter(|finding| finding.exception.is_empty()) {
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

pub(super) fn reference(OpenFinding { api_version, kind, namespace, name, uid, .. }: &OpenFinding) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "namespace": namespace, "name": name, "uid": uid})
}

/// Kubernetes keeps the Events of objects that have no namespace in `default`.
fn namespace_of(finding: &OpenFinding) -> &str {
    if finding.namespace.is_empty() { "default" } else { &finding.namespace }
}
