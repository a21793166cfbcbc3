//! Holds one request against every binding that selects it.

use std::sync::Arc;

use countersign_decision::{BindingTerms, Exception, Finding, Mode, Outcome, Place, conclude_object};
use countersign_workload::Labels;
use jiff::Timestamp;
use serde_json::Value;

use super::evaluate::{Evaluation, Failure, FailureKind, evaluate};
use super::{Actions, Binding, Bound, CelPolicy, Request};
use crate::set::PolicySet;

#[derive(Clone, Copy)]
pub struct Review<'a> {
    pub policies: &'a PolicySet,
    pub place: Place<'a>,
    pub request: &'a Request,
    /// What natively delivered policies take their params from. None for the applied documents.
    pub cluster_params: Option<&'a [Value]>,
    pub now: Timestamp,
}

/// What one binding made of the request.
pub struct Reviewed {
    pub policy: String,
    help: Option<String>,
    /// This says from when a wave will enforce it here.
    outlook: Option<String>,
    pub binding: String,
    pub mode: Mode,
    pub actions: Actions,
    terms: BindingTerms,
    pub failures: Vec<Failure>,
    /// By key.
    pub annotations: Vec<(String, String)>,
    pub exception: Option<Arc<Exception>>,
    now: Timestamp,
}

impl Review<'_> {
    pub fn admit(self, is_asked: impl Fn(&Bound, &Binding) -> bool) -> Vec<Reviewed> {
        let bindings = self
            .policies
            .cel_policies()
            .flat_map(|bound| bound.bindings.iter().map(move |binding| (bound, binding)));
        let asked = bindings.filter(|(bound, binding)| is_asked(bound, binding));
        asked
            .filter_map(|(bound, binding)| self.review(bound, binding, self.evaluate(bound, binding)?))
            .collect()
    }

    /// For an object that exists, given as the request that would create it.
    pub fn scan(self) -> Vec<Reviewed> {
        let update = std::cell::LazyCell::new(|| self.request.as_update());
        let scanned = self
            .policies
            .cel_policies()
            .filter(|bound| bound.is_scanned() && bound.policy.constraints.names_version_of(self.request));
        let scan = |(bound, binding): (&Bound, &Arc<Binding>)| {
            let updated = || Review { request: &update, ..self }.evaluate(bound, binding);
            let found = match (self.evaluate(bound, binding), bound.policy.reads_old_object) {
                (created, false) => created.or_else(updated)?,
                // What it was before is not known, so only what fails either way is a finding.
                (created, true) => {
                    let (mut created, updated) =
                        (created?, updated().or_else(|| self.evaluate_regardless(bound, binding, &update))?);
                    let fails_again = |failure: &Failure| {
                        updated
                            .failures
                            .iter()
                            .any(|other| (other.kind, other.index) == (failure.kind, failure.index))
                    };
                    created.failures.retain(|failure| {
                        matches!(failure.kind, FailureKind::Validation | FailureKind::NamespaceUnknown)
                            && fails_again(failure)
                    });
                    created
                }
            };
            self.review(bound, binding, found)
        };
        scanned
            .flat_map(|bound| bound.bindings.iter().map(move |binding| (bound, binding)))
            .filter_map(scan)
            .collect()
    }

    /// None where the binding is not for this request.
    fn evaluate(self, bound: &Bound, binding: &Binding) -> Option<Evaluation> {
        self.mode(binding)?;
        let labels = self.labels();
        let selects = [&bound.policy.constraints, &binding.resources]
            .map(|part| part.selects(self.request, labels.as_ref()));
        if selects.contains(&Some(false)) {
            return None;
        }
        let lacks_namespace = bound.policy.reads_namespace
            && self.request.namespace_object.is_null()
            && self.request.has_namespace_labels()
            && !self.request.is_for_namespace();
        if selects.contains(&None) || lacks_namespace {
            let failure = Failure::new(
                FailureKind::NamespaceUnknown,
                "the request's namespace could not be read".to_owned(),
            );
            return Some(Evaluation { failures: vec![failure], annotations: Vec::new() });
        }
        self.evaluate_regardless(bound, binding, self.request)
    }

    fn evaluate_regardless(self, bound: &Bound, binding: &Binding, request: &Request) -> Option<Evaluation> {
        let policy: &CelPolicy = &bound.policy;
        let Some((kind, reference)) = policy.param_kind.as_ref().zip(binding.params.as_ref()) else {
            return evaluate(policy, request, &Value::Null);
        };
        let known = self.cluster_params.filter(|_| bound.is_native).unwrap_or(self.policies.params());
        let params: Vec<&Value> =
            known.iter().filter(|param| reference.selects(kind, Some(request.namespace()), param)).collect();
        if params.is_empty() && reference.is_required {
            let message = "failed to configure binding: no params found for policy binding with `Deny` parameterNotFoundAction";
            return Some(Evaluation {
                failures: vec![Failure::new(FailureKind::Misconfigured, message.to_owned())],
                annotations: Vec::new(),
            });
        }
        params.into_iter().filter_map(|param| evaluate(policy, request, param)).reduce(|mut all, more| {
            all.failures.extend(more.failures);
            all.annotations.extend(more.annotations);
            all
        })
    }

    fn review(
        self,
        bound: &Bound,
        binding: &Binding,
        Evaluation { mut failures, annotations }: Evaluation,
    ) -> Option<Reviewed> {
        let (policy, mode) = (&bound.policy, self.mode(binding)?);
        failures.retain(|failure| {
            policy.fails_closed
                || matches!(failure.kind, FailureKind::Validation | FailureKind::NamespaceUnknown)
        });
        let exception = self.place.exception(self.policies.exceptions(&policy.name), None, self.now);
        let actions = binding.actions(mode);
        Some(Reviewed {
            policy: policy.name.clone(),
            help: policy.help.clone(),
            outlook: self.policies.rollout(&policy.name).outlook(
                self.place.cluster_labels,
                self.labels().as_ref(),
                self.now,
            ),
            binding: binding.name.clone(),
            actions,
            terms: BindingTerms {
                denies: actions.deny,
                warns: actions.warn,
                is_demoted: self.policies.is_demoted(binding, mode),
                fails_closed: policy.fails_closed,
            },
            exception: exception.filter(|_| !failures.is_empty()).cloned(),
            now: self.now,
            mode,
            failures,
            annotations,
        })
    }

    /// An object with no namespace is in every stage's namespaces, as it is for the API server.
    fn mode(self, binding: &Binding) -> Option<Mode> {
        let staging =
            self.policies.rollout(&binding.policy).staging(binding.mode(), self.place.cluster_labels);
        staging.mode(self.labels().as_ref().filter(|_| self.request.has_namespace_labels()))
    }

    fn labels(self) -> Option<Labels> {
        let Request { object, old_object, .. } = self.request;
        match self.request.is_for_namespace() {
            true => Some(Request::labels_of(if object.is_null() { old_object } else { object })),
            false => self.place.namespace_labels.cloned(),
        }
    }
}

impl Reviewed {
    pub fn outcome(&self, failure: &Failure) -> Outcome {
        conclude_object(failure.kind.reason(), self.terms, self.exception.as_deref())
    }

    pub fn findings(&self) -> impl Iterator<Item = Finding> {
        self.failures.iter().map(|failure| {
            self.finding(failure, self.message(failure)).excepted_by(self.exception.as_deref(), self.now)
        })
    }

    /// Ends `message` with the outlook and the help.
    pub fn finding(&self, failure: &Failure, mut message: String) -> Finding {
        let outcome = self.outcome(failure);
        if let Some(outlook) =
            self.outlook.as_ref().filter(|_| self.mode == Mode::Warn && self.exception.is_none())
        {
            message = format!("{}. {outlook}", message.trim_end_matches('.'));
        }
        Finding::about_object(Some(&self.policy), outcome, failure.kind.reason(), message)
            .with_help(self.help.as_deref())
    }

    /// In the API server's words.
    fn message(&self, failure: &Failure) -> String {
        let (Self { policy, binding, .. }, message) = (self, &failure.message);
        match self.outcome(failure) {
            Outcome::Deny => format!(
                "ValidatingAdmissionPolicy '{policy}' with binding '{binding}' denied request: {message}"
            ),
            _ => format!(
                "Validation failed for ValidatingAdmissionPolicy '{policy}' with binding '{binding}': {message}"
            ),
        }
    }
}
