//! Judges one image in one context, and stores the result for every workload that has the same.

use std::collections::BTreeSet;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_decision::{Class, Finding, Mode, Outcome, Reason};
use countersign_policy::{Fingerprint, Selection};
use countersign_proto::from_timestamp;
use countersign_proto::v1::{Container, ImageVerdict};
use countersign_store::{CheckedImage, PolicyOutcome, ScanFinding, State, in_time};
use countersign_workload::text::one_line;
use jiff::Timestamp;
use prost::Message as _;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::outcomes::{Outcomes, scan_finding};
use super::{FIRST_RETRY, Scanner};
use crate::engine::{Purpose, Renewal};
use crate::fleet::Snapshot;
use crate::wire;
use crate::workload::{self, Item, Judge, Judged, Undecided};

/// What the scan made of an image.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ImageResult {
    /// With its digest, if the tag was resolved.
    pub image: String,
    /// The findings are as for a restart, and name no container.
    pub outcomes: Vec<PolicyOutcome>,
    /// These are for the shim to remember, as protobuf in base64.
    verdicts: BTreeSet<String>,
}

#[derive(Clone)]
pub(super) struct KnownImage {
    pub id: i64,
    pub result: ImageResult,
}

/// One image to be judged. The times are by the database's clock.
#[derive(Clone, Copy)]
pub(super) struct Check<'a> {
    pub snapshot: &'a Snapshot,
    /// Any workload with this context would do.
    pub item: &'a Item<'a>,
    pub container: &'a Container,
    pub context: Fingerprint,
    /// Whether the context is the workload's alone, so that its login may be used.
    pub is_private: bool,
    pub began: Timestamp,
    pub deadline: Instant,
    pub rescan_at: Option<Timestamp>,
    /// Set where it is the image's own turn, and no workload asks.
    pub last_check: Option<LastCheck>,
}

#[derive(Clone, Copy)]
pub(super) struct LastCheck {
    pub began: Timestamp,
    pub attempts: i32,
}

impl Scanner {
    /// None if the result could not be stored.
    pub(super) async fn check_image(&self, check: Check<'_>) -> Option<KnownImage> {
        let judge = Judge {
            engine: &self.engine,
            policies: &check.snapshot.policies,
            selection: Selection::Background,
            purpose: self.purpose(&check),
            deadline: check.deadline,
        };
        let mut item = check.item.clone();
        item.reported.lends_logins &= check.is_private;
        let result = ImageResult::judge(judge, &item, check.container).await;

        let passes = result.outcomes.iter().all(|outcome| outcome.state == State::Passing);
        let attempts = check.last_check.map_or(0, |last| last.attempts);
        // The attempts are counted in Postgres, across replicas, so a back-off crate has no state to keep.
        let retry = FIRST_RETRY.saturating_mul(1 << attempts.clamp(0, 16));
        let checked = CheckedImage {
            context: check.context,
            image: result.image.parse().ok(),
            result: serde_json::to_vec(&result).ok()?,
            checked_at: check.began,
            rescan_at: check.rescan_at,
            attempts: if passes { 0 } else { attempts.saturating_add(1) },
            next_check: if passes { self.interval } else { retry.min(self.interval) }.min(result.time_left()),
            keeps_schedule: !passes && check.last_check.is_none() && check.rescan_at.is_none(),
        };
        // On a task of its own it holds no connection while the batch waits for one.
        let store = self.store.clone();
        let saved =
            tokio::spawn(async move { in_time(store.save_image_result(&checked)).await }).await.ok()?;
        let (id, result) =
            saved.inspect_err(|error| tracing::debug!("cannot store an image's result: {error}")).ok()?;
        KnownImage::read(id, &result)
    }

    fn purpose(&self, check: &Check<'_>) -> Purpose {
        let age = |time: Timestamp| Duration::try_from(time.duration_until(check.began)).unwrap_or_default();
        let renewal =
            check.rescan_at.map(|time| Renewal { round: time.as_microsecond(), older_than: age(time) });
        let failure_age = match (renewal, check.last_check) {
            (Some(renewal), _) => renewal.older_than,
            // That rules out what the last check found, but not what another context has found since.
            (None, Some(last)) => age(last.began) / 2,
            (None, None) => self.patience(),
        };
        Purpose::Scan { rate: self.rate, renewal, failure_age }
    }
}

impl KnownImage {
    /// None for a result that only another version can read.
    pub fn read(id: i64, result: &[u8]) -> Option<Self> {
        Some(Self { id, result: serde_json::from_slice(result).ok()? })
    }
}

impl ImageResult {
    async fn judge(judge: Judge<'_>, item: &Item<'_>, container: &Container) -> Self {
        let containers = std::slice::from_ref(container);
        let judged = item.judge(judge, containers).await;
        let mut outcomes = Outcomes::default();
        for judged in &judged {
            add_verdict(&mut outcomes, judged);
        }
        // A container with an `image_id` is never one of a restart.
        if container.image_id.is_empty() {
            for policy in stricter_if_enforced(judge, &judged) {
                let selection = Selection::Enforced(policy);
                add_denials(
                    &mut outcomes,
                    policy,
                    &item.judge(Judge { selection, ..judge }, containers).await,
                );
            }
        }
        let encoded =
            |judged: &Judged| BASE64_STANDARD.encode(wire::verdict(&judged.verdict).encode_to_vec());
        let resolved = judged.iter().find(|judged| judged.verdict.pinned.is_some()).or(judged.first());
        Self {
            image: resolved.map_or_else(|| container.image.clone(), Judged::image),
            outcomes: outcomes.into_list(),
            verdicts: judged.iter().map(encoded).collect(),
        }
    }

    /// That says more of the batch than of the image, so the next workload tries again.
    pub fn has_timed_out(&self) -> bool {
        let mut findings = self.outcomes.iter().flat_map(|outcome| &outcome.findings);
        findings.any(|finding| Reason::from_code(&finding.reason) == Reason::Timeout)
    }

    /// The first of its passes ends after this long.
    fn time_left(&self) -> Duration {
        let ends = self
            .verdicts()
            .flat_map(|verdict| verdict.passes)
            .filter_map(|pass| from_timestamp(pass.expires?));
        ends.min().map_or(Duration::MAX, countersign_decision::time_until)
    }

    pub fn wants_login(&self) -> bool {
        self.verdicts().any(|verdict| verdict.wants_login)
    }

    pub fn verdicts(&self) -> impl Iterator<Item = ImageVerdict> {
        let decode =
            |encoded: &String| ImageVerdict::decode(BASE64_STANDARD.decode(encoded).ok()?.as_slice()).ok();
        self.verdicts.iter().filter_map(decode)
    }
}

fn add_verdict(outcomes: &mut Outcomes, judged: &Judged) {
    let image = one_line(&judged.image());
    for report in &judged.verdict.policies {
        outcomes.cover(Some(&report.name), report.mode.as_str());
    }
    for finding in &judged.verdict.findings {
        let report =
            judged.verdict.policies.iter().find(|report| finding.policy.as_ref() == Some(&report.name));
        // A finding that is no policy's has no mode but the one that its outcome shows.
        let shown = if finding.denies() { Mode::Enforce } else { Mode::Warn };
        let exception = report.and_then(|report| report.exception.as_deref());
        let found = scan_finding(finding, report.map_or(shown, |report| report.mode), exception);
        // In an outage, a remembered pass may stand in.
        let denies_restart = finding.denies() && finding.reason.class() != Class::Outage;
        outcomes
            .add(finding.policy.as_deref(), ScanFinding { image: image.clone(), denies_restart, ..found });
    }
    for Undecided { policy, mode } in &judged.undecided {
        let found = scan_finding(&lack_of_labels(policy), *mode, None);
        outcomes.add(Some(policy), ScanFinding { image: image.clone(), ..found });
    }
}

/// Under enforce a policy can deny more than it warns of: it has a tag held against the revoked digests, a
/// fault is no longer excepted if it may hide a revocation, and a name that cannot be read is denied.
fn stricter_if_enforced<'a>(judge: Judge<'a>, judged: &'a [Judged]) -> BTreeSet<&'a str> {
    if workload::findings(judged).any(|finding| finding.reason == Reason::InvalidReference) {
        let scanned = judge.policies.policies().filter(|policy| policy.background);
        return scanned.map(|policy| policy.name.as_str()).collect();
    }
    if judge.policies.revocations().next().is_none() {
        return BTreeSet::new();
    }
    judged.iter().flat_map(|judged| &judged.verdict.policies).map(|report| report.name.as_str()).collect()
}

/// Adds what would be denied if the policy enforced. What is denied already has its finding by now.
fn add_denials(outcomes: &mut Outcomes, policy: &str, if_enforced: &[Judged]) {
    for judged in if_enforced.iter().filter(|judged| judged.is_denied_under_policy()) {
        for finding in judged.verdict.findings.iter().filter(|finding| finding.denies()) {
            let found = scan_finding(finding, Mode::Warn, None);
            let found =
                ScanFinding { image: one_line(&judged.image()), blocks: vec![policy.to_owned()], ..found };
            outcomes.add(finding.policy.as_deref(), found);
        }
    }
}

/// The shim sends the labels once it hears of the policy, and then the workload is scanned again.
fn lack_of_labels(policy: &str) -> Finding {
    let message = format!("The policy {policy} selects by labels, which the shim has not reported yet");
    Finding::about_object(Some(policy), Outcome::Warn, Reason::LabelsUnknown, message)
}
