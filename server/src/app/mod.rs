//! The use cases: what the service does for a command, a shim or the web page. Each is a method of
//! [`App`], and fails with an [`Error`]. Nothing here knows how it was called.

mod admission;
pub mod adoption;
mod audit;
mod clusters;
pub mod doctor;
pub mod documents;
mod error;
pub mod events;
pub mod exceptions;
pub mod explain;
pub mod images;
mod inventory;
mod load;
mod objects;
mod passes;
mod past_jobs;
pub mod preview;
pub mod readiness;
pub mod reports;
mod rescan;
pub mod revoke;
pub mod rollouts;
pub mod tokens;

use std::sync::Arc;

use countersign_proto::v1::ServicePod;
use countersign_store::Store;
use tokio::sync::watch;

pub use error::{Error, Result};
pub use load::Load;
pub use objects::Evaluators;

use crate::engine::Engine;
use crate::expiry::Expiry;
use crate::fleet::Fleet;
use crate::metrics::Metrics;
use crate::signers::Signers;

/// The parts of the service that the use cases work with.
pub struct App {
    pub store: Store,
    pub fleet: Arc<Fleet>,
    pub engine: Arc<Engine>,
    pub metrics: Metrics,
    pub signers: Arc<Signers>,
    pub evaluators: Evaluators,
    pub load: Load,
    /// Join files tell shims to find the service at this address.
    pub address: String,
    /// Shims look for this Pod, to find out whether the service runs in their cluster.
    pub pod: Option<ServicePod>,
    /// Join files tell shims to trust this CA.
    pub ca: watch::Receiver<String>,
    pub expiries: watch::Receiver<Vec<Expiry>>,
}
