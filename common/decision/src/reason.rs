//! Why an image did not pass.

use serde::{Deserialize, Serialize};

/// Where several reasons hold, the greatest is reported. So a fault outranks "unsigned".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Reason {
    NoMatchingPolicy,
    StaticFail,
    NoSignature,
    NoAttestation,
    AttestationOnly,
    MalformedSignature,
    WrongKey,
    UntrustedCertificate,
    WrongIdentity,
    BadLogEntry,
    BadTimestamp,
    WrongDigest,
    IndexNotSigned,
    RuleFailed,
    Revoked,
    InvalidReference,
    NotPinned,
    ImageNotFound,
    RegistryDenied,
    RegistryError,
    RegistryUnreachable,
    TrustUnavailable,
    RuleError,
    Timeout,
}

struct Words {
    code: &'static str,
    cause: &'static str,
    fix: &'static str,
}

impl Reason {
    /// None for a code of the shim's, or of a newer version.
    pub fn from_code(code: &str) -> Option<Self> {
        serde_json::from_value(code.into()).ok()
    }

    /// The stable name used in events and JSON output.
    pub fn code(self) -> &'static str {
        self.words().code
    }

    pub fn cause(self) -> &'static str {
        self.words().cause
    }

    /// What to do about it. `IMAGE` stands for the image.
    pub fn fix(self) -> &'static str {
        self.words().fix
    }

    /// Whether the image could not be checked, as opposed to checked and found wanting.
    pub fn is_fault(self) -> bool {
        self >= Self::ImageNotFound
    }

    fn words(self) -> Words {
        const SIGN: &str = "Sign it as the policy asks: cosign sign [--key KEY] IMAGE";
        const TELL: &str = "Try again, and tell your platform team if it goes on.";
        let (code, cause, fix) = match self {
            Self::NoMatchingPolicy => (
                "no-matching-policy",
                "no policy covers this image",
                "Use an image that a policy covers, or ask your platform team to add one.",
            ),
            Self::StaticFail => ("static-fail", "not allowed", "Use another image."),
            Self::NoSignature => ("no-signature", "no signature", SIGN),
            Self::AttestationOnly => ("attestation-only", "attested but not signed", SIGN),
            Self::MalformedSignature => ("malformed-signature", "malformed signature", SIGN),
            Self::WrongKey => ("wrong-key", "wrong key", SIGN),
            Self::WrongDigest => ("wrong-digest", "signature of another image", SIGN),
            Self::NoAttestation => (
                "no-attestation",
                "no attestation",
                "Attach it: cosign attest --type TYPE --predicate FILE IMAGE",
            ),
            Self::UntrustedCertificate => ("untrusted-certificate", "untrusted certificate", SIGN),
            Self::WrongIdentity => (
                "wrong-identity",
                "wrong signer",
                "Build and sign it with an identity that the policy trusts.",
            ),
            Self::BadLogEntry => {
                ("bad-log-entry", "no valid log entry", "Sign it again, with upload to the transparency log.")
            }
            Self::BadTimestamp => (
                "bad-timestamp",
                "no valid timestamp",
                "Sign it again, with the policy's timestamp authority.",
            ),
            Self::IndexNotSigned => ("index-not-signed", "index not signed", SIGN),
            Self::RuleFailed => {
                ("rule-failed", "rule not met", "Ask your platform team what the policy requires.")
            }
            Self::Revoked => ("revoked", "revoked", "Build and sign it again."),
            Self::InvalidReference => {
                ("invalid-reference", "invalid image reference", "Write it as registry/repository:tag.")
            }
            Self::NotPinned => {
                ("not-pinned", "not pinned to a digest", "Try again, or name the image as name:tag@digest.")
            }
            Self::ImageNotFound => {
                ("image-not-found", "image not found", "Check the name and tag, or push it.")
            }
            Self::RegistryDenied => (
                "registry-denied",
                "registry refused access",
                "Check the name, or ask your platform team to give Countersign a credential for it.",
            ),
            Self::RegistryError => ("registry-error", "bad reply from registry", TELL),
            Self::TrustUnavailable => ("trust-unavailable", "trust material unavailable", TELL),
            Self::RuleError => ("rule-error", "rule could not be evaluated", TELL),
            Self::RegistryUnreachable => {
                ("registry-unreachable", "registry unreachable", "Try again when the registry is back.")
            }
            Self::Timeout => {
                ("timeout", "verification timed out", "It goes on in the background; try again.")
            }
        };
        Words { code, cause, fix }
    }
}
