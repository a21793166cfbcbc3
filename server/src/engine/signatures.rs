//! Reads off a verification who has signed the image, for listings. No verdict reads what is stored of that.

use std::collections::{BTreeMap, BTreeSet};

use countersign_decision::Reason;
use countersign_policy::{
    Check, Details, Evidence, Fingerprint, Rejection, Signature, SignatureFormat, Signer,
};
use countersign_store::{SeenSignature, SignatureSearch, SignerKind, VerifiedSignature};
use countersign_workload::text::one_line;

use crate::wire::storable;

pub(super) fn search(check: &Check, evidence: &Evidence) -> SignatureSearch {
    let criteria = &check.criteria;
    // Only an attestation of a wanted type is read far enough to have an id.
    let types: BTreeSet<&String> =
        criteria.attestations.iter().map(|wanted| &wanted.predicate_type).collect();
    SignatureSearch {
        scope: Fingerprint::of(&(&criteria.locations, criteria.format, &types)).to_string(),
        is_for_signatures: types.is_empty() && !matches!(criteria.signer, Signer::Notation(_)),
        seen: seen(check, evidence),
    }
}

fn seen(check: &Check, evidence: &Evidence) -> Vec<SeenSignature> {
    let rejected = evidence.rejections.iter().filter_map(unverified);
    let signatures = evidence.signatures.iter().map(|signature| (signature, ""));
    let attestations =
        evidence.attestations.iter().map(|found| (&found.signature, found.predicate_type.as_str()));
    let valid = signatures.chain(attestations).map(|(signature, predicate_type)| SeenSignature {
        predicate_type: storable(predicate_type),
        ..verified(check, signature, evidence.details.get(&signature.id))
    });
    // A copy of a valid signature has the same id, and the later of the two is kept.
    let by_id: BTreeMap<_, _> = rejected.chain(valid).map(|seen| (seen.id.clone(), seen)).collect();
    by_id.into_values().collect()
}

fn verified(check: &Check, signature: &Signature, details: Option<&Details>) -> SeenSignature {
    let key_id = signature.signers.iter().find_map(|signer| signer.strip_prefix("key:")).unwrap_or_default();
    let (kind, anchor) = match check.criteria.signer {
        Signer::Key { .. } => (SignerKind::Key, format!("key:{key_id}")),
        Signer::Keyless { .. } => (SignerKind::Keyless, check.anchors.root_id()),
        Signer::Notation(_) => (SignerKind::Notation, check.anchors.root_id()),
    };
    let claim = |name| signature.claims.get(name).map(|value| one_line(value));
    let Details { mut claims, annotations } = details.cloned().unwrap_or_default();
    claims.extend(signature.claims.clone());
    claims.retain(|name, _| name != "subject" && name != "issuer");
    let is_own_repository = |location: &countersign_policy::Location| {
        location.repository.is_none() && location.tag_prefix.is_empty() && location.secret_names.is_empty()
    };
    SeenSignature {
        id: signature.id.clone(),
        kind: Some(kind),
        predicate_type: String::new(),
        anchors: vec![anchor],
        verified: Some(VerifiedSignature {
            key_id: key_id.to_owned(),
            subject: claim("subject"),
            issuer: claim("issuer"),
            claims: on_one_line(claims),
            annotations: on_one_line(annotations),
            signed_at: signature.signed_at,
            expires: signature.expires,
        }),
        is_beside_image: check.criteria.locations.iter().all(is_own_repository),
    }
}

/// Nothing that it claims of its signer is kept. None for what could not be read at all.
fn unverified(rejection: &Rejection) -> Option<SeenSignature> {
    let predicate_type = storable(rejection.predicate_type.as_deref().unwrap_or_default());
    let (id, kind) = match &rejection.signature {
        Some(signature) if rejection.reason == Reason::WrongDigest => (signature.id.clone(), None),
        Some(signature) if signature.format == Some(SignatureFormat::Notation) => {
            (signature.id.clone(), Some(SignerKind::Notation))
        }
        Some(signature) if signature.claims.is_empty() => (signature.id.clone(), Some(SignerKind::Key)),
        Some(signature) => (signature.id.clone(), Some(SignerKind::Keyless)),
        None if predicate_type.is_empty() || rejection.reason == Reason::WrongDigest => return None,
        None => (predicate_type.clone(), None),
    };
    Some(SeenSignature {
        id,
        kind,
        predicate_type,
        anchors: Vec::new(),
        verified: None,
        is_beside_image: false,
    })
}

/// Postgres cannot store every character that a signer can write.
fn on_one_line(entries: BTreeMap<String, String>) -> BTreeMap<String, String> {
    entries.iter().map(|(key, value)| (one_line(key), one_line(value))).collect()
}
