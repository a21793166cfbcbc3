//! Finds an image's signatures and checks them. `fetch` does the I/O and trusts nothing; `check`
//! does no I/O and turns what was fetched into evidence; `search` says where to look next.

mod check;
mod config;
mod fetch;
mod index;
pub mod limits;
mod registry;
mod search;

pub use check::{Artifact, Trusted, check_root, verify_bundle};
pub use config::config_files;
pub use index::index_members;
pub use registry::{Boundary, Client, ClientError, DockerConfig, Reach};
pub use search::Search;
