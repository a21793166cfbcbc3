//! What a verdict depends on beside the registry, so that workloads that are alike in it share one.

use countersign_decision::{Exception, Mode};
use countersign_workload::{Coverage, ImageRef, ResourceMatch, Spellings};
use serde_json::{Value, json};

use super::Question;
use crate::documents::ImagePolicy;
use crate::fingerprint::Fingerprint;

impl Question<'_> {
    /// Two questions about a new object that have the same context get the same verdict from the same facts.
    pub fn context(&self) -> Fingerprint {
        let terms = match self.image.parse::<ImageRef>() {
            Ok(image) => self.terms_for(&image),
            Err(_) => self.terms_for_invalid_reference(),
        };
        Fingerprint::of(&(self.image, terms))
    }

    fn terms_for(&self, image: &ImageRef) -> Value {
        let spellings = Spellings::from(image);
        let mut is_covered = false;
        let mut policies = Vec::new();
        for policy in self.policies.policies_for(&spellings) {
            let coverage = policy.globs.coverage(image, &spellings);
            if coverage == Coverage::Uncovered {
                continue;
            }
            if !self.is_selected_by(policy) {
                continue;
            }
            is_covered |= coverage == Coverage::Covered;
            if coverage == Coverage::AwaitsDigest {
                policies.push(json!([policy.name, format!("{:?}", policy.globs)]));
            }
            if let Some(mode) = self.mode_of(policy) {
                policies.push(self.terms_of(policy, mode, &spellings));
            }
        }
        let revocations =
            self.policies.revocations().map(|revocation| (&revocation.name, revocation.fingerprint));
        json!({
            "policies": policies,
            "noMatch": (!is_covered).then(|| format!("{:?}", self.settings.no_match)),
            "revocations": Vec::from_iter(revocations),
            "registry": self.policies.registry_terms(image.repository().registry()),
        })
    }

    fn terms_for_invalid_reference(&self) -> Value {
        let selecting = self.policies.policies().filter(|policy| self.is_selected_by(policy));
        let modes = selecting.filter_map(|policy| Some((&policy.name, self.mode_of(policy)?.as_str())));
        json!([Vec::from_iter(modes), format!("{:?}", self.settings.no_match)])
    }

    /// Whether the policy exists in this cluster, and is for this object.
    fn is_selected_by(&self, policy: &ImagePolicy) -> bool {
        let object = &self.subject.object;
        self.policies.rollout(&policy.name).reaches(self.place.cluster_labels)
            && (policy.resources.is_empty()
                || ResourceMatch::any_selects(&policy.resources, object.kind(), &object.labels()))
    }

    /// None where the policy is off, or is not asked.
    fn mode_of(&self, policy: &ImagePolicy) -> Option<Mode> {
        self.scope_of(policy)?.staging.mode(self.place.namespace_labels).filter(|_| self.asks(policy))
    }

    pub(super) fn outlook(&self, policy: &ImagePolicy) -> Option<String> {
        self.policies.rollout(&policy.name).outlook(
            self.place.cluster_labels,
            self.place.namespace_labels,
            self.now,
        )
    }

    fn terms_of(&self, policy: &ImagePolicy, mode: Mode, image: &Spellings) -> Value {
        let object = &self.subject.object;
        let includes = policy.rule.as_ref().map(|rule| rule.includes).unwrap_or_default();
        let may_cover = |exception: &&Exception| {
            let scope = &exception.scope;
            scope.covers_image(image) || scope.images.iter().any(|glob| glob.awaits_digest(image))
        };
        let live = self.place.exceptions(self.policies.exceptions(&policy.name), self.now);
        let exceptions = live.map(AsRef::as_ref).filter(may_cover);
        let exceptions = exceptions.map(|exception| {
            json!([exception.name, exception.expires, format!("{:?}", exception.scope.images)])
        });
        json!({
            "name": policy.name,
            "help": policy.help,
            "outlook": self.outlook(policy),
            "mode": mode.as_str(),
            "terms": policy.terms().to_string(),
            "access": self.policies.access().policies.get(&policy.name).map(ToString::to_string),
            "kind": includes.type_meta.then(|| object.kind().kind),
            "object": includes.object.any().then(|| object.object()),
            "exceptions": Vec::from_iter(exceptions),
        })
    }
}
