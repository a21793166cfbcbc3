//! An authority's `notation`.

use super::Kind;
use super::library::Library;
use super::signer::Trusted;
use crate::check::{Anchors, Signer};
use crate::read::{Cursor, Fields};
use crate::trust::{Certificates, NotationIdentity, NotationStores, NotationTerms, Supply};

const STORES: [&str; 3] = ["trustStore", "signingAuthorityStore", "timestampStore"];
const COSIGN_FIELDS: [&str; 4] = ["attestations", "ctlog", "rfc3161timestamp", "signatureFormat"];

pub(super) fn read(at: &Cursor<'_>, authority: &Fields<'_>, library: &Library<'_>) -> Option<Trusted> {
    refuse_cosign_fields(authority);
    let fields = at.fields(&[&STORES[..], &["identities", "verifyTimestamp", "revocation"]].concat())?;
    let [certificate_authorities, signing_authorities, timestamp_authorities] =
        STORES.map(|name| fields.get(name).and_then(|at| read_store(&at, library)).unwrap_or_default());
    let stores = NotationStores { certificate_authorities, signing_authorities, timestamp_authorities };
    let choice = |name, choices| fields.get(name).and_then(|at| at.choice(choices));
    let always_needs_timestamp =
        choice("verifyTimestamp", &[("always", true), ("afterCertExpiry", false)]).unwrap_or(true);
    let checks_revocation = choice("revocation", &[("enforce", true), ("skip", false)]).unwrap_or(true);
    let identities = read_identities(&fields.require("identities")?)?;
    check_stores(&fields, &identities);

    let terms = NotationTerms { identities, always_needs_timestamp, checks_revocation };
    let stores = Supply::given(serde_json::json!(stores).to_string());
    Some((Signer::Notation(terms), Anchors { certificate_authorities: Some(stores), ..Anchors::NONE }))
}

fn refuse_cosign_fields(authority: &Fields<'_>) {
    for at in COSIGN_FIELDS.into_iter().filter_map(|name| authority.get(name)) {
        at.error("this is for cosign's signatures, and does not go with notation; remove it");
    }
    let prefix_of = |source: Cursor<'_>| {
        source
            .to_json()
            .get("tagPrefix")
            .map(|_| source.error("a Notation signature has no tag; remove tagPrefix"))
    };
    if let Some(sources) = authority.get("source").filter(|at| at.to_json().is_array()) {
        sources.list(prefix_of);
    }
}

fn read_store(at: &Cursor<'_>, library: &Library<'_>) -> Option<Vec<Vec<u8>>> {
    match at.fields(&["data", "secretRef"])?.exactly_one(&["data", "secretRef"])? {
        ("data", at) => at.accept(trust_anchors(at.text()?)),
        (_, at) => library.data(Kind::Secret, &at.fields(&["name", "namespace"])?, |data| {
            Ok(trust_anchors(data.sole_text("ca.crt")?)?)
        }),
    }
}

fn trust_anchors(pem: &str) -> Result<Vec<Vec<u8>>, &'static str> {
    let mut certificates = Certificates::from_pem(pem)?.der().to_vec();
    let can_anchor = |der: &Vec<u8>| {
        x509_parser::parse_x509_certificate(der)
            .is_ok_and(|(_, read)| read.is_ca() || read.subject() == read.issuer())
    };
    if !certificates.iter().all(can_anchor) {
        return Err(
            "a store holds CAs and self-signed certificates; give this certificate's root, and its subject in identities",
        );
    }
    // In one order, so that sorting them verifies nothing again.
    certificates.sort();
    certificates.dedup();
    Ok(certificates)
}

fn read_identities(at: &Cursor<'_>) -> Option<Vec<NotationIdentity>> {
    let mut earlier: Vec<NotationIdentity> = Vec::new();
    at.non_empty_list(|at| {
        let identity: NotationIdentity = at.parse()?;
        if let Some(other) =
            earlier.iter().find(|other| other.includes(&identity) || identity.includes(other))
        {
            return at.refuse(format!("this overlaps with \"{other}\"; keep one of them"));
        }
        earlier.push(identity.clone());
        Some(identity)
    })
}

fn check_stores(fields: &Fields<'_>, identities: &[NotationIdentity]) {
    let has = |name| fields.get(name).is_some();
    let names_aws = identities.iter().any(|identity| matches!(identity, NotationIdentity::AwsProfile(_)));
    if names_aws && !has("signingAuthorityStore") {
        fields
            .absent("signingAuthorityStore")
            .error("AWS Signer is a signing authority; give its root certificate here");
    } else if !has("trustStore") && !has("signingAuthorityStore") {
        fields.absent("trustStore").error("give the certificates to trust, here or in signingAuthorityStore");
    }
    if let Some(at) = fields.get("verifyTimestamp").filter(|_| !has("timestampStore")) {
        at.error("this needs a timestampStore; add one, or remove this");
    }
}
