//! The one way to judge a workload outside admission. The scan, previews, `promote`, `revoke`, `explain`
//! and `check` all take it, so that each says what admission would.

mod item;
mod objects;
mod unjudged;

use std::collections::BTreeMap;

use countersign_decision::{Finding, Outcome, Place};
use countersign_policy::{Assessment, PolicySet, Question, Selection};
use futures::future::join_all;
use tokio::time::Instant;

pub use item::Item;
pub use objects::Parts;
pub use objects::Undecided;
use objects::{AdmissionObject, admission_objects};
pub use unjudged::Unjudged;

use crate::engine::{Engine, Purpose};

/// Judges workloads by one set of policies.
#[derive(Clone, Copy)]
pub struct Judge<'a> {
    pub engine: &'a Engine,
    pub policies: &'a PolicySet,
    pub selection: Selection<'a>,
    pub purpose: Purpose,
    pub deadline: Instant,
}

/// Each image as it is written, with the names of the containers that have it.
pub type Images<'a> = BTreeMap<&'a str, Vec<&'a str>>;

/// What became of one image in one of the objects that admission sees.
pub struct Judged {
    pub written: String,
    /// The names of the containers that have the image, with commas between.
    pub containers: String,
    /// The verdict has no finding of a policy that is undecided.
    pub verdict: Assessment,
    pub undecided: Vec<Undecided>,
}

impl Judge<'_> {
    /// Judges each image in each of the objects that admission will see of the workload.
    pub async fn workload(self, place: Place<'_>, parts: Parts, images: &Images<'_>) -> Vec<Judged> {
        let objects = admission_objects(parts, self.policies, place.cluster_labels);
        let mut judging = Vec::new();
        for object in &objects {
            for (image, containers) in images {
                judging.push(self.image(place, object, image, containers));
            }
        }
        join_all(judging).await
    }

    async fn image(
        self,
        place: Place<'_>,
        object: &AdmissionObject,
        image: &str,
        containers: &[&str],
    ) -> Judged {
        let question = Question {
            selection: self.selection,
            ..Question::new(self.policies, place, &object.subject, image)
        };
        let mut verdict = self.engine.judge(&question, self.purpose, Vec::new(), self.deadline).await;
        let undecided = object.undecided_policies(&question);
        for Undecided { policy, .. } in &undecided {
            verdict.findings.retain(|finding| finding.policy.as_ref() != Some(policy));
        }
        Judged { written: image.to_owned(), containers: containers.join(","), verdict, undecided }
    }
}

impl Judged {
    /// Returns the image with its digest, if its tag was resolved.
    pub fn image(&self) -> String {
        self.verdict.pinned.as_ref().map_or_else(|| self.written.clone(), ToString::to_string)
    }
}

/// A workload's outcome is the worst of its images'.
pub fn outcome(judged: &[Judged]) -> Outcome {
    Outcome::worst(judged.iter().map(|judged| judged.verdict.outcome()))
}

pub fn findings(judged: &[Judged]) -> impl Iterator<Item = &Finding> {
    judged.iter().flat_map(|judged| &judged.verdict.findings)
}
