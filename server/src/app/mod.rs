//! The use cases: what the service does for a command, a shim or the web page. Those that read are
//! methods of [`View`], and the others of [`App`]. Each fails with an [`Error`], and none knows how it was called.

pub mod access;
mod admission;
pub mod adoption;
mod audit;
pub mod browse;
pub mod check;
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
mod namespaces;
mod notices;
mod objects;
pub mod overview;
mod pass_versions;
mod passes;
mod past_jobs;
pub mod preview;
pub mod readiness;
pub mod reports;
mod rescan;
pub mod revoke;
pub mod rollouts;
pub mod tokens;
mod view;

use std::sync::Arc;
use std::time::Duration;

use countersign_proto::v1::ServicePod;
use countersign_store::Store;
use tokio::sync::watch;

pub use error::{Error, ErrorKind, Result};
pub use load::Load;
pub use objects::Evaluators;
pub use pass_versions::PassVersions;
pub use rescan::Rechecks;
pub use view::View;

use crate::engine::Engine;
use crate::expiry::Expiry;
use crate::fleet::Fleet;
use crate::issuers::Issuers;
use crate::metrics::Metrics;
use crate::signers::Signers;

/// The parts of the service that the use cases work with.
pub struct App {
    pub store: Store,
    pub fleet: Arc<Fleet>,
    pub engine: Arc<Engine>,
    pub metrics: Metrics,
    pub signers: Arc<Signers>,
    pub issuers: Issuers,
    pub evaluators: Evaluators,
    pub load: Load,
    pub rechecks: Rechecks,
    pub pass_versions: PassVersions,
    /// A session of the web page lasts this long at most.
    pub session_lifetime: Duration,
    /// Join files tell shims to find the service at this address.
    pub address: String,
    /// Shims look for this Pod, to find out whether the service runs in their cluster.
    pub pod: Option<ServicePod>,
    /// Join files tell shims to trust this CA.
    pub ca: watch::Receiver<String>,
    pub expiries: watch::Receiver<Vec<Expiry>>,
}
