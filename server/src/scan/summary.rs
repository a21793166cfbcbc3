//! Makes a workload's two verdicts, as it runs and as it would restart, from its images' results.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_decision::{Mode, Reason, time_until};
use countersign_policy::{Fingerprint, PolicySet, Selection};
use countersign_proto::v1::{Container, GetPassesResponse, RunningImage};
use countersign_store::{Moment, PolicyOutcome, ScanFinding, ScanJob, Scanned, State};
use countersign_workload::ImageRef;
use countersign_workload::text::one_line;
use prost::Message as _;

use super::image::KnownImage;
use super::outcomes::{Outcomes, is_same_image};
use crate::fleet::Snapshot;
use crate::workload::Item;

/// The contexts of a workload's containers, in their order.
pub(super) struct Contexts {
    pub running: Vec<Fingerprint>,
    pub restart: Vec<Fingerprint>,
}

pub(super) struct Summary<'a> {
    pub job: &'a ScanJob,
    pub item: &'a Item<'a>,
    pub running: Vec<(&'a Container, Cow<'a, KnownImage>)>,
    pub restart: Vec<(&'a Container, Cow<'a, KnownImage>)>,
}

impl Contexts {
    pub fn of(item: &Item<'_>, policies: &PolicySet) -> Self {
        Self {
            running: item.contexts(policies, Selection::Background, &item.reported.running),
            restart: item.contexts(policies, Selection::Background, &item.reported.on_restart),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = Fingerprint> {
        self.running.iter().chain(&self.restart).copied()
    }

    /// A change to the documents touches the workload only if it changes this.
    pub fn basis(&self) -> Fingerprint {
        Fingerprint::join(self.all())
    }
}

impl Summary<'_> {
    pub fn scanned(&self, snapshot: &Snapshot, basis: Fingerprint, interval: Duration) -> Scanned {
        let results = self.outcomes(&snapshot.policies);
        let ends =
            results.iter().flat_map(|outcome| &outcome.findings).filter_map(|finding| finding.exception_ends);
        let next = ends.map(time_until).fold(interval, Duration::min);

        let known = || self.running.iter().chain(&self.restart).map(|(_, known)| known);
        let images = known().filter_map(|known| known.result.image.parse::<ImageRef>().ok());
        let repositories: BTreeSet<String> = images.map(|image| image.repository().to_string()).collect();
        let image_results: BTreeSet<i64> = known().map(|known| known.id).collect();
        let passes = GetPassesResponse {
            revision: snapshot.revision,
            running: self.to_remember(),
            ..Default::default()
        };
        let (members, seen) = self.images(&results, self.item.is_judged(&snapshot.policies));
        Scanned {
            id: self.job.workload.id,
            version: self.job.version,
            seconds_to_next: next.as_secs_f64(),
            repositories: Vec::from_iter(repositories),
            image_results: Vec::from_iter(image_results),
            basis: basis.to_string(),
            results,
            running: BASE64_STANDARD.encode(passes.encode_to_vec()),
            image_set: format!("{:.32}", Fingerprint::of(&(&members, &seen)).to_string()),
            members,
            seen,
        }
    }

    fn outcomes(&self, policies: &PolicySet) -> Vec<PolicyOutcome> {
        let mut outcomes = Outcomes::default();
        for (moment, images) in [(Moment::Running, &self.running), (Moment::Restart, &self.restart)] {
            for (container, known) in images {
                for outcome in &known.result.outcomes {
                    let policy = outcome.policy.as_deref();
                    outcomes.cover(policy, &outcome.mode);
                    for finding in &outcome.findings {
                        let finding = placed(finding, moment, container, known);
                        for (policy, failure) in self.failures_behind(policy, &finding, policies) {
                            outcomes.add(policy, failure);
                        }
                        outcomes.add(policy, finding);
                    }
                }
            }
        }
        outcomes.into_list()
    }

    /// A fault is no good news, so what was known to fail before it stays, as not checked since.
    fn failures_behind(
        &self,
        policy: Option<&str>,
        fault: &ScanFinding,
        policies: &PolicySet,
    ) -> Vec<(Option<&str>, ScanFinding)> {
        let mut failures = Vec::new();
        if fault.state != State::Unknown {
            return failures;
        }
        for (known_policy, known) in &self.job.known_findings {
            let reason = Reason::from_code(&known.reason);
            if reason.is_fault()
                || !known.verdict.includes(fault.verdict)
                || !is_same_image(&known.image, &fault.image)
            {
                continue;
            }
            // A revoked digest is a finding of no policy, but each policy reports the fault that hides it.
            let is_revoked =
                known_policy.is_none() && reason == Reason::Revoked && policies.has_revoked_digests();
            if known_policy.as_deref() != policy && !is_revoked {
                continue;
            }
            let mode = if is_revoked && !known.mode.is_empty() { &known.mode } else { &fault.mode };
            let failure = ScanFinding {
                image: known.image.clone(),
                reason: known.reason.clone(),
                message: known.message.clone(),
                state: State::Failing,
                mode: mode.clone(),
                denies_restart: fault.verdict == Moment::Restart && mode == Mode::Enforce.as_str(),
                unchecked_since: known.unchecked_since.or(Some(self.job.claimed_at)),
                ..fault.clone()
            };
            failures.push((known_policy.as_deref(), failure));
        }
        failures
    }

    /// Lists the images that the shim should remember. With no Pods nothing runs, but a CronJob or a workload
    /// at zero must be able to start, so it counts too.
    fn to_remember(&self) -> Vec<RunningImage> {
        let mut images = Vec::new();
        for (container, known) in if self.running.is_empty() { &self.restart } else { &self.running } {
            let Ok(image) = known.result.image.parse::<ImageRef>() else { continue };
            if image.digest().is_none() {
                continue;
            }
            images.extend(known.result.verdicts().map(|verdict| RunningImage {
                namespace: self.item.namespace.clone(),
                image: image.to_string(),
                written: self.as_written(container, &image),
                verdict: Some(verdict),
            }));
        }
        images
    }

    /// Finds how a new Pod would name the image. The template may have moved on to another tag.
    fn as_written(&self, running: &Container, image: &ImageRef) -> Vec<String> {
        let mut spellings = Vec::new();
        for container in &self.item.reported.on_restart {
            if container.name == running.name
                && let Ok(written) = container.image.parse::<ImageRef>()
                && written.repository() == image.repository()
                && written.tag() == image.tag()
            {
                spellings.push(container.image.clone());
            }
        }
        spellings
    }
}

/// Makes an image's finding that of one container, in one of the two verdicts.
fn placed(finding: &ScanFinding, moment: Moment, container: &Container, known: &KnownImage) -> ScanFinding {
    let is_restart = moment == Moment::Restart;
    ScanFinding {
        container: one_line(&container.name),
        verdict: moment,
        denies_restart: finding.denies_restart && is_restart,
        blocks: if is_restart { finding.blocks.clone() } else { Vec::new() },
        image_result: Some(known.id),
        ..finding.clone()
    }
}
