//! How a client reaches the service: config and join files, the connection that fails over between
//! replicas, and the conversions between protobuf and our own types.

mod access;
mod connection;
mod inventory;
pub mod pace;
mod retry;
mod scope;

pub use access::{Access, AccessError, ClientCertificate};
pub use connection::{CLUSTER_UID_HEADER, Connection};
pub use inventory::keep_only_what_is_read;
pub use retry::{NoAnswer, call_by, describe};
pub use scope::{
    from_reads, from_requirements, from_resource_match, from_stage, to_reads, to_requirements,
    to_resource_match, to_stage,
};
