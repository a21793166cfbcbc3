//! The mutating call: pins tags and writes the results annotation. It never denies or warns.

use countersign_workload::{ImageRef, ImageSlot, Workload};
use serde_json::{Value, json};

use super::Call;
use super::annotation::{self, KEY};
use super::decisions::Decisions;
use super::review::Answer;

/// Kubernetes refuses an object whose annotations are larger than this in all.
const ANNOTATIONS_BYTES: usize = 256 << 10;

pub(super) async fn answer(mut call: Call<'_>, decisions: &Decisions) -> Answer {
    let mut patch = Vec::new();
    if !call.subject.is_pinned {
        return Answer::default();
    }
    for (slot, pin) in call.subject.old_pins() {
        patch.push(set_image(&mut call.subject.new, &slot, &pin));
    }
    let mut images = call.subject.images_in_question();
    let results = if images.is_empty() || call.subject.is_frozen() {
        call.subject.old.as_ref().and_then(|old| old.annotation(KEY)).map(str::to_owned)
    } else {
        let (mut decision, judged) = (decisions.ask(&call, &images, true).await, patch.len());
        for (slot, verdict) in images.iter_mut().zip(&decision.verdicts) {
            if let (Ok(image), Ok(digest)) = (slot.image.parse::<ImageRef>(), verdict.digest.parse()) {
                slot.image = image.pinned(digest).to_string();
                patch.push(set_image(&mut call.subject.new, slot, &slot.image));
            }
        }
        // A rule that reads the spec must see it as it will be stored.
        if call.state.reads.spec && patch.len() > judged {
            let again = decisions.ask(&call, &images, true).await;
            if !again.degraded {
                decision = again;
            } else {
                return Answer { patch, ..Answer::default() };
            }
        }
        // With `generateName` there is no name yet, so a rule that reads it may still change its mind.
        let may_change = call.state.reads.metadata
            && call.subject.new.metadata("name").is_none_or(str::is_empty)
            && decision.verdicts.iter().any(|verdict| !verdict.findings.is_empty());
        let results = (call.state.settings.annotate_results && !may_change)
            .then(|| annotation::render(&call.subject, &images, &decision));
        decisions.keep(&call, &images, results.as_deref().filter(|_| call.subject.is_annotated), decision);
        results
    };
    if call.subject.is_annotated {
        patch.extend(set_annotation(&call.subject.new, results.as_deref()));
    }
    Answer { patch, ..Answer::default() }
}

fn set_image(workload: &mut Workload, slot: &ImageSlot, image: &str) -> Value {
    workload.set_image(slot, image);
    json!({"op": "replace", "path": slot.pointer, "value": image})
}

/// None if the annotation is as it should be. One that does not fit is left out, to block nothing.
fn set_annotation(workload: &Workload, wanted: Option<&str>) -> Option<Value> {
    let annotations = workload.object().pointer("/metadata/annotations").and_then(Value::as_object);
    let others = annotations.into_iter().flatten().filter(|(key, _)| *key != KEY);
    let used: usize = others.map(|(key, value)| key.len() + value.as_str().map_or(0, str::len)).sum();
    let wanted = wanted.filter(|wanted| used + KEY.len() + wanted.len() <= ANNOTATIONS_BYTES);
    let path = format!("/metadata/annotations/{}", KEY.replace('/', "~1"));
    (workload.annotation(KEY) != wanted).then(|| match (wanted, annotations) {
        (None, _) => json!({"op": "remove", "path": path}),
        (Some(value), Some(_)) => json!({"op": "add", "path": path, "value": value}),
        (Some(value), None) => json!({"op": "add", "path": "/metadata/annotations", "value": {KEY: value}}),
    })
}
