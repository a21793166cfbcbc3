//! `countersign`: the central service and its command line.

mod cli;
mod engine;
mod fleet;
mod grpc;
mod metrics;
mod scan;
mod serve;
mod token;
mod web;

use std::process::ExitCode;

#[tokio::main]
async fn main() -> ExitCode {
    countersign_support::process::init_tls();
    cli::Cli::from_arguments().run().await
}
