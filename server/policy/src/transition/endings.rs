//! Where a change ends enforcement.

use countersign_decision::{Mode, NoMatch};

use super::{ClusterChange, Side, Transition};
use crate::documents::ImagePolicy;
use crate::vap::Bound;

/// Something that a cluster stops enforcing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    /// The policy with this name enforces nowhere in the cluster.
    Policy(String),
    /// The policy with this name still enforces, but perhaps not on all that it did.
    PartOfPolicy(String),
    /// `noMatch` no longer denies.
    NoMatch,
    /// Namespaces may drop out of what is judged.
    Namespaces,
}

impl<'a> Transition<'a> {
    pub fn endings(&self, cluster: ClusterChange<'a>) -> Vec<Ending> {
        let mut known = self.endings.borrow_mut();
        known.entry(self.classes_of(cluster)).or_insert_with(|| self.find_endings(cluster)).clone()
    }

    fn find_endings(&self, cluster: ClusterChange<'a>) -> Vec<Ending> {
        let (before, after) = self.sides(cluster);
        let of_images =
            before.policies.policies().filter_map(|policy| self.image_ending(policy, before, after));
        let of_objects =
            before.policies.cel_policies().filter_map(|bound| self.cel_ending(bound, before, after));
        let mut endings: Vec<Ending> = of_images.chain(of_objects).collect();

        let (old, new) = (before.settings(), after.settings());
        if old.no_match == NoMatch::Deny && new.no_match != NoMatch::Deny {
            endings.push(Ending::NoMatch);
        }
        if !new.namespaces.includes(&old.namespaces) && before.enforces() {
            endings.push(Ending::Namespaces);
        }
        endings
    }

    fn image_ending(&self, old: &ImagePolicy, before: Side<'a>, after: Side<'a>) -> Option<Ending> {
        let staging = before.staging(old);
        if !staging.has(Mode::Enforce) {
            return None;
        }
        let Some(new) = after.policy(&old.name).filter(|new| after.staging(new).has(Mode::Enforce)) else {
            return Some(Ending::Policy(old.name.clone()));
        };
        let is_narrower = !new.covers_all_of(old) || self.enforces_beyond(&staging, &after.staging(new));
        is_narrower.then(|| Ending::PartOfPolicy(old.name.clone()))
    }

    fn cel_ending(&self, old: &'a Bound, before: Side<'a>, after: Side<'a>) -> Option<Ending> {
        let name = &old.policy.name;
        if !before.cel_enforces(old) {
            return None;
        }
        let Some(new) = after.policies.cel_policy(name).filter(|new| after.cel_enforces(new)) else {
            return Some(Ending::Policy(name.clone()));
        };
        let is_lost = |binding: &'a std::sync::Arc<_>| {
            let staging = before.binding_staging(binding);
            let mut successors = after.counterparts(binding);
            staging.has(Mode::Enforce)
                && successors.all(|(_, own)| self.enforces_beyond(&staging, &after.binding_staging(own)))
        };
        let is_narrower = !new.policy.matches_as(&old.policy) || old.bindings.iter().any(is_lost);
        is_narrower.then(|| Ending::PartOfPolicy(name.clone()))
    }
}

impl Side<'_> {
    fn enforces(self) -> bool {
        self.enforces_on_images() || self.policies.cel_policies().any(|bound| self.cel_enforces(bound))
    }

    pub(super) fn enforces_on_images(self) -> bool {
        self.settings().no_match == NoMatch::Deny
            || self.policies.policies().any(|policy| self.staging(policy).has(Mode::Enforce))
    }

    fn cel_enforces(self, bound: &Bound) -> bool {
        bound.bindings.iter().any(|binding| self.binding_staging(binding).has(Mode::Enforce))
    }
}
