//! Reads, for `suggest`, which signers a policy could trust for each image of the inventory.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use countersign_policy::{Discovery, KnownAnchor, NotationIdentity, PolicySet, Signature};
use countersign_store::{SignerKind, SurveyedImage, SurveyedSet, VerifiedSignature};
use jiff::Timestamp;
use serde_json::{Value, json};

/// A release workflow's identity ends in its tag, so the next release would have another.
const TAG_REF: &str = "@refs/tags/";

/// The workloads that have the same images.
pub(super) struct ImageSet<'a> {
    pub workloads: i64,
    pub images: Vec<Image<'a>>,
}

pub(super) struct Image<'a> {
    pub repository: &'a str,
    pub is_covered: bool,
    pub signers: BTreeSet<Candidate>,
    /// This says why it has no other signer.
    pub reason: LeftoverReason,
}

/// A signer that a policy could trust.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Candidate {
    /// This is the place of its key or trust root among the known ones.
    pub anchor: usize,
    /// None for a key.
    identity: Option<Identity>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Identity {
    /// None for Notation, whose identities are subjects alone.
    issuer: Option<String>,
    subject: String,
    /// The subject is the part before any tag.
    is_for_any_tag: bool,
    /// This is the repository that was built, where the workflow that signed is another's.
    source: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum LeftoverReason {
    Unsigned,
    UnknownKey,
    UnknownCertificate,
    Revoked,
    NotLookedUp,
}

struct Survey<'a> {
    /// By its terms, the first anchor that has them, with its place.
    anchors: HashMap<String, (usize, &'a KnownAnchor)>,
    applied: &'a PolicySet,
    now: Timestamp,
}

pub(super) fn read_sets<'a>(
    sets: &'a [SurveyedSet],
    discovery: &Discovery,
    applied: &PolicySet,
) -> Vec<ImageSet<'a>> {
    let anchors =
        discovery.anchors.iter().enumerate().rev().map(|(place, anchor)| (anchor.terms(), (place, anchor)));
    let survey = Survey { anchors: anchors.collect(), applied, now: Timestamp::now() };
    let read = |set: &'a SurveyedSet| ImageSet {
        workloads: set.workloads,
        images: set.images.iter().map(|image| survey.read_image(image)).collect(),
    };
    sets.iter().map(read).collect()
}

impl Survey<'_> {
    fn read_image<'a>(&self, image: &'a SurveyedImage) -> Image<'a> {
        let mut signers = BTreeSet::new();
        let mut reason =
            if image.is_looked_up { LeftoverReason::Unsigned } else { LeftoverReason::NotLookedUp };
        for signature in &image.signatures {
            let verified = signature
                .verified
                .as_ref()
                .filter(|verified| verified.expires.is_none_or(|end| self.now < end));
            if verified.is_some_and(|verified| self.applied.is_revoked(&as_revocations_see_it(verified))) {
                reason = reason.max(LeftoverReason::Revoked);
                continue;
            }
            if let Some(verified) = verified {
                signers.extend(signature.terms.iter().filter_map(|terms| self.candidate(terms, verified)));
            }
            reason = reason.max(match signature.kind {
                SignerKind::Key => LeftoverReason::UnknownKey,
                SignerKind::Keyless | SignerKind::Notation => LeftoverReason::UnknownCertificate,
            });
        }
        Image { repository: &image.repository, is_covered: image.is_covered, signers, reason }
    }

    fn candidate(&self, terms: &str, verified: &VerifiedSignature) -> Option<Candidate> {
        let (place, anchor) = *self.anchors.get(terms)?;
        if anchor.is_key() {
            return Some(Candidate { anchor: place, identity: None });
        }
        let (subject, issuer) = (verified.subject.as_ref()?, verified.issuer.clone()?);
        if anchor.is_notation() {
            subject.parse::<NotationIdentity>().ok()?;
            let identity =
                Identity { issuer: None, subject: subject.clone(), is_for_any_tag: false, source: None };
            return Some(Candidate { anchor: place, identity: Some(identity) });
        }
        let workflow = subject.split_once(TAG_REF).map(|(workflow, _)| workflow);
        let source = verified
            .claims
            .get("sourceRepositoryURI")
            .filter(|source| !subject.starts_with(&format!("{source}/")));
        let identity = Identity {
            issuer: Some(issuer),
            subject: workflow.unwrap_or(subject).to_owned(),
            is_for_any_tag: workflow.is_some(),
            source: source.cloned(),
        };
        Some(Candidate { anchor: place, identity: Some(identity) })
    }
}

fn as_revocations_see_it(verified: &VerifiedSignature) -> Signature {
    let name = |subject: &String| {
        subject
            .parse()
            .map_or_else(|_| format!("identity:{subject}"), |named: NotationIdentity| named.signer_name())
    };
    let identity = verified.subject.iter().map(name);
    Signature {
        signers: identity.chain([format!("key:{}", verified.key_id)]).collect(),
        claims: BTreeMap::from_iter(verified.issuer.clone().map(|issuer| ("issuer".to_owned(), issuer))),
        signed_at: verified.signed_at,
        ..Signature::default()
    }
}

impl Candidate {
    /// For a workflow that others may call too, returns the start of its subject and the repository that has called it.
    pub fn shared_workflow(&self) -> Option<(&str, &str)> {
        let identity = self.identity.as_ref()?;
        Some((&identity.subject, identity.source.as_deref()?))
    }

    /// Returns its entry in an authority's `identities`, which matches the whole of a subject.
    pub fn identity(&self) -> Option<Value> {
        let Identity { issuer, subject, is_for_any_tag, .. } = self.identity.as_ref()?;
        let Some(issuer) = issuer else { return Some(json!(subject)) };
        if !is_for_any_tag {
            return Some(json!({"issuer": issuer, "subject": subject}));
        }
        Some(json!({"issuer": issuer, "subjectRegExp": format!("^{}{TAG_REF}.+$", escaped(subject))}))
    }
}

/// Go's patterns and ours both read any punctuation after a backslash as itself.
fn escaped(text: &str) -> String {
    let escape = |c: char| if r"\.+*?()|[]{}^$".contains(c) { format!("\\{c}") } else { c.to_string() };
    text.chars().map(escape).collect()
}

impl LeftoverReason {
    pub fn word(self) -> &'static str {
        match self {
            Self::Unsigned => "unsigned",
            Self::UnknownKey => "unknown-key",
            Self::UnknownCertificate => "unknown-certificate",
            Self::Revoked => "revoked",
            Self::NotLookedUp => "not-looked-up",
        }
    }
}
