//! One entry of a policy's `authorities`.

use std::collections::BTreeSet;
use std::sync::Arc;

use countersign_workload::Repository;

use super::library::Library;
use super::rule::{Level, Rule};
use super::{notation, signer};
use crate::check::{Anchors, Criteria, Location, SignatureFormat, Signer, WantedAttestation};
use crate::fingerprint::Fingerprint;
use crate::read::{Cursor, Fields};
use crate::trust::Supply;
use countersign_decision::Mode;

/// The fields that say how signatures are found and checked.
const SIGNED_FIELDS: [&str; 5] = ["attestations", "source", "ctlog", "rfc3161timestamp", "signatureFormat"];
/// What a prefix may take of a tag's 128 characters, beside `sha256-HEX.sig`.
const MAX_TAG_PREFIX: usize = 53;

/// cosign's short names.
const PREDICATE_TYPES: [(&str, &str); 10] = [
    ("custom", "https://cosign.sigstore.dev/attestation/v1"),
    ("slsaprovenance", "https://slsa.dev/provenance/v0.2"),
    ("slsaprovenance02", "https://slsa.dev/provenance/v0.2"),
    ("slsaprovenance1", "https://slsa.dev/provenance/v1"),
    ("spdx", "https://spdx.dev/Document"),
    ("spdxjson", "https://spdx.dev/Document"),
    ("cyclonedx", "https://cyclonedx.org/bom"),
    ("link", "https://in-toto.io/Link/v1"),
    ("vuln", "https://cosign.sigstore.dev/attestation/vuln/v1"),
    ("openvex", "https://openvex.dev/ns"),
];

#[derive(Debug)]
pub(crate) struct Authority {
    pub name: String,
    pub trust: Trust,
}

#[derive(Debug)]
pub(crate) enum Trust {
    Pass,
    Fail { message: Option<String> },
    Signed(Box<Signed>),
}

#[derive(Debug)]
pub(crate) struct Signed {
    pub criteria: Arc<Criteria>,
    /// Of the criteria.
    pub fingerprint: Fingerprint,
    pub anchors: Anchors<Supply>,
    pub attestations: Vec<RequiredAttestation>,
}

#[derive(Debug)]
pub(crate) struct RequiredAttestation {
    pub name: String,
    pub written_type: String,
    pub predicate_type: String,
    pub rule: Option<Rule>,
}

impl Authority {
    pub(super) fn read(at: &Cursor<'_>, position: usize, mode: Mode, library: &Library<'_>) -> Option<Self> {
        let fields =
            at.fields(&[&["name", "key", "keyless", "notation", "static"], &SIGNED_FIELDS[..]].concat())?;
        let name = fields.get("name").and_then(|at| at.text());
        // Each is read before they are counted, so that every problem is reported.
        let key = fields.get("key").and_then(|at| signer::read_key(&at, library));
        let keyless = fields.get("keyless").and_then(|at| signer::read_keyless(&at, &fields, mode, library));
        let notation = fields.get("notation").and_then(|at| notation::read(&at, &fields, library));
        let trust = match fields.exactly_one(&["key", "keyless", "notation", "static"])? {
            ("static", at) => read_static(&at, &fields)?,
            _ => Trust::Signed(Box::new(read_signed(key.or(keyless).or(notation), &fields, library)?)),
        };
        Some(Self { name: name.map_or_else(|| format!("authority-{position}"), str::to_owned), trust })
    }
}

impl Trust {
    /// Whether it is sure to pass every image that `other` does.
    pub(super) fn includes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Pass, _) | (_, Self::Fail { .. }) => true,
            (Self::Signed(ours), Self::Signed(theirs)) => ours.includes(theirs),
            _ => false,
        }
    }
}

impl Signed {
    fn includes(&self, other: &Self) -> bool {
        let has_signers = match (&self.criteria.signer, &other.criteria.signer) {
            (Signer::Keyless { identities: ours }, Signer::Keyless { identities: theirs })
                if !theirs.is_empty() =>
            {
                let ours: Vec<_> = ours.iter().map(Fingerprint::of).collect();
                theirs.iter().all(|identity| ours.contains(&Fingerprint::of(identity)))
            }
            (ours, theirs) => Fingerprint::of(ours) == Fingerprint::of(theirs),
        };
        // An authority with no attestations wants a signature instead.
        let asks_no_more = self.attestations.is_empty() == other.attestations.is_empty()
            && self
                .attestations
                .iter()
                .all(|ours| other.attestations.iter().any(|theirs| ours.includes(theirs)));
        has_signers && asks_no_more && self.search_terms() == other.search_terms()
    }

    /// Stands for where signatures are looked for, and what they are held against.
    fn search_terms(&self) -> Fingerprint {
        let anchors = self.anchors.each().map(|supply| supply.map(Supply::fingerprint));
        Fingerprint::of(&(anchors, self.criteria.format, &self.criteria.locations))
    }
}

impl RequiredAttestation {
    fn includes(&self, other: &Self) -> bool {
        let terms = |rule: &Rule| (rule.language, rule.text.fingerprint());
        self.predicate_type == other.predicate_type
            && (self.rule.is_none() || self.rule.as_ref().map(terms) == other.rule.as_ref().map(terms))
    }
}

fn read_static(at: &Cursor<'_>, authority: &Fields<'_>) -> Option<Trust> {
    for field in SIGNED_FIELDS.iter().filter_map(|name| authority.get(name)) {
        // `kubectl get` shows the default format on every authority.
        if field.to_json() != "legacy" && field.to_json().as_array().is_none_or(|items| !items.is_empty()) {
            field.error("a static authority looks at no signature; remove this field");
        }
    }
    let fields = at.fields(&["action", "message"])?;
    let message = fields.get("message").and_then(|at| at.text()).map(str::to_owned);
    let passes = fields.require("action")?.choice(&[("pass", true), ("fail", false)])?;
    Some(if passes { Trust::Pass } else { Trust::Fail { message } })
}

fn read_signed(
    trusted: Option<signer::Trusted>,
    fields: &Fields<'_>,
    library: &Library<'_>,
) -> Option<Signed> {
    let formats = [SignatureFormat::Legacy, SignatureFormat::Bundle].map(|format| (format.as_str(), format));
    let format = fields.get("signatureFormat").and_then(|at| at.choice(&formats));
    let logs = fields.get("ctlog").and_then(|at| signer::read_log(&at, library));
    let timestamps = fields.get("rfc3161timestamp").and_then(|at| signer::read_timestamps(&at, library));
    let mut locations =
        fields.get("source").and_then(|at| at.list(|at| read_location(&at, library))).unwrap_or_default();
    if locations.is_empty() {
        locations.push(Location::default());
    }
    let mut names = BTreeSet::new();
    let attestations =
        fields.get("attestations").and_then(|at| at.list(|at| read_attestation(&at, &mut names, library)));
    let attestations = attestations.unwrap_or_default();

    let (signer, anchors) = trusted?;
    let wanted = attestations.iter().map(|required| WantedAttestation {
        predicate_type: required.predicate_type.clone(),
        keep_statement: required.rule.is_some(),
    });
    let format = if matches!(signer, Signer::Notation(_)) { Some(SignatureFormat::Notation) } else { format };
    let criteria = Criteria { signer, format, locations, attestations: wanted.collect() };
    let anchors = Anchors { logs: logs.or(anchors.logs), timestamp_authorities: timestamps, ..anchors };
    Some(Signed {
        fingerprint: Fingerprint::of(&criteria),
        criteria: Arc::new(criteria),
        anchors,
        attestations,
    })
}

fn read_location(at: &Cursor<'_>, library: &Library<'_>) -> Option<Location> {
    let fields = at.fields(&["oci", "tagPrefix", "signaturePullSecrets"])?;
    let check_prefix = |prefix: &str| {
        let valid = prefix.len() <= MAX_TAG_PREFIX
            && !prefix.starts_with(['.', '-'])
            && prefix.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
        if valid { Ok(()) } else { Err("a prefix is up to 53 letters, digits, '_', '.' or '-'") }
    };
    let read_logins = |at: Cursor<'_>| {
        let reference = at.fields(&["name"])?;
        let logins = Arc::new(library.logins(&reference)?);
        Some((reference.get("name")?.text()?.to_owned(), logins))
    };
    let secrets = fields.get("signaturePullSecrets").and_then(|at| at.list(read_logins)).unwrap_or_default();
    let (secret_names, logins) = secrets.into_iter().unzip();
    Some(Location {
        repository: fields.get("oci").and_then(|at| at.parse::<Repository>()),
        tag_prefix: fields
            .get("tagPrefix")
            .and_then(|at| at.checked(check_prefix))
            .unwrap_or_default()
            .to_owned(),
        secret_names,
        logins,
    })
}

fn read_attestation(
    at: &Cursor<'_>,
    names: &mut BTreeSet<String>,
    library: &Library<'_>,
) -> Option<RequiredAttestation> {
    let fields = at.fields(&["name", "predicateType", "policy"])?;
    let name = fields.require("name").and_then(|at| match at.text()? {
        name if names.insert(name.to_owned()) => Some(name.to_owned()),
        name => at.refuse(format!("another attestation is also named {name:?}; rename one")),
    });
    let rule = fields.get("policy").and_then(|at| Rule::read(&at, Level::Attestation, library));
    let at = fields.require("predicateType")?;
    let written = at.text()?;
    let predicate_type = if written.contains([':', '/']) { written } else { at.choice(&PREDICATE_TYPES)? };
    Some(RequiredAttestation {
        name: name?,
        written_type: written.to_owned(),
        predicate_type: predicate_type.to_owned(),
        rule,
    })
}
