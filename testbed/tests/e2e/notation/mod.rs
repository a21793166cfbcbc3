//! Notary Project signatures.

mod admission;
mod aws;
mod import;
mod pki;
mod revocation;
mod signer;
mod spoiled;
mod vectors;

use countersign_policy::{NotationStores, NotationTerms};
use countersign_verify::notation::EnvelopeType::{self, Cose, Jws};
use countersign_verify::notation::{Target, Verifier};
use jiff::{SignedDuration, Timestamp};

use crate::support::*;
use pki::*;
use signer::*;

const ACME: &str = "x509.subject: C=US, ST=WA, O=Acme";

fn in_hours(hours: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_hours(hours)
}

fn trusting(root: &Cert) -> Value {
    json!({"notation": {"trustStore": {"data": root.pem()}, "identities": [ACME]}})
}

fn notation_policy(authority: Value) -> Value {
    policy("signed", "enforce", "127.0.0.1:*/**", authority)
}

/// An authority, for the steps that need no network.
#[derive(Clone)]
struct Trust {
    stores: NotationStores,
    terms: NotationTerms,
    now: Timestamp,
}

impl Trust {
    fn new(stores: NotationStores, identity: &str) -> Self {
        let terms = NotationTerms {
            identities: vec![identity.parse().unwrap()],
            always_needs_timestamp: true,
            checks_revocation: true,
        };
        Self { stores, terms, now: Timestamp::now() }
    }

    /// Gives "pass", or the reason and the detail.
    fn verdict(&self, target: &Target, kind: EnvelopeType, envelope: &[u8]) -> String {
        let verifier = Verifier { terms: &self.terms, stores: &self.stores, target, now: self.now };
        verifier
            .check("id", kind, envelope)
            .map_or_else(|why| format!("{}: {}", why.reason.code(), why.detail), |_| "pass".to_owned())
    }
}

#[track_caller]
fn assert_verdict(row: &str, verdict: &str, reason: &str, detail: &str) {
    assert!(
        verdict.starts_with(reason) && verdict.contains(detail),
        "{row}: expected {reason} with {detail:?}, and got {verdict}"
    );
}
