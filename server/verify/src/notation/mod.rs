//! Notary Project signatures, by the specification's strict level. `fetch` does the registry's I/O and trusts
//! nothing; `check` does no I/O; `revocation` asks about a chain once that is trusted.

mod certificate;
mod chain;
mod check;
mod envelope;
mod fetch;
mod identity;
mod revocation;
mod search;
mod time;

use countersign_workload::Digest;

pub use check::{Checked, Verifier};
pub use envelope::EnvelopeType;
pub(crate) use fetch::Envelopes;
pub(crate) use revocation::Revocations;

/// The manifest that a signature must name.
#[derive(Clone)]
pub struct Target {
    pub digest: Digest,
    pub media_type: String,
    pub size: usize,
}
