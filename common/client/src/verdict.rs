//! Verdicts and findings, to and from protobuf.

use countersign_decision::{Finding, Mode, Outcome, Pass, Reason, Verdict, Waiver};
use countersign_proto::{from_timestamp, to_timestamp, v1};

pub fn to_outcome(outcome: Outcome) -> v1::Outcome {
    match outcome {
        Outcome::Allow => v1::Outcome::Allow,
        Outcome::Warn => v1::Outcome::Warn,
        Outcome::Deny => v1::Outcome::Deny,
    }
}

/// An outcome that only a newer service knows is not taken for a warning.
pub fn from_outcome(outcome: v1::Outcome) -> Outcome {
    match outcome {
        v1::Outcome::Allow => Outcome::Allow,
        v1::Outcome::Warn => Outcome::Warn,
        v1::Outcome::Deny | v1::Outcome::Unspecified => Outcome::Deny,
    }
}

pub fn to_finding(finding: &Finding) -> v1::Finding {
    v1::Finding {
        policy: finding.policy.clone().unwrap_or_default(),
        image: finding.image.clone(),
        reason: finding.code().to_owned(),
        message: finding.message.clone(),
        ending: finding.ending.clone(),
        outcome: to_outcome(finding.outcome).into(),
        exception: finding.waiver.as_ref().map_or("", Waiver::name).to_owned(),
        deadline: finding.deadline.map(to_timestamp),
        container: String::new(),
        has_revoked_signer: finding.has_revoked_signer,
    }
}

/// For the service's findings, among which none is waived by break glass.
pub fn from_finding(finding: v1::Finding) -> Finding {
    let outcome = from_outcome(finding.outcome());
    let reason = Reason::from_code(&finding.reason);
    Finding {
        policy: unless_empty(finding.policy),
        image: finding.image,
        reason,
        newer_code: (reason == Reason::Unrecognised).then_some(finding.reason),
        message: finding.message,
        ending: finding.ending,
        outcome,
        waiver: unless_empty(finding.exception).map(Waiver::Exception),
        deadline: finding.deadline.and_then(from_timestamp),
        has_revoked_signer: finding.has_revoked_signer,
    }
}

pub fn to_verdict(verdict: &Verdict) -> v1::ImageVerdict {
    let pass = |pass: &Pass| v1::PolicyPass {
        policy: pass.policy.clone(),
        enforced: pass.mode == Mode::Enforce,
        result_json: pass.result_json.clone(),
        fingerprint: pass.fingerprint.clone().unwrap_or_default(),
        expires: pass.expires.map(to_timestamp),
    };
    v1::ImageVerdict {
        digest: verdict.digest.as_ref().map(ToString::to_string).unwrap_or_default(),
        outcome: to_outcome(verdict.outcome()).into(),
        findings: verdict.findings.iter().map(to_finding).collect(),
        passes: verdict.passes.iter().map(pass).collect(),
        signers: verdict.signers.iter().cloned().collect(),
        wants_login: false,
        may_keep_tag: verdict.may_keep_tag,
    }
}

pub fn from_verdict(verdict: v1::ImageVerdict) -> Verdict {
    let pass = |pass: v1::PolicyPass| Pass {
        policy: pass.policy,
        mode: if pass.enforced { Mode::Enforce } else { Mode::Warn },
        result_json: pass.result_json,
        fingerprint: unless_empty(pass.fingerprint),
        expires: pass.expires.and_then(from_timestamp),
    };
    Verdict {
        digest: verdict.digest.parse().ok(),
        may_keep_tag: verdict.may_keep_tag,
        passes: verdict.passes.into_iter().map(pass).collect(),
        findings: verdict.findings.into_iter().map(from_finding).collect(),
        signers: verdict.signers.into_iter().collect(),
    }
}

pub(crate) fn unless_empty(text: String) -> Option<String> {
    (!text.is_empty()).then_some(text)
}
