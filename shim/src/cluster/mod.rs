//! What the shim installs in its cluster, and what it looks up there.

pub mod call_check;
pub mod certificate;
pub mod custom_owners;
pub mod directory;
pub mod kubernetes;
pub mod native;
pub mod owner;
pub mod pull_secrets;
pub mod registration;
