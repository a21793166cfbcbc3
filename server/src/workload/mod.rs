//! The one way to judge a workload outside admission. The scan, previews, `promote`, `revoke`, `explain`
//! and `check` all take it, so that each says what admission would.

mod item;
mod objects;
mod past_job;
mod running;
mod unjudged;

use countersign_decision::{Finding, Outcome, Place, Reason};
use countersign_policy::{Assessment, PolicySet, Question, Selection};
use futures::FutureExt as _;
use futures::future::join_all;
use tokio::time::Instant;

pub use item::Item;
pub use objects::Parts;
pub use objects::Undecided;
use objects::{AdmissionObject, admission_objects};
pub use past_job::can_judge_past_jobs;
pub use unjudged::Unjudged;

use crate::engine::{Engine, Given, Purpose};

/// Judges workloads by one set of policies.
#[derive(Clone, Copy)]
pub struct Judge<'a> {
    pub engine: &'a Engine,
    pub policies: &'a PolicySet,
    pub selection: Selection<'a>,
    pub purpose: Purpose,
    pub deadline: Instant,
}

/// Judges the images of one workload, in each of the objects that admission will see of it.
struct WorkloadJudge<'a> {
    judge: Judge<'a>,
    place: Place<'a>,
    objects: Vec<AdmissionObject>,
}

/// What became of one image in one of the objects that admission sees.
pub struct Judged {
    pub written: String,
    /// The verdict has no finding of a policy that is undecided.
    pub verdict: Assessment,
    pub undecided: Vec<Undecided>,
}

impl<'a> Judge<'a> {
    /// Judges an image in each of the objects that admission will see of its workload.
    pub async fn image(self, place: Place<'a>, parts: Parts, image: &str) -> Vec<Judged> {
        self.image_given(place, parts, image, &Given::default()).await
    }

    pub async fn image_given(
        self,
        place: Place<'a>,
        parts: Parts,
        image: &str,
        given: &Given,
    ) -> Vec<Judged> {
        self.for_workload(place, parts).image(image, given).await
    }

    fn for_workload(self, place: Place<'a>, parts: Parts) -> WorkloadJudge<'a> {
        WorkloadJudge {
            judge: self,
            place,
            objects: admission_objects(parts, self.policies, place.cluster_labels),
        }
    }
}

impl WorkloadJudge<'_> {
    async fn image(&self, image: &str, given: &Given) -> Vec<Judged> {
        join_all(self.objects.iter().map(|object| self.image_in(object, image, given))).await
    }

    async fn image_in(&self, object: &AdmissionObject, image: &str, given: &Given) -> Judged {
        let Judge { engine, policies, selection, purpose, deadline } = self.judge;
        let question = Question { selection, ..Question::new(policies, self.place, &object.subject, image) };
        let mut verdict = engine.judge(&question, purpose, given, deadline).boxed().await;
        let undecided = object.undecided_policies(&question);
        for Undecided { policy, .. } in &undecided {
            verdict.findings.retain(|finding| finding.policy.as_ref() != Some(policy));
        }
        Judged { written: image.to_owned(), verdict, undecided }
    }
}

impl Judged {
    /// Where one policy was asked, whether that stands in the way. A revoked digest is denied under no policy too.
    pub fn is_denied_under_policy(&self) -> bool {
        let is_unreadable =
            self.verdict.findings.iter().any(|finding| finding.reason == Reason::InvalidReference);
        self.verdict.outcome() == Outcome::Deny && (is_unreadable || !self.verdict.policies.is_empty())
    }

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
