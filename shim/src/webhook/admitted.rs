//! Says what an admitted Pod or Job will run, for the record.

use countersign_client::to_finding;
use countersign_decision::{Finding, Verdict, Waiver};
use countersign_proto::to_timestamp;
use countersign_proto::v1::{self, Admission, AdmittedImage};
use countersign_workload::{ImageRef, ImageSlot, WorkloadKind, is_transient};

use super::Call;
use super::decisions::Decision;
use super::record::bounded;
use crate::cluster::kubernetes::built_in;

/// None for an object that only says what later Pods would run.
pub(super) fn admission(call: &Call<'_>, images: &[ImageSlot], decision: &Decision) -> Option<Admission> {
    let object = &call.object;
    let is_new_job = object.new.kind() == WorkloadKind::JOB && object.old.is_none();
    if !object.new.is_pod() && !is_new_job {
        return None;
    }
    let (kind, name) = workload_of(call);
    let controller_uid = object.new.controller().and_then(|controller| controller.get("uid")?.as_str());
    // The service judges it again when it is gone, and then its namespace may have no workload to tell the labels.
    let namespace_labels = call.namespace_labels.clone().filter(|_| is_transient(kind, name));
    Some(Admission {
        time: Some(to_timestamp(jiff::Timestamp::now())),
        namespace: bounded(&call.request.namespace),
        workload_kind: bounded(kind),
        workload_name: bounded(name),
        uid: bounded(controller_uid.or(object.new.metadata("uid")).unwrap_or_default()),
        team: bounded(&call.team),
        namespace_labels: namespace_labels.unwrap_or_default(),
        images: images
            .iter()
            .zip(&decision.verdicts)
            .filter_map(|(slot, verdict)| image(slot, verdict))
            .collect(),
    })
}

/// Returns the top owner's kind and name. Anyone can name a built-in owner, so that counts only from its controller.
fn workload_of<'a>(call: &'a Call<'_>) -> (&'a str, &'a str) {
    let owner = &call.owner;
    let is_only_claimed =
        call.object.old.is_none() && !call.is_from_controller() && built_in(owner).is_some();
    if is_only_claimed || owner.name.is_empty() {
        return (call.object.new.kind().kind, &call.name);
    }
    (&owner.kind, &owner.name)
}

fn image(slot: &ImageSlot, verdict: &Verdict) -> Option<AdmittedImage> {
    let written = slot.image.parse::<ImageRef>().ok()?;
    Some(AdmittedImage {
        written: slot.image.clone(),
        digest: written.digest().or(verdict.digest.as_ref()).map(ToString::to_string).unwrap_or_default(),
        passed_policies: verdict.passes.iter().map(|pass| pass.policy.clone()).collect(),
        findings: verdict.findings.iter().map(brief).collect(),
    })
}

/// The event has the messages. The record keeps only one that says who broke glass, and why.
fn brief(finding: &Finding) -> v1::Finding {
    let is_break_glass = finding.waiver == Some(Waiver::BreakGlass);
    let message = if is_break_glass { bounded(&finding.message) } else { String::new() };
    v1::Finding { image: String::new(), message, ..to_finding(finding) }
}
