//! What both programs need around their real work: private files, certificates, logs, traces and metrics.

pub mod files;
pub mod metrics;
pub mod pki;
pub mod process;
pub mod telemetry;
