//! Whether a change can deny something that was admitted. A "no" is sure, and a "yes" calls for a preview.

use std::sync::Arc;

use countersign_decision::{Exception, Mode, NoMatch, Staging};
use jiff::Timestamp;

use super::{ClusterChange, Side, Transition};
use crate::documents::{ImagePolicy, Workloads};
use crate::set::PolicySet;
use crate::vap::{Binding, Bound};

/// What a change may newly deny in one cluster.
#[derive(Clone, Debug, Default)]
pub struct Tightening {
    /// Some image may be denied.
    pub of_images: bool,
    /// Some object may be denied by these CEL policies, which a scan can try.
    pub of_objects: Vec<String>,
    /// These policies may deny more, and what they read is not collected.
    pub untried: Vec<String>,
}

/// The live exceptions that may cover less afterwards, each with what is left of it.
pub(super) struct LostExceptions<'a>(Vec<(&'a Exception, Option<&'a Exception>)>);

impl Tightening {
    pub fn is_nothing(&self) -> bool {
        !self.of_images && self.of_objects.is_empty() && self.untried.is_empty()
    }
}

impl<'a> Transition<'a> {
    pub fn tightening(&self, cluster: ClusterChange<'a>) -> Tightening {
        let lost = self.lost_exceptions.policies_in(cluster);
        let mut known = self.tightenings.borrow_mut();
        let entry = known.entry((self.classes_of(cluster), lost.clone()));
        entry.or_insert_with(|| self.find_tightening(cluster, &lost)).clone()
    }

    /// `lost` names the policies that lose an exception in the cluster.
    fn find_tightening(&self, cluster: ClusterChange<'a>, lost: &[&str]) -> Tightening {
        let (before, after) = self.sides(cluster);
        let (old, new) = (before.settings(), after.settings());
        let has_more_namespaces = !old.namespaces.includes(&new.namespaces);
        let has_more_objects =
            has_more_namespaces || (old.workloads == Workloads::Skip && new.workloads != Workloads::Skip);
        let mut tightening = Tightening::default();

        for policy in after.policies.policies() {
            let enforces = || after.staging(policy).has(Mode::Enforce);
            let loses_cover = has_more_objects || lost.contains(&policy.name.as_str());
            if (loses_cover && enforces()) || self.is_stricter(policy, before, after) {
                tightening.of_images = true;
                if enforces() && !is_collected_for(policy, before) {
                    tightening.untried.push(policy.name.clone());
                }
            }
        }
        let has_other_access = before.policies.access().registries != after.policies.access().registries;
        if has_more_objects || has_other_access {
            tightening.of_images |= after.enforces_on_images() || after.policies.has_revoked_digests();
        }
        if new.no_match == NoMatch::Deny {
            tightening.of_images |= old.no_match != NoMatch::Deny || covers_less(before, after);
        }

        for bound in after.policies.cel_policies().filter(|bound| bound.judges_writes()) {
            let name = &bound.policy.name;
            let loses_cover = has_more_namespaces || lost.contains(&name.as_str());
            let mut bindings = bound.bindings.iter();
            if bindings.any(|binding| self.is_binding_stricter(bound, binding, loses_cover, before, after)) {
                let list =
                    if bound.is_scanned() { &mut tightening.of_objects } else { &mut tightening.untried };
                list.push(name.clone());
            }
        }
        tightening
    }

    fn is_stricter(&self, new: &ImagePolicy, before: Side<'a>, after: Side<'a>) -> bool {
        let staging = after.staging(new);
        let old = before.policy(&new.name).filter(|old| old.covers_all_of(new));
        let old_staging = old.map_or_else(Staging::off, |old| before.staging(old));
        let has_same_terms = old.is_some_and(|old| old.terms() == new.terms());

        // A policy has tags resolved even under warn, and a tag that leads to a revoked digest is then denied.
        if after.policies.has_revoked_digests() && (new.needs_signatures() || new.rule.is_some()) {
            let was_resolving = has_same_terms || old.is_some_and(ImagePolicy::always_resolves_tags);
            let resolved = if was_resolving { old_staging.enforced() } else { Staging::off() };
            if self.enforces_beyond(&staging.enforced(), &resolved) {
                return true;
            }
        }
        // No exception holds against a revoked signer, whom one more authority may bring to light.
        let may_meet_revocation = !has_same_terms && after.policies.has_revoked_signers();
        let logins = |side: Side<'a>| side.policies.access().policies.get(&new.name);
        let has_other_logins = has_same_terms && logins(before) != logins(after);
        if may_meet_revocation || has_other_logins || !old.is_some_and(|old| new.passes_all_of(old)) {
            return staging.has(Mode::Enforce);
        }
        self.enforces_beyond(&staging, &old_staging)
    }

    fn is_binding_stricter(
        &self,
        new: &Bound,
        binding: &'a Binding,
        loses_cover: bool,
        before: Side<'a>,
        after: Side<'a>,
    ) -> bool {
        let staging = after.denying(binding);
        if !staging.has(Mode::Enforce) {
            return false;
        }
        let denied_as_much = |(old, counterpart): (&Bound, &Binding)| {
            old.is_native == new.is_native
                && new.policy.passes_all_of(&old.policy)
                && old.own_params(before.policies.params()) == new.own_params(after.policies.params())
                && !self.enforces_beyond(&staging, &before.denying(counterpart))
                && !self
                    .enforces_beyond(&after.binding_staging(binding), &before.binding_staging(counterpart))
        };
        loses_cover || !before.counterparts(binding).any(denied_as_much)
    }
}

impl Side<'_> {
    /// Returns the binding's stages, as enforcing wherever it can deny.
    fn denying(self, binding: &Binding) -> Staging {
        let staging = self.binding_staging(binding);
        let is_demoted = self.policies.rollout(&binding.policy).has_stages();
        if binding.requires_params() && !is_demoted { staging.enforced() } else { staging }
    }
}

/// Whether a preview can tell if it has what the policy reads of an object. Labels alone look like all of `metadata`.
fn is_collected_for(policy: &ImagePolicy, before: Side<'_>) -> bool {
    if !policy.background {
        return !policy.reads().any();
    }
    let mut known = before.policies.policies().filter_map(|policy| before.policy(&policy.name));
    !policy.reads().metadata || known.any(|known| known.background && known.reads().metadata)
}

/// Whether some image that a policy covered may be left to `noMatch`.
fn covers_less(before: Side<'_>, after: Side<'_>) -> bool {
    let mut old = before.policies.policies().filter_map(|policy| before.policy(&policy.name));
    old.any(|old| !after.policy(&old.name).is_some_and(|new| new.covers_all_of(old)))
}

impl<'a> LostExceptions<'a> {
    pub fn between(before: &'a PolicySet, after: &'a PolicySet, now: Timestamp) -> Self {
        let is_live = |exception: &&Arc<Exception>| now < exception.expires;
        let mut lost = Vec::new();
        for (old, new) in before.exceptions_beside(after) {
            let Some(old) = old.filter(is_live) else { continue };
            let covers_as_much = |new: &&Arc<Exception>| {
                *new == old || (new.policy == old.policy && new.scope.includes(&old.scope))
            };
            let successor = new.filter(is_live).filter(covers_as_much);
            // One that selects clusters by label may be lost to a cluster whose labels change.
            let is_kept = successor
                .is_some_and(|new| new.clusters == old.clusters && new.cluster_selector.0.is_empty());
            if !is_kept {
                lost.push((old.as_ref(), successor.map(Arc::as_ref)));
            }
        }
        Self(lost)
    }

    /// Names the policies that lose an exception in this cluster.
    fn policies_in(&self, cluster: ClusterChange<'_>) -> Vec<&'a str> {
        let mut policies = Vec::new();
        for (old, successor) in &self.0 {
            let is_kept = successor.is_some_and(|new| new.is_for_cluster(cluster.name, cluster.labels_after));
            if !is_kept
                && old.is_for_cluster(cluster.name, cluster.labels_before)
                && !policies.contains(&old.policy.as_str())
            {
                policies.push(old.policy.as_str());
            }
        }
        policies
    }
}
