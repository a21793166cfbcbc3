//! Turns findings into an answer and an event, for every validating webhook.

use std::collections::BTreeSet;

use countersign_proto::to_timestamp;
use countersign_proto::v1::{Event, Finding, Outcome};
use countersign_workload::text::shorten;
use serde_json::json;

use super::context::Context;
use super::review::Answer;
use crate::reporting::events::Recorder;

const AUDITED_FINDINGS: usize = 50;
const RECORDED_FINDINGS: usize = 200;
const RECORDED_LENGTH: usize = 2000;

/// An outcome that only a newer service knows is not taken for a warning.
pub(super) fn denies(finding: &Finding) -> bool {
    !matches!(finding.outcome(), Outcome::Allow | Outcome::Warn)
}

pub(super) fn explain(findings: &[Finding]) -> Answer {
    let mut answer = Answer::default();
    let kinds = [
        ("denials", denies as fn(&Finding) -> bool, &mut answer.denials),
        ("warnings", |finding| finding.outcome() == Outcome::Warn, &mut answer.warnings),
        ("exceptions", |finding| !finding.exception.is_empty(), &mut Vec::new()),
    ];
    for (key, is_of_kind, lines) in kinds {
        let findings = findings.iter().filter(|finding| is_of_kind(finding));
        lines.extend(findings.clone().map(|finding| finding.message.clone()));
        let audited = findings.take(AUDITED_FINDINGS).map(|finding| json!({"policy": finding.policy, "image": shorten(&finding.image, RECORDED_LENGTH), "reason": finding.reason}));
        answer.audit_annotations.extend(
            (!lines.is_empty()).then(|| (key.to_owned(), audited.collect::<serde_json::Value>().to_string())),
        );
    }
    answer
}

/// Makes the request's event or, for a plain pass, only tallies it.
pub(super) async fn record(
    recorder: &Recorder,
    context: &Context<'_>,
    mut findings: Vec<Finding>,
    passed: BTreeSet<String>,
    revision: i64,
    degraded: bool,
) {
    let Context { request, name, team, owner, .. } = context;
    if request.dry_run == Some(true) {
        return;
    }
    if findings.is_empty() && !degraded {
        return recorder.tally(passed);
    }
    findings.sort_by_key(|finding| !denies(finding));
    let outcome =
        findings.iter().map(|finding| if denies(finding) { Outcome::Deny } else { finding.outcome() }).max();
    let bounded = |text: &str| shorten(text, RECORDED_LENGTH);
    let finding = |finding: Finding| Finding {
        image: bounded(&finding.image),
        message: bounded(&finding.message),
        container: bounded(&finding.container),
        ..finding
    };
    let event = Event {
        id: bounded(&request.uid),
        time: Some(to_timestamp(jiff::Timestamp::now())),
        cluster: String::new(),
        namespace: bounded(&request.namespace),
        kind: bounded(&request.kind.kind),
        name: bounded(name),
        workload_kind: bounded(&owner.kind),
        workload_name: bounded(&owner.name),
        team: bounded(team),
        user: bounded(&request.user_info.username),
        outcome: outcome.unwrap_or(Outcome::Allow).into(),
        findings: findings.into_iter().take(RECORDED_FINDINGS).map(finding).collect(),
        passed_policies: passed.into_iter().collect(),
        revision,
        degraded,
    };
    recorder.record(event).await;
}
