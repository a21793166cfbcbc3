//! The validating call: denies, warns and makes the event, by the object as it will be stored.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use countersign_proto::to_timestamp;
use countersign_proto::v1::{Event, Finding, Outcome};
use countersign_workload::ImageSlot;
use countersign_workload::text::{headline, shorten};
use serde_json::json;

use super::Call;
use super::annotation::{self, KEY};
use super::decisions::{Decision, Decisions};
use super::review::Answer;
use crate::events::Recorder;

const AUDITED_FINDINGS: usize = 50;
const RECORDED_FINDINGS: usize = 200;
const RECORDED_LENGTH: usize = 2000;

pub(super) async fn answer(call: &Call<'_>, decisions: &Decisions, recorder: &Recorder) -> Answer {
    let images = call.subject.images_in_question();
    let decision = if images.is_empty() { None } else { Some(decide(call, decisions, &images).await) };
    let others = call.subject.images_to_reconsider(call.state.reads);
    let reconsidered = if others.is_empty() { None } else { Some(decisions.reconsider(call, &others).await) };
    let verdicts = decision.iter().chain(&reconsidered).flat_map(|decision| &decision.verdicts);

    let mut findings: Vec<Finding> = verdicts.clone().flat_map(|verdict| verdict.findings.clone()).collect();
    let mut degraded = decision.as_ref().is_some_and(|decision| decision.degraded)
        || reconsidered.as_ref().is_some_and(|decision| decision.degraded && !findings.is_empty());
    findings.extend(check_annotation(call, decisions, &images, decision.as_ref(), &mut degraded).await);
    let mut seen = HashSet::new();
    findings.retain(|finding| seen.insert(finding.clone()));
    findings.sort_by_key(|finding| !denies(finding));
    let answer = explain(&findings);

    if call.request.dry_run != Some(true) {
        let passed: BTreeSet<_> =
            verdicts.flat_map(|verdict| &verdict.passes).map(|pass| pass.policy.clone()).collect();
        if degraded || !findings.is_empty() {
            let revision = decision.map_or(call.state.revision, |decision| decision.revision);
            let passed_policies = passed.into_iter().collect();
            recorder.record(Event { passed_policies, revision, degraded, ..event(call, findings) }).await;
        } else if decision.is_some() {
            recorder.tally(passed);
        }
    }
    answer
}

async fn decide(call: &Call<'_>, decisions: &Decisions, images: &[ImageSlot]) -> Arc<Decision> {
    match decisions.recall(call, images) {
        Some(decision) => decision,
        // A Pod cannot be pinned any more. A template's tag is judged again in each of its Pods.
        None => decisions.ask(call, images, !call.subject.new.is_pod()).await,
    }
}

/// The annotation decides nothing, but one that is new or changed must be true.
async fn check_annotation(
    call: &Call<'_>,
    decisions: &Decisions,
    judged: &[ImageSlot],
    decision: Option<&Arc<Decision>>,
    degraded: &mut bool,
) -> Option<Finding> {
    let subject = &call.subject;
    let claimed = subject.results()?;
    let is_unchanged = subject.old.as_ref().and_then(|old| old.annotation(KEY)) == Some(claimed);
    let is_settled = |decision: &Arc<Decision>| {
        decision.degraded || annotation::render(subject, judged, decision) == claimed
    };
    if is_unchanged || decision.is_some_and(is_settled) {
        return None;
    }
    let images = subject.new.images();
    let decision = match decision {
        Some(decision) if judged.len() == images.len() => Arc::clone(decision),
        _ => decide(call, decisions, &images).await,
    };
    *degraded |= decision.degraded;
    if decision.degraded || annotation::render(subject, &images, &decision) == claimed {
        return None;
    }
    let (slot, policy, outcome) = match annotation::contradiction(claimed, &images, &decision) {
        Some((slot, policy)) => (slot, policy, Outcome::Deny),
        None => (images.first()?, "", Outcome::Warn),
    };
    let opening =
        headline("results annotation is wrong", &slot.image, Some(policy).filter(|name| !name.is_empty()));
    Some(Finding {
        policy: policy.to_owned(),
        image: slot.image.clone(),
        reason: "annotation-mismatch".to_owned(),
        message: format!(
            "{opening} {KEY} is not what was decided. Remove it from the manifest and try again."
        ),
        outcome: outcome.into(),
        ..Finding::default()
    })
}

/// An outcome that only a newer service knows is not taken for a warning.
fn denies(finding: &Finding) -> bool {
    !matches!(finding.outcome(), Outcome::Allow | Outcome::Warn)
}

fn explain(findings: &[Finding]) -> Answer {
    let (denials, warnings): (Vec<&Finding>, Vec<&Finding>) =
        findings.iter().partition(|finding| denies(finding));
    let (excepted, warnings): (Vec<&Finding>, Vec<&Finding>) =
        warnings.into_iter().partition(|finding| finding.outcome() == Outcome::Allow);
    let mut answer = Answer::default();
    for (key, findings, lines) in [
        ("denials", denials, &mut answer.denials),
        ("warnings", warnings, &mut answer.warnings),
        ("exceptions", excepted, &mut Vec::new()),
    ] {
        let audited = findings.iter().take(AUDITED_FINDINGS).map(|finding| {
            json!({"policy": finding.policy, "image": shorten(&finding.image, RECORDED_LENGTH), "reason": finding.reason})
        });
        if !findings.is_empty() {
            answer.audit_annotations.insert(key, audited.collect::<serde_json::Value>().to_string());
        }
        lines.extend(findings.iter().map(|finding| finding.message.clone()));
    }
    answer
}

fn event(
    Call { request, subject, state, owner, namespace_labels, .. }: &Call<'_>,
    findings: Vec<Finding>,
) -> Event {
    let outcome =
        findings.iter().map(|finding| if denies(finding) { Outcome::Deny } else { finding.outcome() }).max();
    let (slots, labels, label) = (subject.new.images(), subject.new.labels(), &state.settings.team_label);
    let containers = |image: &str| {
        // A workload's finding names the digest that its tag resolved to.
        let named = slots.iter().filter(|slot| {
            image
                .strip_prefix(&slot.image)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('@') || rest.starts_with(":latest@"))
        });
        named.map(|slot| slot.name.as_str()).collect::<Vec<_>>().join(",")
    };
    let team = labels.get(label).or_else(|| namespace_labels.as_ref()?.get(label));
    let bounded = |finding: Finding| Finding {
        container: shorten(&containers(&finding.image), RECORDED_LENGTH),
        image: shorten(&finding.image, RECORDED_LENGTH),
        message: shorten(&finding.message, RECORDED_LENGTH),
        ..finding
    };
    let name = subject.new.metadata("name").or(subject.new.metadata("generateName")).unwrap_or_default();
    Event {
        id: shorten(&request.uid, RECORDED_LENGTH),
        time: Some(to_timestamp(jiff::Timestamp::now())),
        namespace: shorten(&request.namespace, RECORDED_LENGTH),
        kind: request.kind.kind.clone(),
        workload_kind: shorten(&owner.kind, RECORDED_LENGTH),
        workload_name: shorten(&owner.name, RECORDED_LENGTH),
        team: shorten(team.map_or("", String::as_str), RECORDED_LENGTH),
        name: shorten(name, RECORDED_LENGTH),
        user: shorten(&request.user_info.username, RECORDED_LENGTH),
        outcome: outcome.unwrap_or(Outcome::Allow).into(),
        findings: findings.into_iter().take(RECORDED_FINDINGS).map(bounded).collect(),
        ..Event::default()
    }
}
