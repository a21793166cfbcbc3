//! Converts between the policy crate's types and protobuf's.

mod explanation;
mod revocations;

use countersign_decision::{Mode, Reason};
use countersign_policy::{DocumentId, Finding, Outcome, PolicyReport, Problem, Reviewed, Severity, Verdict};
use countersign_proto::v1;
use countersign_workload::text::{one_line, shorten};

pub use explanation::explanation;
pub use revocations::revocations;

const MAX_NAME_LENGTH: usize = 512;

/// Text from outside, in a form that Postgres can store and index.
pub fn storable(text: &str) -> String {
    let mut text = one_line(&shorten(text, MAX_NAME_LENGTH));
    text.truncate(text.floor_char_boundary(MAX_NAME_LENGTH));
    text
}

pub fn outcome(outcome: Outcome) -> v1::Outcome {
    match outcome {
        Outcome::Allow => v1::Outcome::Allow,
        Outcome::Warn => v1::Outcome::Warn,
        Outcome::Deny => v1::Outcome::Deny,
    }
}

pub fn verdict(written: &str, verdict: &Verdict) -> v1::ImageVerdict {
    let image = verdict.pinned.as_ref().map_or_else(|| written.to_owned(), ToString::to_string);
    let finding = |finding: &Finding| v1::Finding {
        policy: finding.policy.clone().unwrap_or_default(),
        image: image.clone(),
        reason: finding.reason.code().to_owned(),
        message: finding.message.clone(),
        outcome: outcome(finding.outcome()).into(),
        exception: finding.exception.as_ref().map(|exception| exception.name.clone()).unwrap_or_default(),
        container: String::new(),
    };
    let pass = |report: &PolicyReport| {
        Some(v1::PolicyPass {
            result_json: serde_json::json!(report.result.as_ref().ok()?).to_string(),
            enforced: report.mode == Mode::Enforce,
            policy: report.name.clone(),
            fingerprint: report.fingerprint.map(|fingerprint| fingerprint.to_string()).unwrap_or_default(),
        })
    };
    v1::ImageVerdict {
        digest: verdict
            .pinned
            .as_ref()
            .and_then(|image| image.digest())
            .map(ToString::to_string)
            .unwrap_or_default(),
        outcome: outcome(verdict.outcome()).into(),
        findings: verdict.findings.iter().map(finding).collect(),
        passes: verdict.policies.iter().filter_map(pass).collect(),
        signers: verdict.signers().into_iter().cloned().collect(),
        wants_login: verdict.policies.iter().any(was_refused_access)
            || verdict.findings.iter().any(|finding| finding.reason == Reason::RegistryDenied),
    }
}

pub fn failures(reviewed: &Reviewed) -> impl Iterator<Item = v1::Finding> {
    reviewed.failures.iter().map(|failure| v1::Finding {
        policy: reviewed.policy.clone(),
        reason: failure.kind.code().to_owned(),
        message: reviewed.message(failure),
        outcome: outcome(reviewed.outcome(failure)).into(),
        exception: reviewed.exception.as_ref().map(|exception| exception.name.clone()).unwrap_or_default(),
        ..v1::Finding::default()
    })
}

fn was_refused_access(policy: &PolicyReport) -> bool {
    let Err(worst) = &policy.result else { return false };
    let others = policy.authorities.iter().filter_map(|authority| authority.result.as_ref().err());
    others.chain([worst]).any(|why| why.reason == Reason::RegistryDenied)
}

pub fn document_id(id: &DocumentId) -> v1::DocumentId {
    v1::DocumentId { kind: id.kind_name().to_owned(), namespace: id.namespace.clone(), name: id.name.clone() }
}

pub fn problem(problem: Problem) -> v1::Problem {
    let is_error = problem.is_error();
    let Problem { file, line, field, message, .. } = problem;
    v1::Problem { is_error, file, line, field, message }
}

pub fn read_problem(problem: v1::Problem) -> Problem {
    let v1::Problem { is_error, file, line, field, message } = problem;
    Problem {
        severity: if is_error { Severity::Error } else { Severity::Warning },
        file,
        line,
        field,
        message,
    }
}

/// A request's uid, cut to what a log line should carry.
pub fn uid(given: &str) -> String {
    const MAX_LENGTH: usize = 64;
    countersign_workload::text::shorten(given, MAX_LENGTH)
}
