//! Speaks to the Countersign service: the connection, what it says of this cluster, and what may go to it.

mod enforcement;
pub mod link;
pub mod redact;
mod service_pod;
pub mod state;
