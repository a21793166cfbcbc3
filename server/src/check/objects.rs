//! Holds a manifest, and the objects that it leads to, against ValidatingAdmissionPolicies.

use countersign_manifest::Resource;
use countersign_policy::{Bound, Request, ResourceName, Review, Reviewed};
use countersign_proto::v1::{Checked, Explanation, Outcome, PolicyExplanation};
use countersign_workload::{Workload, WorkloadKind};
use jiff::Timestamp;
use serde_json::Value;

use super::{Case, Site};
use crate::wire;

pub struct ObjectChecker<'a> {
    pub site: Site<'a>,
    /// The other policies are left out.
    pub is_asked: fn(&Bound) -> bool,
}

impl ObjectChecker<'_> {
    /// None if no policy is for the manifest.
    pub fn check(&self, case: &Case) -> Option<Checked> {
        let reviewed = self.review(case);
        let mut explanation = Explanation::default();
        for reviewed in &reviewed {
            // A Deployment and its Pod mostly fail in the same words.
            let earlier = explanation.findings.clone();
            explanation
                .findings
                .extend(wire::failures(reviewed).filter(|finding| !earlier.contains(finding)));
            let policy = explain(reviewed);
            match explanation
                .policies
                .iter_mut()
                .find(|known| (&known.name, &known.mode) == (&policy.name, &policy.mode))
            {
                None => explanation.policies.push(policy),
                Some(known) if known.passed => *known = policy,
                Some(_) => {}
            }
        }
        let worst = explanation.findings.iter().map(|finding| finding.outcome()).max();
        explanation.set_outcome(worst.unwrap_or(Outcome::Allow));
        (!reviewed.is_empty()).then(|| case.answer("", explanation))
    }

    /// Each object is judged as a CREATE.
    pub fn review(&self, case: &Case) -> Vec<Reviewed> {
        let Some(submission) = &case.submission else { return Vec::new() };
        if !self.site.policies.cel_policies().any(self.is_asked) {
            return Vec::new();
        }
        let mut objects = vec![(submission.resource.clone(), submission.object.clone())];
        objects.extend(submission.descendants());
        objects
            .into_iter()
            .flat_map(|(resource, object)| self.review_object(case, &resource, self.pinned(case, object)))
            .collect()
    }

    fn pinned(&self, case: &Case, object: Value) -> Value {
        let Some(kind) = WorkloadKind::of(&object) else { return object };
        let mut workload = Workload::new(kind, object);
        if workload.is_pod() || self.site.pins_all() {
            for slot in workload.images() {
                if let Some(pin) = case.pins.get(&slot.image) {
                    workload.set_image(&slot, pin);
                }
            }
        }
        workload.object().clone()
    }

    fn review_object(&self, case: &Case, resource: &Resource, object: Value) -> Vec<Reviewed> {
        let destination = &case.destination;
        let name =
            ResourceName { group: &resource.group, version: &resource.version, resource: &resource.plural };
        let request = &Request::creating(
            name,
            object,
            destination.namespace_object.as_deref().cloned().unwrap_or_default(),
        );
        let labels = destination.namespace_labels();
        let place = self.site.place(destination, labels.as_ref());
        let review = Review {
            policies: self.site.policies,
            place,
            request,
            cluster_params: None,
            now: Timestamp::now(),
        };
        review.admit(|bound, _| (self.is_asked)(bound))
    }
}

fn explain(reviewed: &Reviewed) -> PolicyExplanation {
    PolicyExplanation {
        name: reviewed.policy.clone(),
        mode: reviewed.mode.as_str().to_owned(),
        passed: reviewed.failures.is_empty(),
        reason: reviewed.failures.first().map_or("", |failure| failure.kind.reason().code()).to_owned(),
        ..PolicyExplanation::default()
    }
}
