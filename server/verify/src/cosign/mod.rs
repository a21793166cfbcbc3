//! cosign's signatures and attestations. `fetch` does the I/O and trusts nothing; `check` does no I/O and
//! turns what was fetched into evidence; `search` joins the two.

mod check;
mod fetch;
mod rekor;
mod search;

pub use check::{Artifact, SigstoreTrust, check_root, verify_bundle};
pub(crate) use fetch::Place;
pub(crate) use rekor::Rekor;
