//! What a set of policies means for the scans of one cluster. A change that leaves this alone leaves them alone.

use countersign_decision::{Mode, Staging};
use countersign_workload::{ImageGlobs, Labels};
use jiff::Timestamp;

use crate::documents::{Content, Document, ImagePolicy};
use crate::fingerprint::Fingerprint;
use crate::set::PolicySet;
use crate::vap::Bound;

/// Where one policy stands in one cluster.
pub struct PolicyMode<'a> {
    pub policy: &'a str,
    /// A CEL policy has one for each binding.
    pub stagings: Vec<Staging>,
    pub is_cel: bool,
    pub is_native: bool,
    pub is_scanned: bool,
}

impl PolicyMode<'_> {
    /// The word for its mode in the whole cluster. Namespaces where it is off do not count.
    pub fn word(&self) -> &'static str {
        let has = |mode| self.stagings.iter().any(|staging| staging.has(mode));
        match (has(Mode::Enforce), has(Mode::Warn)) {
            (true, true) => "mixed",
            (true, false) => "enforce",
            (false, true) => "warn",
            (false, false) => "off",
        }
    }
}

impl PolicySet {
    /// Lists the policies that exist in a cluster.
    pub fn modes(&self, cluster: &Labels) -> Vec<PolicyMode<'_>> {
        let of_images = self.policies().map(|policy| PolicyMode {
            policy: &policy.name,
            stagings: vec![self.staging(policy, cluster)],
            is_cel: false,
            is_native: false,
            is_scanned: policy.background,
        });
        let of_objects = self.cel_policies().map(|bound| PolicyMode {
            policy: &bound.policy.name,
            stagings: self.stagings(bound, cluster),
            is_cel: true,
            is_native: bound.is_native,
            is_scanned: bound.is_scanned(),
        });
        of_images.chain(of_objects).filter(|mode| self.rollout(mode.policy).reaches(cluster)).collect()
    }

    /// Returns where each of the policy's bindings stands in a cluster.
    pub fn stagings(&self, bound: &Bound, cluster: &Labels) -> Vec<Staging> {
        let rollout = self.rollout(&bound.policy.name);
        bound.bindings.iter().map(|binding| rollout.staging(binding.mode(), cluster)).collect()
    }

    /// Stands for all that the verdicts on a cluster's images depend on, but for the exceptions.
    pub fn images_basis(&self, cluster: &Labels) -> Fingerprint {
        let policies =
            Vec::from_iter(self.policies().filter_map(|policy| self.policy_basis(policy, cluster)));
        let namespaces = format!("{:?}", self.settings(cluster).namespaces);
        Fingerprint::of(&(policies, namespaces, self.common_basis(cluster)))
    }

    /// Returns globs outside which no image's verdict differs from that under `earlier`, as long as its
    /// namespace is judged and the exceptions are the same. None if any image's verdict may differ.
    pub fn changed_globs(&self, earlier: &Self, cluster: &Labels) -> Option<Vec<ImageGlobs>> {
        if self.common_basis(cluster) != earlier.common_basis(cluster) {
            return None;
        }
        let mut globs = Vec::new();
        for (ours, theirs) in [(self, earlier), (earlier, self)] {
            for policy in ours.policies() {
                let namesake = theirs.policy(&policy.name);
                let their_basis = namesake.map(|namesake| theirs.policy_basis(namesake, cluster));
                if their_basis == Some(ours.policy_basis(policy, cluster)) {
                    continue;
                }
                // Such a policy has a say in which objects of any workload are judged, and what is collected.
                if policy.rule.is_some() || !policy.resources.is_empty() {
                    return None;
                }
                globs.push(policy.globs.clone());
            }
        }
        Some(globs)
    }

    /// Stands for what one policy means for the images that it covers. None where it does not exist in the cluster.
    fn policy_basis(&self, policy: &ImagePolicy, cluster: &Labels) -> Option<Fingerprint> {
        let rollout = self.rollout(&policy.name);
        if !rollout.reaches(cluster) {
            return None;
        }
        let scope = format!("{:?}", (&policy.globs, &policy.resources, self.staging(policy, cluster)));
        let access = self.access().policies.get(&policy.name);
        let words = (&policy.help, rollout.outlook_basis(cluster));
        Some(Fingerprint::of(&(&policy.name, words, scope, policy.background, policy.terms(), access)))
    }

    /// Stands for what the verdict on any image may depend on, whichever policies cover it.
    fn common_basis(&self, cluster: &Labels) -> Fingerprint {
        let settings = self.settings(cluster);
        let settings = format!("{:?}", (settings.workloads, settings.no_match));
        let revocations =
            Vec::from_iter(self.revocations().map(|revocation| (&revocation.name, revocation.fingerprint)));
        let mut registries = Vec::from_iter(self.access().registries.values().map(ToString::to_string));
        registries.sort();
        Fingerprint::of(&(settings, revocations, registries, self.tell_kinds_apart()))
    }

    /// Whether what failed this CEL policy under `earlier` still fails it.
    pub fn checks_as(&self, earlier: &Self, policy: &str) -> bool {
        let (Some(old), Some(new)) = (earlier.cel_policy(policy), self.cel_policy(policy)) else {
            return false;
        };
        old.policy.passes_all_of(&new.policy)
            && old.own_params(earlier.params()) == new.own_params(self.params())
    }

    /// Whether a document has a say in what these CEL policies make of an object.
    pub fn is_read_by_cel(&self, document: &Document) -> bool {
        let is_cel = |policy: &str| self.cel_policy(policy).is_some();
        match &document.content {
            Content::CelPolicy(_) | Content::Binding(_) | Content::Settings(_) => true,
            Content::Rollout(_) | Content::Progress(_) => is_cel(&document.id().name),
            Content::Demotion(demotion) => is_cel(&demotion.policy),
            Content::Exception(exception) => is_cel(&exception.policy),
            Content::Data(_) | Content::Param => self.params().contains(document.body()),
            Content::ImagePolicy(_)
            | Content::IdentityProvider(_)
            | Content::Channel(_)
            | Content::TrustRoot(_)
            | Content::Registry(..)
            | Content::Revocation(_) => false,
        }
    }

    /// Stands for all that a shim's scan of objects depends on.
    pub fn objects_basis(&self, name: &str, cluster: &Labels, now: Timestamp) -> Fingerprint {
        let mut policies = Vec::new();
        for bound in self.cel_policies().filter(|bound| bound.is_scanned()) {
            let policy = &bound.policy.name;
            let exceptions = self.exceptions(policy).iter();
            let exceptions = exceptions
                .filter(|exception| now < exception.expires && exception.is_for_cluster(name, cluster));
            let scope = (
                self.stagings(bound, cluster),
                self.rollout(policy).has_stages(),
                self.rollout(policy).outlook_basis(cluster),
                Vec::from_iter(exceptions),
            );
            policies.push((policy, bound.terms, format!("{scope:?}")));
        }
        let settings = self.settings(cluster);
        Fingerprint::of(&(policies, format!("{:?}", settings.namespaces), &settings.team_label))
    }
}
