//! Finds an image's signatures and checks them. [`fetch`] does the I/O and trusts nothing;
//! [`check`] does no I/O and turns what was fetched into evidence.

mod check;
mod fetch;
pub mod limits;
mod registry;

pub use check::check;
pub use fetch::{Attached, fetch};
pub use registry::{Client, ClientError, DockerConfig};
