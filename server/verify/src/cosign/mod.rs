//! cosign's signatures and attestations. `fetch` does the I/O and trusts nothing; `check` does no I/O and
//! turns what was fetched into evidence; `search` says where to look next.

mod check;
mod fetch;
mod found;
mod rekor;
mod search;

pub use check::{Artifact, Trusted, check_root, verify_bundle};
pub(crate) use rekor::Rekor;
pub use search::Search;
