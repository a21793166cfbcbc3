//! Turns what a shim says it has admitted into a sighting.

use countersign_decision::{Reason, Waiver};
use countersign_proto::v1::{Admission, AdmittedImage, Finding};
use countersign_store::{ClusterId, SeenImage, Sighting, State};
use countersign_workload::{ImageRef, UNOWNED};
use jiff::Timestamp;

use super::MAX_IMAGES;
use crate::wire::storable;

/// Makes any admission storable, since one that Postgres refused would block a shim's spool for good.
pub fn sighting_of(cluster: ClusterId, admission: &Admission, time: Timestamp) -> Sighting {
    let labels = admission.namespace_labels.iter().map(|(key, value)| (storable(key), storable(value)));
    Sighting {
        time,
        cluster_id: cluster,
        namespace: storable(&admission.namespace),
        kind: storable(&admission.workload_kind),
        name: storable(&admission.workload_name),
        uid: storable(&admission.uid),
        team: storable(if admission.team.is_empty() { UNOWNED } else { &admission.team }),
        workload_id: None,
        namespace_labels: (!admission.namespace_labels.is_empty()).then(|| labels.collect()),
        images: admission.images.iter().take(MAX_IMAGES).filter_map(seen).collect(),
    }
}

fn seen(admitted: &AdmittedImage) -> Option<SeenImage> {
    let written: ImageRef = admitted.written.parse().ok()?;
    let digest = admitted.digest.parse::<countersign_workload::Digest>().ok();
    let failed = admitted.findings.iter().map(|finding| &finding.policy).filter(|policy| !policy.is_empty());
    let mut policies: Vec<String> =
        admitted.passed_policies.iter().chain(failed).map(|name| storable(name)).collect();
    policies.sort();
    policies.dedup();

    let worst = admitted.findings.iter().max_by_key(|finding| (state_of(finding), &finding.reason));
    let with_no_finding = if policies.is_empty() { State::Uncovered } else { State::Passing };
    let exceptions = admitted.findings.iter().filter(|finding| state_of(finding) == State::Excepted);
    let break_glass = admitted.findings.iter().find(|finding| finding.exception == Waiver::BREAK_GLASS);
    Some(SeenImage {
        repository: written.repository().to_string(),
        tag: written.tag().map(str::to_owned),
        digest: digest.map(|digest| digest.to_string()),
        state: worst.map_or(with_no_finding, state_of),
        reason: worst.map(|finding| storable(&finding.reason)).unwrap_or_default(),
        exception: exceptions.map(|finding| storable(&finding.exception)).min().unwrap_or_default(),
        break_glass: break_glass.map(|finding| storable(&finding.message)).unwrap_or_default(),
        policies,
        written: Some(admitted.written.clone()),
    })
}

fn state_of(finding: &Finding) -> State {
    if !finding.exception.is_empty() && finding.exception != Waiver::BREAK_GLASS {
        State::Excepted
    } else if Reason::from_code(&finding.reason).is_fault() {
        State::Unknown
    } else {
        State::Failing
    }
}
