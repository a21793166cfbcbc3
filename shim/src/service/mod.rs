//! Speaks to the Countersign service: the connection, what it says of this cluster, and what may go to it.

pub mod answers;
mod enforcement;
pub mod follower;
pub mod link;
pub mod redact;
mod service_pod;
pub mod state;
