//! `countersign`: the central service and its command line.

mod app;
mod check;
mod cli;
mod counts;
mod engine;
mod expiry;
mod fleet;
mod grpc;
mod issuers;
mod metrics;
mod notify;
mod record;
mod scan;
mod serve;
mod signers;
mod sources;
mod spreadsheet;
mod token;
mod web;
mod wire;
mod workload;

use std::process::ExitCode;

/// Each revision rebuilds the policies on another thread, and glibc and mimalloc keep what that frees.
#[cfg(feature = "jemalloc")]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

#[tokio::main]
async fn main() -> ExitCode {
    countersign_support::process::init_tls();
    cli::Cli::from_arguments().run().await
}
