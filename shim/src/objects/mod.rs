//! ValidatingAdmissionPolicies outside admission: installing the native ones, and listing objects for scans.

mod counts;
pub mod handover;
mod installed;
pub mod native;
mod redact;
pub mod scan;

pub use redact::{redact, without_pod_spec};
