//! How a CEL policy's failure on an object becomes an outcome. The rules are Kubernetes' own, with
//! rollouts and exceptions added.

use jiff::Timestamp;

use crate::exception::Exception;
use crate::reason::{Cause, Reason};
use crate::verdict::{Finding, Outcome};

/// What one binding does about a failure, in the request's namespace.
#[derive(Clone, Copy, Debug)]
pub struct BindingTerms {
    pub denies: bool,
    pub warns: bool,
    /// A Rollout has the policy at warn, after which nothing of it may deny.
    pub is_demoted: bool,
    /// The policy has `failurePolicy: Fail`.
    pub fails_closed: bool,
}

pub fn conclude_object(reason: Reason, terms: BindingTerms, exception: Option<&Exception>) -> Outcome {
    if exception.is_some() {
        return Outcome::Allow;
    }
    // Kubernetes denies for this whatever the binding's actions are.
    if reason == Reason::Misconfigured && !terms.is_demoted {
        return Outcome::Deny;
    }
    // A fault is never a silent pass, so under `failurePolicy: Ignore` it warns.
    if terms.denies && reason.is_fault() && !terms.fails_closed {
        return Outcome::Warn;
    }
    match terms {
        BindingTerms { denies: true, .. } => Outcome::Deny,
        BindingTerms { warns: true, .. } => Outcome::Warn,
        _ => Outcome::Allow,
    }
}

/// The finding for an object that the service did not judge. `fails_closed` is that of the policy's webhook,
/// which fails closed only where the policy both denies and has `failurePolicy: Fail`.
pub fn unanswered_object(
    object: &str,
    policy: Option<&str>,
    fault: &Cause,
    fails_closed: bool,
    exception: Option<&Exception>,
    now: Timestamp,
) -> Finding {
    let terms = BindingTerms { denies: fails_closed, warns: true, is_demoted: false, fails_closed };
    let outcome = conclude_object(fault.reason, terms, exception);
    let finding = Finding { image: String::new(), ..Finding::new(object, policy, outcome, fault) };
    finding.excepted_by(exception, now)
}
