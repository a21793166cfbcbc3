//! Judges the image of a running container by the digest that was signed, which its node may not report.

use countersign_decision::{Finding, Reason};
use countersign_policy::Need;
use countersign_proto::v1::Container;
use countersign_workload::{Coverage, ImageRef, Spellings};

use super::{Judged, WorkloadJudge, findings};
use crate::engine::{Given, NodeName, RunningImage};

impl WorkloadJudge<'_> {
    /// Where the signed digest cannot be found, the policies that need it say so, and neither pass nor fail.
    pub(super) async fn container(&self, container: &Container, given: &Given) -> Vec<Judged> {
        let as_reported = self.image(&container.image, given).await;
        let Some(running) = running_image(container) else { return as_reported };
        let reported = running.node_name.digest();
        let is_glob_by_digest = self.has_glob_by_digest(&running.tag);
        let could_change = match reported {
            Some(_) if findings(&as_reported).any(is_of_revoked_digest) => false,
            Some(_) => is_glob_by_digest || self.could_pass_or_be_revoked(&as_reported),
            None => as_reported.iter().any(rests_on_digest),
        };
        // Then no registry is asked.
        if !could_change {
            return as_reported;
        }
        let judge = self.judge;
        let identity =
            judge.engine.identify(judge.policies, &running, judge.purpose, given, judge.deadline).await;
        match identity {
            Ok(digest) if Some(&digest) == reported => as_reported,
            Ok(digest) => self.image(&running.tag.pinned(digest).to_string(), given).await,
            Err(_) if reported.is_some() && !is_glob_by_digest && holds_under_any_name(&as_reported) => {
                as_reported
            }
            Err(fault) => {
                let mut given = given.clone();
                given.facts.learn(Need::Digest(running.tag.clone()).key(), Err(fault));
                self.image(&running.tag.to_string(), &given).await
            }
        }
    }

    fn has_glob_by_digest(&self, tag: &ImageRef) -> bool {
        let spellings = Spellings::from(tag);
        let mut policies = self.judge.policies.policies();
        policies.any(|policy| policy.globs.coverage(tag, &spellings) == Coverage::AwaitsDigest)
    }

    /// Whether that could be so under another digest for the same bytes.
    fn could_pass_or_be_revoked(&self, judged: &[Judged]) -> bool {
        let goes_by_name =
            |finding: &Finding| matches!(finding.reason, Reason::NoMatchingPolicy | Reason::StaticFail);
        let has_failure =
            findings(judged).any(|finding| !finding.reason.is_fault() && !goes_by_name(finding));
        has_failure || self.judge.policies.has_revoked_digests()
    }
}

fn is_of_revoked_digest(finding: &Finding) -> bool {
    finding.reason == Reason::Revoked && finding.policy.is_none()
}

/// Whether the verdict went by the tag's digest, or by one in a mirror Pod's spec, which no node reads.
fn rests_on_digest(judged: &Judged) -> bool {
    let verdict = &judged.verdict;
    let is_judged = !verdict.policies.is_empty() || !verdict.findings.is_empty();
    verdict.pinned.is_some() || (judged.written.contains('@') && is_judged)
}

/// Bytes that are signed, or revoked, under one of their names are so under all. And a fault stays one.
fn holds_under_any_name(judged: &[Judged]) -> bool {
    findings(judged).any(Finding::involves_revocation)
        || findings(judged).all(|finding| finding.reason.is_fault())
}

/// None where the spec settles what runs, or nothing runs yet.
fn running_image(container: &Container) -> Option<RunningImage> {
    if container.image_id.is_empty() {
        return None;
    }
    let without_digest = container.image.split('@').next()?;
    Some(RunningImage {
        tag: without_digest.parse::<ImageRef>().ok()?,
        node_name: NodeName::parse(&container.image_id),
        admitted: container.admitted_digest.parse().ok(),
    })
}
