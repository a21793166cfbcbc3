//! No envelope makes Notation's steps panic, and none passes for an image that no seed has signed.

use std::sync::LazyLock;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use countersign_policy::{NotationIdentity, NotationStores, NotationTerms};
use countersign_verify::notation::{EnvelopeType, Target, Verifier};
use countersign_workload::Digest;
use jiff::Timestamp;

/// The seeds' certificates are valid then.
const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// It trusts the seeds' root, so that the steps after the signature are reached, and with them the timestamp's parser.
static STORES: LazyLock<NotationStores> = LazyLock::new(|| {
    let root = vec![include_bytes!("../seeds/notation-root.der").to_vec()];
    NotationStores {
        certificate_authorities: root.clone(),
        signing_authorities: root.clone(),
        timestamp_authorities: root,
    }
});

/// The input is also tried as the protected header, which base64 would hide from the fuzzer. Says whether it passes.
pub fn jws(content: &[u8]) -> bool {
    let protected = BASE64_URL_SAFE_NO_PAD.encode(content);
    let wrapped =
        format!(r#"{{"protected":"{protected}","payload":"","header":{{"x5c":[]}},"signature":""}}"#);
    assert!(!passes(EnvelopeType::Jws, wrapped.as_bytes(), b"image"));
    check(EnvelopeType::Jws, content)
}

/// Says whether it passes.
pub fn cose(content: &[u8]) -> bool {
    check(EnvelopeType::Cose, content)
}

fn check(kind: EnvelopeType, content: &[u8]) -> bool {
    let has_passed = passes(kind, content, b"image");
    assert!(!(has_passed && passes(kind, content, b"another image")));
    has_passed
}

fn passes(kind: EnvelopeType, content: &[u8], image: &[u8]) -> bool {
    let terms = NotationTerms {
        identities: vec![NotationIdentity::Anyone],
        always_needs_timestamp: true,
        checks_revocation: false,
    };
    let target = Target {
        digest: Digest::sha256(image),
        media_type: "application/vnd.oci.image.manifest.v1+json".to_owned(),
        size: 500,
    };
    Verifier { terms: &terms, stores: &STORES, target: &target, now: NOW }.check("id", kind, content).is_ok()
}
