//! Finds an image's signatures in its registry, and checks them. Each kind of signature has a folder.

mod budget;
mod config;
mod cosign;
mod found;
mod index;
pub mod limits;
mod listing;
pub mod notation;
mod registry;
mod search;
mod timestamp;
mod x509;

pub use budget::{Budget, Share};
pub use config::config_files;
pub use cosign::{Artifact, SigstoreTrust, check_root, verify_bundle};
pub use index::{config_digests, index_members};
pub use registry::{Boundary, Client, ClientError, DockerConfig, Reach, registry_at};
pub use search::{Search, Trusted};
