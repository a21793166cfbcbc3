//! The results annotation, in policy-controller's shape. The same result gives the same bytes.

use std::collections::BTreeMap;

use countersign_decision::{Mode, Outcome, Verdict};
use countersign_workload::{Digest, ImageRef, ImageSlot};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::decisions::Decision;
use super::object::ReviewedObject;

pub(super) const KEY: &str = countersign_workload::RESULTS_ANNOTATION;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Results {
    container_results: Vec<Entry>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Entry {
    index: usize,
    name: String,
    image: String,
    field: String,
    result: String,
    result_msg: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    policy_results: BTreeMap<String, Value>,
    /// Reason codes, not messages, whose details vary from one try to the next.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    policy_errors: BTreeMap<String, Vec<String>>,
    /// By policy, the exception that let the image through.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    exceptions: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    degraded: bool,
}

/// What the annotation says once `judged` have been decided. A Pod's other images keep the entries
/// from their own admission.
pub(super) fn render(object: &ReviewedObject, judged: &[ImageSlot], decision: &Decision) -> String {
    let old = object.old.as_ref().and_then(|old| old.annotation(KEY)).unwrap_or_default();
    let mut earlier = parse(old).container_results;
    let entry_for =
        |slot: &ImageSlot| match judged.iter().zip(&decision.verdicts).find(|(judged, _)| *judged == slot) {
            Some((_, verdict)) => Some(Entry { degraded: decision.degraded, ..Entry::new(slot, verdict) }),
            None => earlier
                .iter()
                .position(|entry| {
                    entry.is_about(slot) && (entry.image == slot.image || entry.digest_of(slot).is_some())
                })
                .map(|at| earlier.remove(at)),
        };
    let results = Results { container_results: object.new.images().iter().filter_map(entry_for).collect() };
    serde_json::to_string(&results).unwrap_or_default()
}

/// The same, where `images` are all of the object's.
pub(super) fn render_all(images: &[ImageSlot], decision: &Decision) -> String {
    let entries = images.iter().zip(&decision.verdicts).map(|(slot, verdict)| Entry::new(slot, verdict));
    serde_json::to_string(&Results { container_results: entries.collect() }).unwrap_or_default()
}

/// The first image, and the enforcing policy, whose result `claimed` does not state exactly.
pub(super) fn contradiction<'a>(
    claimed: &str,
    images: &'a [ImageSlot],
    decision: &'a Decision,
) -> Option<(&'a ImageSlot, &'a str)> {
    let claimed = parse(claimed).container_results;
    images.iter().zip(&decision.verdicts).find_map(|(slot, verdict)| {
        let truth = Entry::new(slot, verdict);
        let claims: Vec<&Entry> = claimed.iter().filter(|entry| entry.is_about(slot)).collect();
        let is_misstated = |policy: &&str| match claims.as_slice() {
            [claim] => {
                claim.image != truth.image
                    || (claim.result == Outcome::Deny.word()) != (verdict.outcome() == Outcome::Deny)
                    || claim.policy_results.get(*policy) != truth.policy_results.get(*policy)
                    || claim.policy_errors.get(*policy) != truth.policy_errors.get(*policy)
            }
            _ => true,
        };
        let passed =
            verdict.passes.iter().filter(|pass| pass.mode == Mode::Enforce).map(|pass| pass.policy.as_str());
        let denied = verdict.findings.iter().filter(|finding| finding.denies() || finding.waiver.is_some());
        let mut enforcing = passed.chain(denied.map(|finding| finding.policy.as_deref().unwrap_or_default()));
        enforcing.find(is_misstated).map(|policy| (slot, policy))
    })
}

/// For each image, the digest that the annotation says its tag led to.
pub fn judged_digests(annotation: &str, images: &[ImageSlot]) -> Vec<Option<Digest>> {
    let entries = parse(annotation).container_results;
    images.iter().map(|slot| entries.iter().find(|entry| entry.is_about(slot))?.digest_of(slot)).collect()
}

/// The slot's image with this digest.
pub(super) fn pinned(slot: &ImageSlot, digest: &Digest) -> Option<String> {
    Some(slot.image.parse::<ImageRef>().ok()?.pinned(digest.clone()).to_string())
}

fn parse(text: &str) -> Results {
    serde_json::from_str(text).unwrap_or_default()
}

impl Entry {
    fn new(slot: &ImageSlot, verdict: &Verdict) -> Self {
        let mut policy_errors = BTreeMap::<String, Vec<String>>::new();
        let mut exceptions = BTreeMap::new();
        for finding in &verdict.findings {
            if let Some(policy) = &finding.policy {
                policy_errors.entry(policy.clone()).or_default().push(finding.code().to_owned());
            }
            if let Some(waiver) = &finding.waiver {
                exceptions.insert(finding.policy.clone().unwrap_or_default(), waiver.name().to_owned());
            }
        }
        let image = verdict.digest.as_ref().and_then(|digest| pinned(slot, digest));
        let image = image.unwrap_or_else(|| slot.image.clone());
        let passed = verdict.passes.len();
        let failed = policy_errors.len();
        let result_msg = match verdict.findings.first() {
            None if passed == 0 => format!("No matching policies for image {image}"),
            None => format!("Validated {passed} policies for image {image}"),
            Some(finding) if failed == 0 => format!("Did not validate image {image}: {}", finding.code()),
            Some(_) => format!("Failed {failed} of {} policies for image {image}", passed + failed),
        };
        let results = verdict.passes.iter();
        let results = results
            .map(|pass| (pass.policy.clone(), serde_json::from_str(&pass.result_json).unwrap_or_default()));
        Self {
            index: slot.index,
            name: slot.name.clone(),
            image,
            field: slot.field.as_str().to_owned(),
            result: verdict.outcome().word().to_owned(),
            result_msg,
            policy_results: results.collect(),
            policy_errors,
            exceptions,
            degraded: false,
        }
    }

    /// The digest that it names, if the slot has the same image by its tag alone.
    fn digest_of(&self, slot: &ImageSlot) -> Option<Digest> {
        let judged = self.image.parse::<ImageRef>().ok()?;
        let is_pin = judged.is_pin_of(&slot.image.parse().ok()?);
        judged.digest().filter(|_| is_pin).cloned()
    }

    fn is_about(&self, slot: &ImageSlot) -> bool {
        self.field == slot.field.as_str() && self.name == slot.name
    }
}
