//! How a client reaches the service: config and join files, the connection that fails over between
//! replicas, and the conversions between protobuf and our own types.

mod access;
mod connection;
pub mod difference;
mod inventory;
pub mod pace;
mod pass_schedule;
mod policies;
mod remembered;
mod retry;
mod scope;
mod verdict;

pub use access::{Access, AccessError, ClientCertificate};
pub use connection::{CLUSTER_UID_HEADER, Connection};
pub use inventory::keep_only_what_is_read;
pub use pass_schedule::PassSchedule;
pub use policies::{put_cluster_policies, take_cluster_policies, to_exception};
pub use remembered::{from_remembered, to_remembered};
pub use retry::{NoAnswer, call_by, describe};
pub use scope::{from_requirements, to_requirements};
pub use verdict::{from_finding, from_outcome, from_verdict, to_finding, to_outcome, to_verdict};
