//! Starts the real parts that Countersign works with, on loopback: etcd, kube-apiserver, the
//! controller manager, a registry and Postgres, with cosign to sign, and a node where one matters.
//! Each part stops when dropped.

mod browser;
pub mod chart;
mod cluster;
mod cosign;
mod forward;
pub mod grafana;
pub mod http;
pub mod node;
mod pgbouncer;
mod postgres;
mod process;
mod provider;
mod proxy;
mod reaper;
mod registry;
mod service;
mod shim;
pub mod tools;

pub use browser::browse;
pub use cluster::{Cluster, Controllers};
pub use cosign::{Format, Signer};
pub use forward::Forward;
pub use pgbouncer::PgBouncer;
pub use postgres::Postgres;
pub use process::{Output, Process, free_address, run, wait_for};
pub use provider::Provider;
pub use proxy::{Behaviour, Proxy, Seen};
pub use reaper::scratch_dir;
pub use registry::{Image, Registry};
pub use service::{Service, countersign};
pub use shim::{SHIM_USER, Shim};
