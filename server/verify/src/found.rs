//! What one list of attachments held, and the limits on how much of it is read.

use std::collections::BTreeMap;

use bytes::Bytes;
use countersign_decision::Reason;
use countersign_policy::{Check, Evidence, Fault, Rejection};

use crate::limits;
use crate::registry::ReadError;
use crate::registry::oci::Descriptor;

pub(crate) const PREDICATE_ANNOTATION: &str = "dev.sigstore.bundle.predicateType";

/// One bad item does not hide the others.
#[derive(Clone, Default)]
pub(crate) struct Found {
    pub layers: Vec<Layer>,
    /// Why each of the others was not read.
    pub unread: Vec<Rejection>,
    /// Set if there may be more than was read.
    pub fault: Option<Fault>,
    /// The list itself was refused, which is how some registries say that there is none.
    pub refusal: Option<Fault>,
}

#[derive(Clone)]
pub(crate) struct Layer {
    pub content: Bytes,
    pub annotations: BTreeMap<String, String>,
}

impl Found {
    pub fn note<T>(&mut self, result: Result<T, ReadError>) -> Option<T> {
        match result {
            Ok(value) => return Some(value),
            Err(ReadError::Fault(fault)) => self.fault = Some(fault),
            Err(ReadError::Forbidden(refusal)) => self.refusal = Some(refusal),
            Err(ReadError::Malformed(detail)) => self.note_malformed(detail),
        }
        None
    }

    pub fn note_malformed(&mut self, detail: String) {
        self.unread.push(Rejection::new(Reason::MalformedSignature, detail));
    }

    /// Signers append, so the end of a list is the newest. Each type has room of its own, so that
    /// daily scans cannot crowd out a signature.
    pub fn newest(&mut self, listed: Vec<Descriptor>, of_one_type: usize) -> Vec<Descriptor> {
        let total = listed.len();
        let mut counts = BTreeMap::<Option<String>, usize>::new();
        let has_room = |item: &Descriptor| {
            *counts.entry(claimed_type(item).cloned()).and_modify(|count| *count += 1).or_insert(1)
                <= of_one_type
        };
        let kept: Vec<_> = listed.into_iter().rev().filter(has_room).take(limits::ATTACHMENTS).collect();
        if kept.len() < total {
            self.note_malformed(format!("Only the last {} of {total} signatures were read", kept.len()));
        }
        kept.into_iter().rev().collect()
    }

    /// Smallest first, so that large attachments cannot use up the room that a signature needs.
    pub fn within_limits(&mut self, listed: Vec<Descriptor>) -> Vec<Descriptor> {
        let mut listed = self.newest(listed, limits::SIGNATURES);
        listed.sort_by_key(|layer| layer.size);
        let mut room = limits::TOTAL_BLOB_BYTES;
        listed.retain(|layer| {
            let fits = layer.size <= room.min(limits::BLOB_BYTES);
            if fits {
                room -= layer.size;
            } else {
                self.unread.push(too_large(layer));
            }
            fits
        });
        listed
    }
}

fn claimed_type(layer: &Descriptor) -> Option<&String> {
    layer.annotations.get(PREDICATE_ANNOTATION).or(layer.annotations.get("predicateType"))
}

/// With its type, so that it is blamed only where an attestation of that type is missing.
fn too_large(layer: &Descriptor) -> Rejection {
    let mebibytes = |bytes: usize| bytes.div_ceil(1 << 20);
    let limit = if layer.size > limits::BLOB_BYTES {
        format!(
            "of {} MiB for one, in which base64 makes a statement a third larger",
            mebibytes(limits::BLOB_BYTES)
        )
    } else {
        format!("of {} MiB for all of an image's", mebibytes(limits::TOTAL_BLOB_BYTES))
    };
    let detail = format!("An attachment of {} MiB is over the size limit {limit}", mebibytes(layer.size));
    Rejection {
        predicate_type: claimed_type(layer).cloned(),
        ..Rejection::new(Reason::AttachmentTooLarge, detail)
    }
}

/// The order of what was found has no bearing on the result.
pub(crate) fn merge(evidence: &mut Evidence, more: Evidence, check: &Check) {
    evidence.signatures.extend(more.signatures);
    evidence.signatures.sort();
    evidence.signatures.dedup();
    evidence.attestations.extend(more.attestations);
    evidence.attestations.sort_by(|a, b| a.digest.cmp(&b.digest));
    evidence.attestations.dedup();
    evidence.rejections.extend(more.rejections);
    evidence.rejections.sort();
    evidence.rejections.dedup();
    evidence.details.extend(more.details);
    evidence.stale_at = evidence.stale_at.into_iter().chain(more.stale_at).min();
    evidence.is_complete = check.is_met_by(evidence);
}
