//! The mutating call: pins tags where a policy enforces, and writes the results annotation.
//! It never denies or warns.

use countersign_proto::v1::settings::Workloads;
use countersign_workload::{ImageRef, ImageSlot, Workload};
use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, PatchOperation, RemoveOperation, ReplaceOperation};
use serde_json::{Value, json};

use super::Call;
use super::annotation::{self, KEY};
use super::decisions::{Decision, Decisions};
use super::review::Answer;

/// Kubernetes refuses an object whose annotations are larger than this in all.
const ANNOTATIONS_BYTES: usize = 256 << 10;

pub(super) async fn answer(mut call: Call<'_>, decisions: &Decisions) -> Answer {
    if !call.object.is_pinned {
        return Answer::default();
    }
    let mut patch = Vec::new();
    for (slot, pin) in call.object.old_pins() {
        patch.extend(set_image(&mut call.object.new, &slot, &pin));
    }
    let mut images = call.object.images_in_question();
    if images.is_empty() || call.object.is_frozen() {
        let earlier = call.object.old.as_ref().and_then(|old| old.annotation(KEY));
        patch.extend(set_annotation(&call, earlier));
        return Answer { patch, ..Answer::default() };
    }

    let mut decision = decisions.ask(&call, &images, true).await;
    let pins_all = call.state.settings.workloads() == Workloads::Pin;
    let pins = pin(&mut call.object.new, &mut images, &decision, pins_all);
    // A rule that reads the spec must see it as it will be stored.
    let must_ask_again = call.state.reads.spec && !pins.is_empty();
    patch.extend(pins);
    if must_ask_again {
        decision = decisions.ask(&call, &images, true).await;
        if decision.degraded {
            return Answer { patch, ..Answer::default() };
        }
    }
    let results = results_annotation(&call, &images, &decision);
    decisions.keep(&call, &images, results.as_deref().filter(|_| call.object.is_annotated), decision);
    patch.extend(set_annotation(&call, results.as_deref()));
    Answer { patch, ..Answer::default() }
}

/// Writes into the workload, and into `images`, the digest that each tag led to. Where policies only
/// warn the tag stays, since a controller that compares images would replace the Pod without end.
fn pin(
    workload: &mut Workload,
    images: &mut [ImageSlot],
    decision: &Decision,
    pins_all: bool,
) -> Vec<PatchOperation> {
    let mut patch = Vec::new();
    for (slot, verdict) in images.iter_mut().zip(&decision.verdicts) {
        if verdict.may_keep_tag && !pins_all {
            continue;
        }
        if let (Ok(image), Some(digest)) = (slot.image.parse::<ImageRef>(), &verdict.digest) {
            slot.image = image.pinned(digest.clone()).to_string();
            patch.extend(set_image(workload, slot, &slot.image));
        }
    }
    patch
}

fn results_annotation(call: &Call<'_>, images: &[ImageSlot], decision: &Decision) -> Option<String> {
    // With `generateName` there is no name yet, so a rule that reads it may still change its mind.
    let may_change = call.state.reads.metadata
        && call.object.new.metadata("name").is_none_or(str::is_empty)
        && decision.verdicts.iter().any(|verdict| !verdict.findings.is_empty());
    if may_change || !call.state.settings.annotate_results {
        return None;
    }
    Some(annotation::render(&call.object, images, decision))
}

fn set_image(workload: &mut Workload, slot: &ImageSlot, image: &str) -> Option<PatchOperation> {
    let path = PointerBuf::parse(slot.pointer.clone()).ok()?;
    workload.set_image(slot, image);
    Some(PatchOperation::Replace(ReplaceOperation { path, value: image.into() }))
}

/// None if the annotation is as it should be. One that does not fit is left out, to block nothing.
fn set_annotation(call: &Call<'_>, wanted: Option<&str>) -> Option<PatchOperation> {
    let workload = &call.object.new;
    let annotations = workload.object().pointer("/metadata/annotations").and_then(Value::as_object);
    let others = annotations.into_iter().flatten().filter(|(key, _)| *key != KEY);
    let used: usize = others.map(|(key, value)| key.len() + value.as_str().map_or(0, str::len)).sum();
    let wanted = wanted.filter(|wanted| used + KEY.len() + wanted.len() <= ANNOTATIONS_BYTES);
    if !call.object.is_annotated || workload.annotation(KEY) == wanted {
        return None;
    }
    let all = PointerBuf::from_tokens(["metadata", "annotations"]);
    let path = all.with_trailing_token(KEY);
    Some(match (wanted, annotations) {
        (None, _) => PatchOperation::Remove(RemoveOperation { path }),
        (Some(value), Some(_)) => PatchOperation::Add(AddOperation { path, value: value.into() }),
        (Some(value), None) => PatchOperation::Add(AddOperation { path: all, value: json!({KEY: value}) }),
    })
}
