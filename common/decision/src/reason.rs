//! Why an image or an object did not pass.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    NoMatchingPolicy,
    StaticFail,
    NoSignature,
    NoAttestation,
    AttestationOnly,
    MalformedSignature,
    AttachmentTooLarge,
    WrongKey,
    UntrustedCertificate,
    WrongIdentity,
    BadLogEntry,
    BadTimestamp,
    ExpiredSignature,
    RevokedCertificate,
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
    /// A scan lacks the labels by which a policy selects.
    LabelsUnknown,
    /// A scan cannot tell which digest the image that a node runs was signed under.
    DigestUnknown,
    // These four are of CEL policies.
    ValidationFailed,
    ExpressionError,
    Misconfigured,
    NamespaceUnknown,
    // These are found by the shim.
    ServiceUnreachable,
    OverLimit,
    OwnerUnknown,
    AnnotationMismatch,
    BreakGlass,
    BreakGlassRefused,
    /// A reason that only a newer service knows.
    Unrecognised,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// It was checked, and found wanting.
    Failure,
    /// It could not be checked, and that is an answer, as a refused credential is.
    Fault,
    /// It could not be checked because something is away. A remembered result may stand in.
    Outage,
}

/// A reason with its detail.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    pub reason: Reason,
    /// A sentence without its full stop.
    pub detail: String,
    pub tool: SigningTool,
}

/// What a policy wants images signed with. A fix is given in that tool's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SigningTool {
    Cosign,
    Notation,
    Either,
}

/// Among several reasons of one class, a policy's message has the one that comes last here.
const LEAST_TELLING_FIRST: [Reason; 26] = [
    Reason::StaticFail,
    Reason::NoSignature,
    Reason::NoAttestation,
    Reason::AttestationOnly,
    Reason::MalformedSignature,
    Reason::WrongKey,
    Reason::UntrustedCertificate,
    Reason::WrongIdentity,
    Reason::BadLogEntry,
    Reason::BadTimestamp,
    Reason::ExpiredSignature,
    Reason::RevokedCertificate,
    Reason::WrongDigest,
    Reason::IndexNotSigned,
    Reason::AttachmentTooLarge,
    Reason::RuleFailed,
    Reason::Revoked,
    Reason::InvalidReference,
    Reason::NotPinned,
    Reason::ImageNotFound,
    Reason::RegistryDenied,
    Reason::RegistryError,
    Reason::RegistryUnreachable,
    Reason::TrustUnavailable,
    Reason::RuleError,
    Reason::Timeout,
];

const SIGN: &str = "Sign it as the policy asks: cosign sign [--key KEY] IMAGE";
const STAMP: &str = "Sign it again, with the policy's timestamp authority.";

struct Words {
    code: &'static str,
    cause: &'static str,
    fix: &'static str,
}

impl Reason {
    pub fn from_code(code: &str) -> Self {
        serde_json::from_value(code.into()).unwrap_or(Self::Unrecognised)
    }

    /// The stable name used in events and JSON output.
    pub fn code(self) -> &'static str {
        self.words().code
    }

    pub fn cause(self) -> &'static str {
        self.words().cause
    }

    /// What to do about it. `IMAGE` stands for the image.
    pub(crate) fn fix(self, tool: SigningTool) -> &'static str {
        match (self.words().fix, tool) {
            (SIGN, SigningTool::Notation) => "Sign it as the policy asks: notation sign --key KEY IMAGE",
            (SIGN, SigningTool::Either) => {
                "Sign it as the policy asks, with cosign sign or notation sign: IMAGE"
            }
            (STAMP, SigningTool::Notation) => {
                "Sign it again: notation sign --key KEY --timestamp-url URL --timestamp-root-cert FILE IMAGE"
            }
            (fix, _) => fix,
        }
    }

    pub fn class(self) -> Class {
        match self {
            Self::RegistryUnreachable
            | Self::RegistryError
            | Self::TrustUnavailable
            | Self::Timeout
            | Self::ServiceUnreachable => Class::Outage,
            Self::NotPinned
            | Self::ImageNotFound
            | Self::RegistryDenied
            | Self::RuleError
            | Self::NamespaceUnknown
            | Self::LabelsUnknown
            | Self::DigestUnknown
            | Self::OverLimit
            | Self::OwnerUnknown => Class::Fault,
            Self::NoMatchingPolicy
            | Self::StaticFail
            | Self::NoSignature
            | Self::NoAttestation
            | Self::AttestationOnly
            | Self::MalformedSignature
            | Self::AttachmentTooLarge
            | Self::WrongKey
            | Self::UntrustedCertificate
            | Self::WrongIdentity
            | Self::BadLogEntry
            | Self::BadTimestamp
            | Self::ExpiredSignature
            | Self::RevokedCertificate
            | Self::WrongDigest
            | Self::IndexNotSigned
            | Self::RuleFailed
            | Self::Revoked
            | Self::InvalidReference
            | Self::ValidationFailed
            | Self::ExpressionError
            | Self::Misconfigured
            | Self::AnnotationMismatch
            | Self::BreakGlass
            | Self::BreakGlassRefused
            | Self::Unrecognised => Class::Failure,
        }
    }

    /// Whether it could not be checked, for an outage or any other fault.
    pub fn is_fault(self) -> bool {
        self.class() != Class::Failure
    }

    /// Whether the same request may well be checked in full on another try.
    pub fn is_transient(self) -> bool {
        self.class() == Class::Outage || matches!(self, Self::NotPinned | Self::OverLimit)
    }

    fn words(self) -> Words {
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
            Self::AttachmentTooLarge => {
                ("attachment-too-large", "attachment too large", "Attach a smaller one.")
            }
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
            Self::BadTimestamp => ("bad-timestamp", "no valid timestamp", STAMP),
            Self::ExpiredSignature => ("expired-signature", "expired signature", SIGN),
            Self::RevokedCertificate => ("revoked-certificate", "revoked certificate", SIGN),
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
            Self::LabelsUnknown => ("labels-unknown", "labels not reported yet", ""),
            Self::DigestUnknown => (
                "digest-unknown",
                "running digest not known",
                "Name the image by its digest, or have its Pods pull it again.",
            ),
            Self::ValidationFailed => ("validation-failed", "validation failed", ""),
            Self::ExpressionError => ("expression-error", "expression could not be evaluated", ""),
            Self::Misconfigured => ("misconfigured", "policy is misconfigured", ""),
            Self::NamespaceUnknown => ("namespace-unknown", "namespace could not be read", TELL),
            Self::ServiceUnreachable => ("service-unreachable", "Countersign unreachable", TELL),
            Self::OverLimit => ("over-limit", "over a limit", TELL),
            Self::OwnerUnknown => ("owner-unknown", "owner could not be checked", TELL),
            Self::AnnotationMismatch => (
                "annotation-mismatch",
                "results annotation is wrong",
                "Remove it from the manifest and try again.",
            ),
            Self::BreakGlass => ("break-glass", "break glass", ""),
            Self::BreakGlassRefused => ("break-glass-refused", "break glass refused", ""),
            Self::Unrecognised => ("unrecognised", "not allowed", ""),
        };
        Words { code, cause, fix }
    }
}

/// Of several reasons the greatest is reported. A fault outranks any failure, so that it is not called
/// "unsigned", and an outage any other fault, so that a remembered result can stand in.
impl Ord for Reason {
    fn cmp(&self, other: &Self) -> Ordering {
        let rank = |reason: &Self| {
            let place = LEAST_TELLING_FIRST.iter().position(|listed| listed == reason);
            (reason.class() == Class::Outage, reason.is_fault(), place, reason.code())
        };
        rank(self).cmp(&rank(other))
    }
}

impl PartialOrd for Reason {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Cause {
    pub fn new(reason: Reason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into(), tool: SigningTool::Cosign }
    }
}
