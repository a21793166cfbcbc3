//! What an authority asks of an image's signatures.

use std::fmt;
use std::sync::Arc;

use countersign_workload::{Logins, Repository};
use regex::Regex;
use serde::{Deserialize, Serialize, Serializer};

use crate::documents::{Registries, Revocation};
use crate::evidence::{Evidence, Signature};
use crate::fingerprint::Fingerprint;
use crate::trust::{HashAlgorithm, Material, NotationTerms};
use countersign_decision::Revoked;

/// An authority with its trust material at hand.
#[derive(Clone, Debug)]
pub struct Check {
    pub criteria: Arc<Criteria>,
    pub anchors: Anchors<Arc<Material>>,
    /// A signature that one of these covers does not end the search. Only [`Check::past_revoked`] sets them.
    revocations: Vec<Revocation>,
    fingerprint: Fingerprint,
}

#[derive(Debug, Serialize)]
pub struct Criteria {
    pub signer: Signer,
    /// Where not given, both of cosign's formats are accepted.
    pub format: Option<SignatureFormat>,
    /// Where to look. There is at least one.
    pub locations: Vec<Location>,
    /// If there are any, these are looked for in place of a signature.
    pub attestations: Vec<WantedAttestation>,
}

/// What is trusted. All but `keys` are Sigstore trusted roots, of which one part each is used.
#[derive(Clone, Debug, Default)]
pub struct Anchors<T> {
    /// PEM public keys.
    pub keys: Option<T>,
    /// For Notation, this has [`NotationStores`](crate::NotationStores) as JSON, and the rest are unset.
    pub certificate_authorities: Option<T>,
    pub certificate_logs: Option<T>,
    /// If set, a signature must be in one of these logs.
    pub logs: Option<T>,
    /// If set, a signature must have a timestamp from one of these.
    pub timestamp_authorities: Option<T>,
}

#[derive(Debug, Serialize)]
pub enum Signer {
    /// With no `hash`, SHA-256 and the hash that goes with the key's curve are both accepted.
    Key {
        hash: Option<HashAlgorithm>,
    },
    /// With no `identities`, anyone is accepted.
    Keyless {
        identities: Vec<Identity>,
    },
    Notation(NotationTerms),
}

#[derive(Debug, Serialize)]
pub struct Identity {
    pub subject: Matcher,
    pub issuer: Matcher,
}

#[derive(Debug, Serialize)]
pub enum Matcher {
    Exact(String),
    /// Matches anywhere in the text unless it is anchored, as in policy-controller.
    Pattern(Pattern),
}

#[derive(Debug, Serialize)]
#[serde(transparent)]
pub struct Pattern {
    /// In Go's syntax.
    pub(crate) written: String,
    #[serde(skip)]
    pub(crate) regex: Regex,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SignatureFormat {
    /// Layers of the manifests tagged `sha256-HEX.sig` and `.att`.
    Legacy,
    /// Sigstore bundles attached as referrers.
    Bundle,
    /// Notary Project envelopes attached as referrers.
    Notation,
}

#[derive(Debug, Default, Serialize)]
pub struct Location {
    /// None for the image's own.
    #[serde(serialize_with = "as_optional_text")]
    pub repository: Option<Repository>,
    pub tag_prefix: String,
    /// So that an authority with no login, or the wrong one, does not fetch for one that has the right one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secret_names: Vec<String>,
    /// A new password has no bearing on whether a signature is valid.
    #[serde(skip)]
    pub logins: Vec<Arc<Logins>>,
}

#[derive(Debug, Serialize)]
pub struct WantedAttestation {
    /// The URI, not a short name.
    pub predicate_type: String,
    /// Whether a rule will read the statement.
    pub keep_statement: bool,
}

impl Check {
    pub fn new(criteria: Criteria, anchors: Anchors<Arc<Material>>) -> Self {
        Self::with_fingerprint(Fingerprint::of(&criteria), Arc::new(criteria), anchors)
    }

    /// For the path that every admission takes, where the criteria's fingerprint is known.
    pub(crate) fn with_fingerprint(
        known: Fingerprint,
        criteria: Arc<Criteria>,
        anchors: Anchors<Arc<Material>>,
    ) -> Self {
        let fingerprint = Fingerprint::join([known, anchors.fingerprint()]);
        Self { criteria, anchors, revocations: Vec::new(), fingerprint }
    }

    /// Stands for the criteria and the trust material, and not for the policy's name or mode.
    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    /// A rule may refuse what has been found, so then nothing that could be there may be missed.
    pub fn needs_all(&self) -> bool {
        self.criteria.attestations.iter().any(|wanted| wanted.keep_statement)
    }

    /// Whether the evidence has all that this check asks for, so that the search can end.
    pub fn is_met_by(&self, evidence: &Evidence) -> bool {
        self.criteria.is_met_by(evidence, |signature| {
            !self.revocations.iter().any(|revocation| revocation.covers(signature))
        })
    }

    /// The check that searches on, if this one's search ended at a signer who is revoked. Its evidence
    /// is cached under a key of its own, so a revocation costs other images nothing.
    pub(crate) fn past_revoked(&self, found: &Evidence, revocations: &[&Revocation]) -> Option<Self> {
        let stands =
            |signature: &Signature| !revocations.iter().any(|revocation| revocation.covers(signature));
        if !found.is_complete || self.criteria.is_met_by(found, stands) {
            return None;
        }
        let revocations: Vec<Revocation> = revocations
            .iter()
            .filter(|revocation| matches!(revocation.revoked, Revoked::Signer(_)))
            .map(|&revocation| revocation.clone())
            .collect();
        let revoked = Fingerprint::join(revocations.iter().map(|revocation| revocation.fingerprint));
        Some(Self {
            revocations,
            fingerprint: Fingerprint::join([self.fingerprint, revoked]),
            ..self.clone()
        })
    }
}

impl Criteria {
    /// Whether there is more than one place to look for an image's signatures: several sources, or a mirror.
    pub(crate) fn has_several_places(&self, image: &Repository, registries: &Registries) -> bool {
        let [only] = self.locations.as_slice() else { return true };
        let repository = only.repository.as_ref().unwrap_or(image);
        registries.get(repository.registry()).is_some_and(|settings| !settings.mirrors.is_empty())
    }

    /// Whether all that is asked for is among the signatures and attestations that `counts` accepts.
    fn is_met_by(&self, evidence: &Evidence, counts: impl Fn(&Signature) -> bool) -> bool {
        if self.attestations.is_empty() {
            return evidence.signatures.iter().any(counts);
        }
        self.attestations.iter().all(|wanted| {
            let mut found = evidence.attestations.iter();
            found.any(|found| found.predicate_type == wanted.predicate_type && counts(&found.signature))
        })
    }
}

impl<T> Anchors<T> {
    pub const NONE: Self = Self {
        keys: None,
        certificate_authorities: None,
        certificate_logs: None,
        logs: None,
        timestamp_authorities: None,
    };

    pub(crate) fn each(&self) -> [Option<&T>; 5] {
        let Self { keys, certificate_authorities, certificate_logs, logs, timestamp_authorities } = self;
        [keys, certificate_authorities, certificate_logs, logs, timestamp_authorities].map(Option::as_ref)
    }

    /// Converts every part, even after one has failed.
    pub(crate) fn try_map<U, E>(&self, mut convert: impl FnMut(&T) -> Result<U, E>) -> Result<Anchors<U>, E> {
        let [keys, authorities, certificate_logs, logs, timestamps] =
            self.each().map(|part| part.map(&mut convert).transpose());
        Ok(Anchors {
            keys: keys?,
            certificate_authorities: authorities?,
            certificate_logs: certificate_logs?,
            logs: logs?,
            timestamp_authorities: timestamps?,
        })
    }
}

impl Anchors<Arc<Material>> {
    pub fn text_bytes(&self) -> usize {
        self.each().into_iter().flatten().map(|material| material.text().len()).sum()
    }

    /// The id by which a certificate that has verified under these anchors refers to them.
    pub fn root_id(&self) -> String {
        format!("root:{}", self.fingerprint())
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::join(
            self.each().map(|part| part.map(|material| material.fingerprint()).unwrap_or_default()),
        )
    }
}

impl Matcher {
    pub fn matches(&self, text: &str) -> bool {
        match self {
            Self::Exact(wanted) => wanted == text,
            Self::Pattern(pattern) => pattern.regex.is_match(text),
        }
    }
}

impl fmt::Display for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(wanted) => f.write_str(wanted),
            Self::Pattern(pattern) => write!(f, "/{}/", pattern.written),
        }
    }
}

impl SignatureFormat {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Legacy => "legacy",
            Self::Bundle => "bundle",
            Self::Notation => "notation",
        }
    }
}

fn as_optional_text<S: Serializer>(value: &Option<Repository>, serializer: S) -> Result<S::Ok, S::Error> {
    value.as_ref().map(ToString::to_string).serialize(serializer)
}
