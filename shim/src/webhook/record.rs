//! Turns findings into an answer and an event, for every validating webhook.

use std::collections::BTreeSet;

use countersign_client::{to_finding, to_outcome};
use countersign_decision::{Finding, Outcome};
use countersign_proto::{to_timestamp, v1};
use countersign_workload::ImageSlot;
use countersign_workload::text::shorten;
use serde_json::{Value, json};

use super::context::Context;
use super::review::Answer;
use crate::reporting::events::Recorder;

const AUDITED_FINDINGS: usize = 50;
const RECORDED_FINDINGS: usize = 200;
const RECORDED_LENGTH: usize = 2000;

/// What an event says of the decision.
pub(super) struct Recorded<'a> {
    pub findings: Vec<Finding>,
    /// The object's images, by which a finding gets the names of its containers.
    pub images: &'a [ImageSlot],
    /// The names of the policies that passed.
    pub passed: BTreeSet<String>,
    pub revision: i64,
    pub degraded: bool,
    /// What would run, unless the request is denied.
    pub admission: Option<v1::Admission>,
}

pub(super) fn explain(findings: &[Finding]) -> Answer {
    let with_outcome = |outcome| findings.iter().filter(move |finding| finding.outcome == outcome);
    let messages = |outcome| with_outcome(outcome).map(|finding| finding.message.clone()).collect();
    let mut answer =
        Answer { denials: messages(Outcome::Deny), warnings: messages(Outcome::Warn), ..Answer::default() };
    answer.warnings.extend(findings.iter().filter_map(Finding::notice));
    let audited: [(&str, Vec<&Finding>); 3] = [
        ("denials", with_outcome(Outcome::Deny).collect()),
        ("warnings", with_outcome(Outcome::Warn).collect()),
        ("exceptions", findings.iter().filter(|finding| finding.waiver.is_some()).collect()),
    ];
    for (key, findings) in audited {
        if !findings.is_empty() {
            let entries: Value = findings.into_iter().take(AUDITED_FINDINGS).map(audit_entry).collect();
            answer.audit_annotations.insert(key.to_owned(), entries.to_string());
        }
    }
    answer
}

/// Makes the request's event or, for a plain pass, only tallies it.
pub(super) async fn record(recorder: &Recorder, context: &Context<'_>, recorded: Recorded<'_>) {
    let Context { request, name, team, owner, .. } = context;
    let Recorded { mut findings, images, passed, revision, degraded, admission } = recorded;
    if request.dry_run == Some(true) {
        return;
    }
    let is_admitted = !findings.iter().any(Finding::denies);
    let admission = admission.filter(|admission| is_admitted && recorder.is_news(admission));
    if findings.is_empty() && !degraded {
        return recorder.tally(passed, admission);
    }
    findings.sort_by_key(|finding| !finding.denies());
    let outcome = Outcome::worst(findings.iter().map(|finding| finding.outcome));
    let stored = |finding: &Finding| v1::Finding {
        image: bounded(&finding.image),
        message: bounded(&finding.message),
        container: bounded(&containers(images, &finding.image)),
        ..to_finding(finding)
    };
    let event = v1::Event {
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
        outcome: to_outcome(outcome).into(),
        findings: findings.iter().take(RECORDED_FINDINGS).map(stored).collect(),
        passed_policies: passed.into_iter().collect(),
        revision,
        degraded,
        admission,
    };
    recorder.record(event).await;
}

fn audit_entry(finding: &Finding) -> Value {
    let policy = finding.policy.as_deref().unwrap_or_default();
    json!({"policy": policy, "image": bounded(&finding.image), "reason": finding.code()})
}

/// The names of the containers that have an image. A workload's finding has the digest that its tag resolved to.
fn containers(slots: &[ImageSlot], image: &str) -> String {
    let has_it = |slot: &&ImageSlot| {
        let rest = image.strip_prefix(&slot.image);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('@') || rest.starts_with(":latest@"))
    };
    slots.iter().filter(has_it).map(|slot| slot.name.as_str()).collect::<Vec<_>>().join(",")
}

pub(super) fn bounded(text: &str) -> String {
    shorten(text, RECORDED_LENGTH)
}
