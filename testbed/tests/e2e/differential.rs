//! Our verdict beside cosign's, on images that cosign signed.

use rcgen::{KeyPair, SignatureAlgorithm};

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Tampering {
    Nothing,
    OtherDigest,
    OtherKey,
    OtherPredicateType,
    FlippedByte,
    OtherIdentity,
    OtherIssuer,
}

use Tampering::*;

const CUSTOM: &str = "https://example.test/review/v1";

/// One trusted signer, and one that differs from it for each kind of tampering that needs another.
struct Signers {
    trusted: Signer,
    others: Vec<(Tampering, Signer)>,
    authority: Value,
    /// How cosign is told the same.
    flags: Vec<String>,
}

impl Signers {
    fn assert_agreement(&self) {
        assert_eq!(self.disagreements(), []);
    }

    /// Our own verdict is asserted on the way.
    fn disagreements(&self) -> Vec<(Format, bool, Tampering, String, String)> {
        let store = Store::start();
        let mut disagreements = Vec::new();
        for (format, is_attestation) in [(Legacy, false), (Legacy, true), (Bundle, false), (Bundle, true)] {
            let common = [Nothing, OtherDigest, FlippedByte]
                .into_iter()
                .chain(is_attestation.then_some(OtherPredicateType));
            let cases = common
                .map(|tampering| (tampering, &self.trusted))
                .chain(self.others.iter().map(|(tampering, signer)| (*tampering, signer)));
            for (tampering, signer) in cases {
                let image = prepare(&store, signer, format, is_attestation, tampering);
                let (mut authority, mut arguments) = (self.authority.clone(), vec!["verify"]);
                if is_attestation {
                    authority["attestations"] = json!([{"name": "review", "predicateType": CUSTOM}]);
                    arguments = vec!["verify-attestation", "--type", CUSTOM];
                }
                arguments.extend(self.flags.iter().map(String::as_str).chain(["--insecure-ignore-tlog"]));
                let theirs =
                    self.trusted.verify(&arguments, &image, format, &SIGSTORE.trusted_root()).unwrap();
                let ours =
                    store.reason(&[SIGSTORE.document(), policy("p", "enforce", "**", authority)], &image);
                assert_eq!(
                    ours == "pass",
                    tampering == Nothing,
                    "{format:?} {is_attestation} {tampering:?}: {ours}"
                );
                if theirs.is_ok() != (ours == "pass") {
                    disagreements.push((format, is_attestation, tampering, ours, theirs.stderr));
                }
            }
        }
        disagreements
    }
}

fn prepare(
    store: &Store,
    signer: &Signer,
    format: Format,
    is_attestation: bool,
    tampering: Tampering,
) -> Image {
    let image = store.unsigned("app");
    let predicate_type =
        if tampering == OtherPredicateType { "https://example.test/other/v1" } else { CUSTOM };
    match is_attestation {
        true => signer.attest(&image, format, predicate_type, &json!({"ok": true})).unwrap(),
        false => signer.sign(&image, format).unwrap(),
    }
    if tampering == FlippedByte {
        store.edit_attachments(&image, Attached::flip_a_byte_of_the_signature);
    }
    match (tampering, format, is_attestation) {
        (OtherDigest, Bundle, _) => store.with_copied_signature(&image, ""),
        (OtherDigest, Legacy, true) => store.with_copied_signature(&image, ".att"),
        (OtherDigest, Legacy, false) => store.with_copied_signature(&image, ".sig"),
        _ => image,
    }
}

fn with_key(algorithm: &'static SignatureAlgorithm, hash: &str) -> Signers {
    let new = || Signer::import(&KeyPair::generate_for(algorithm).unwrap().serialize_pem()).unwrap();
    let trusted = new();
    Signers {
        authority: key(&trusted),
        trusted,
        others: vec![(OtherKey, new())],
        flags: vec!["--key=cosign.pub".into(), format!("--signature-digest-algorithm={hash}")],
    }
}

#[test]
fn p256() {
    with_key(&rcgen::PKCS_ECDSA_P256_SHA256, "sha256").assert_agreement();
}

#[test]
fn p384() {
    with_key(&rcgen::PKCS_ECDSA_P384_SHA384, "sha384").assert_agreement();
}

#[test]
fn p521() {
    with_key(&rcgen::PKCS_ECDSA_P521_SHA512, "sha512").assert_agreement();
}

#[test]
fn rsa() {
    with_key(&rcgen::PKCS_RSA_SHA256, "sha256").assert_agreement();
}

#[test]
fn ed25519() {
    // cosign 3.0 signs with Ed25519ph and verifies with plain Ed25519, so it refuses what it has signed.
    let disagreements = with_key(&rcgen::PKCS_ED25519, "sha512").disagreements();
    assert!(disagreements.iter().all(|(_, _, tampering, ..)| *tampering == Nothing), "{disagreements:#?}");
}

#[test]
fn a_certificate() {
    let leaf = Leaf::default();
    let others = vec![
        (OtherKey, ELSEWHERE.ca.issue(leaf)),
        (OtherIdentity, SIGSTORE.ca.issue(Leaf { subject: "https://ci.test/other", ..leaf })),
        (OtherIssuer, SIGSTORE.ca.issue(Leaf { issuer: "https://other.test", ..leaf })),
    ];
    Signers {
        trusted: SIGSTORE.ca.issue(leaf),
        others,
        authority: keyless(),
        flags: identity_flags().into(),
    }
    .assert_agreement();
}
