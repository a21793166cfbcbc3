//! The validating call: denies, warns and makes the event, by the object as it will be stored.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use countersign_decision::{Cause, Finding, Outcome, Reason};
use countersign_workload::ImageSlot;

use super::annotation::{self, KEY};
use super::decisions::{Decision, Decisions};
use super::record::{self, Recorded};
use super::review::Answer;
use super::{Call, admitted};
use crate::reporting::events::Recorder;

pub(super) async fn answer(call: &Call<'_>, decisions: &Decisions, recorder: &Recorder) -> Answer {
    let images = call.object.images_in_question();
    let decision = if images.is_empty() { None } else { Some(decide(call, decisions, &images).await) };
    let others = call.object.images_to_reconsider(call.state.reads);
    let reconsidered = if others.is_empty() { None } else { Some(decisions.reconsider(call, &others).await) };
    let verdicts = decision.iter().chain(&reconsidered).flat_map(|decision| &decision.verdicts);

    let mut findings: Vec<Finding> = verdicts.clone().flat_map(|verdict| verdict.findings.clone()).collect();
    let mut degraded = decision.as_ref().is_some_and(|decision| decision.degraded)
        || reconsidered.as_ref().is_some_and(|decision| decision.degraded && !findings.is_empty());
    findings.extend(check_annotation(call, decisions, &images, decision.as_ref(), &mut degraded).await);
    if !findings.iter().any(Finding::denies) {
        findings.extend(decisions.break_glass.review(call, &call.object.new, call.object.old.as_ref()).await);
    }
    let mut seen = HashSet::new();
    findings.retain(|finding| seen.insert(finding.clone()));
    findings.sort_by_key(|finding| !finding.denies());
    let mut answer = record::explain(&findings);
    answer.warnings.extend(decision.iter().flat_map(|decision| ending_passes(&images, decision)));
    if decision.is_some() || degraded || !findings.is_empty() {
        let passed = verdicts.flat_map(|verdict| &verdict.passes).map(|pass| pass.policy.clone()).collect();
        let revision = decision.as_ref().map_or(call.state.revision, |decision| decision.revision);
        let admission = decision.as_ref().and_then(|decision| admitted::admission(call, &images, decision));
        let images = &call.object.new.images();
        record::record(recorder, call, Recorded { findings, images, passed, revision, degraded, admission })
            .await;
    }
    answer
}

fn ending_passes(images: &[ImageSlot], decision: &Decision) -> BTreeSet<String> {
    let now = jiff::Timestamp::now();
    let mut notices = BTreeSet::new();
    for (slot, verdict) in images.iter().zip(&decision.verdicts) {
        notices.extend(verdict.passes.iter().filter_map(|pass| pass.notice(&slot.image, now)));
    }
    notices
}

async fn decide(call: &Call<'_>, decisions: &Decisions, images: &[ImageSlot]) -> Arc<Decision> {
    match decisions.find_kept(call, images) {
        Some(decision) => decision,
        // A Pod cannot be pinned any more. A template's tag is judged again in each of its Pods.
        None => decisions.ask(call, images, !call.object.new.is_pod()).await,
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
    let object = &call.object;
    let claimed = object.results()?;
    let is_unchanged = object.old.as_ref().and_then(|old| old.annotation(KEY)) == Some(claimed);
    let is_settled = |decision: &Arc<Decision>| {
        decision.degraded || annotation::render(object, judged, decision) == claimed
    };
    if is_unchanged || decision.is_some_and(is_settled) {
        return None;
    }
    let images = object.new.images();
    let decision = match decision {
        Some(decision) if judged.len() == images.len() => Arc::clone(decision),
        _ => decide(call, decisions, &images).await,
    };
    *degraded |= decision.degraded;
    if decision.degraded || annotation::render(object, &images, &decision) == claimed {
        return None;
    }
    if was_true_before_a_tag_moved(call, decisions, claimed, &images, &decision).await {
        return None;
    }
    let (slot, policy, outcome) = match annotation::contradiction(claimed, &images, &decision) {
        Some((slot, policy)) => (slot, policy, Outcome::Deny),
        None => (images.first()?, "", Outcome::Warn),
    };
    let policy = Some(policy).filter(|name| !name.is_empty());
    let cause = Cause::new(Reason::AnnotationMismatch, format!("{KEY} is not what was decided"));
    Some(Finding::new(&slot.image, policy, outcome, &cause))
}

/// A tag that is not pinned can move between the two calls, and replicas of the service hear of that
/// at different times. So the annotation is also held against the digests that it names.
async fn was_true_before_a_tag_moved(
    call: &Call<'_>,
    decisions: &Decisions,
    claimed: &str,
    images: &[ImageSlot],
    decision: &Decision,
) -> bool {
    let mut as_claimed = images.to_vec();
    let digests = annotation::judged_digests(claimed, images);
    for ((slot, verdict), digest) in as_claimed.iter_mut().zip(&decision.verdicts).zip(digests) {
        if verdict.may_keep_tag
            && let Some(image) = digest.and_then(|digest| annotation::pinned(slot, &digest))
        {
            slot.image = image;
        }
    }
    if as_claimed == images {
        return false;
    }
    let earlier = decisions.ask(call, &as_claimed, false).await;
    annotation::render_all(&as_claimed, &earlier) == claimed
}
