//! What is wrong with a document that is valid by itself, given the others.

use jiff::Timestamp;

use crate::documents::{Content, Document};
use crate::read::{Problem, Severity};
use crate::set::PolicySet;
use crate::vap::Bound;
use countersign_decision::Mode;

const GO_NATIVE: &str = "give the policy a Rollout with delivery: native";

impl PolicySet {
    /// What keeps a document from being in one set with an image policy of the same name.
    pub(crate) fn clash(&self, document: &Document) -> Option<Problem> {
        let name = &document.id().name;
        let namesake = || self.policies().find(|policy| policy.name == *name);
        let (field, message) = match &document.content {
            Content::CelPolicy(_) if namesake().is_some() => {
                ("metadata.name", format!("a ClusterImagePolicy is also named {name}; rename one"))
            }
            Content::Rollout(rollout) if rollout.is_native && namesake().is_some() => {
                ("spec.delivery", "an API server cannot verify images; remove the field".to_owned())
            }
            Content::Rollout(rollout)
                if (rollout.enforces_somewhere() || !rollout.waves.is_empty())
                    && namesake()?.trusts_anyone() =>
            {
                (
                    if rollout.waves.is_empty() { "spec.stages" } else { "spec.waves" },
                    format!(
                        "the policy {name} has no identities, so anyone's signature would pass; add some before you enforce"
                    ),
                )
            }
            _ => return None,
        };
        Some(document.problem(field, message))
    }

    /// Why the service cannot evaluate a policy or a binding that it is to evaluate.
    pub fn conflict(&self, document: &Document) -> Option<Problem> {
        let central =
            |name: &str| self.cel_policies().find(|bound| bound.policy.name == name && !bound.is_native);
        match &document.content {
            Content::CelPolicy(policy) => {
                central(&policy.name)?;
                let rule = || {
                    policy.escapes_webhooks().then(|| {
                        document.problem(
                            "spec.matchConstraints",
                            "no webhook is called for these resources".to_owned(),
                        )
                    })
                };
                let problem = policy.native_only.clone().or_else(rule)?;
                Some(Problem { message: format!("{}; {GO_NATIVE}", problem.message), ..problem })
            }
            Content::Binding(binding) => {
                let bound =
                    central(&binding.policy).filter(|bound| bound.lacks_params(binding, self.params()))?;
                let (_, kind) = bound.policy.param_kind.as_ref()?;
                let message = format!(
                    "no such {kind} has been applied; apply it too or, if it is kept in each cluster, {GO_NATIVE}"
                );
                Some(document.problem("spec.paramRef", message))
            }
            _ => None,
        }
    }

    /// Why a Rollout would leave a gap, by taking a policy from the webhooks that enforce it in `before`.
    pub fn gap_in_delivery(&self, before: &Self, document: &Document) -> Option<Problem> {
        document.rollout()?;
        let name = &document.id().name;
        let old = before.cel_policies().find(|bound| bound.policy.name == *name && !bound.is_native)?;
        let new = self.cel_policies().find(|bound| bound.policy.name == *name && bound.is_native)?;
        let enforces = |set: &Self, bound: &Bound| {
            set.rollout(name).enforces_somewhere()
                || bound.bindings.iter().any(|binding| binding.mode() == Mode::Enforce)
        };
        let message = "the policy enforces, and as it now stands no webhook could stand in until each API server has it; \
            change the delivery first, and the policy and its params once `countersign get vap` shows it installed";
        let leaves_gap = !new.has_stand_in && enforces(before, old) && enforces(self, new);
        leaves_gap.then(|| document.problem("spec.delivery", message.to_owned()))
    }

    /// About a document that has no effect, or not the one that it seems to.
    pub fn caution(&self, document: &Document, now: Timestamp) -> Option<Problem> {
        let orphan = |field, policy: &str| {
            self.is_scanned(policy)
                .is_none()
                .then(|| (field, format!("no policy is named {policy:?}, so this has no effect yet")))
        };
        let bound = |name: &str| self.cel_policies().find(|bound| bound.policy.name == name);
        let (field, message) = match &document.content {
            Content::Rollout(rollout)
                if rollout.is_native
                    && bound(&document.id().name).is_some_and(|bound| bound.policy.param_kind.is_some()) =>
            {
                (
                    "spec.delivery",
                    "the API server reads params from its own cluster; make sure that each has them"
                        .to_owned(),
                )
            }
            Content::Rollout(rollout)
                if !rollout.waves.is_empty() && self.enforces_by_itself(&document.id().name) =>
            {
                (
                    "spec.waves",
                    "the policy enforces by its own mode, so waves hold nothing back; make it warn"
                        .to_owned(),
                )
            }
            Content::Rollout(rollout)
                if !rollout.waves.is_empty() && self.is_scanned(&document.id().name) == Some(false) =>
            {
                (
                    "spec.waves",
                    "the policy is not scanned, so no wave will ever be ready; use `promote --force`"
                        .to_owned(),
                )
            }
            Content::Progress(_) => (
                "kind",
                "only the service writes this, so it is left out; remove it from the file".to_owned(),
            ),
            Content::Rollout(_) => orphan("metadata.name", &document.id().name)?,
            Content::Demotion(demotion) if demotion.has_ended(now) => {
                ("spec.expires", "this has ended, and is left out; remove it from the file".to_owned())
            }
            Content::Demotion(demotion) => orphan("spec.policy", &demotion.policy)?,
            Content::Exception(exception) if exception.expires <= now => {
                ("spec.expires", "this has expired; delete or extend it".to_owned())
            }
            Content::Exception(exception)
                if !exception.scope.images.is_empty() && bound(&exception.policy).is_some() =>
            {
                (
                    "spec.images",
                    "that policy judges objects and not images, so this has no effect; remove the field"
                        .to_owned(),
                )
            }
            Content::Exception(exception) => orphan("spec.policy", &exception.policy)?,
            Content::Binding(binding) => orphan("spec.policyName", &binding.policy)?,
            Content::CelPolicy(policy) if bound(&policy.name)?.bindings.is_empty() => {
                ("metadata.name", "no binding names this policy, so it has no effect yet".to_owned())
            }
            _ => return None,
        };
        Some(Problem { severity: Severity::Warning, ..document.problem(field, message) })
    }

    fn enforces_by_itself(&self, policy: &str) -> bool {
        let mut bindings = self.cel_policy(policy).into_iter().flat_map(|bound| &bound.bindings);
        self.policy(policy).is_some_and(|policy| policy.mode == Mode::Enforce)
            || bindings.any(|binding| binding.mode() == Mode::Enforce)
    }
}

/// A document of a kind that is not ours, and that no policy among `all` takes as a param.
pub fn stray<'a>(document: &Document, mut all: impl Iterator<Item = &'a Document>) -> Option<Problem> {
    let kind = document.id().kind_name();
    let takes_it = |other: &Document| matches!(&other.content, Content::CelPolicy(policy) if policy.param_kind.as_ref().is_some_and(|(_, named)| named == kind));
    let message =
        format!("{kind} is not a kind of policy, and no policy's paramKind names it; remove the document");
    (matches!(document.content, Content::Param) && !all.any(takes_it))
        .then(|| document.problem("kind", message))
}
