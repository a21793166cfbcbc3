//! `countersign-shim`: forwards one cluster's admission requests to the central service.

mod args;
mod cluster;
mod metrics;
mod probes;
mod replica;
mod reporting;
mod run;
mod service;
mod webhook;

use std::process::ExitCode;

use clap::Parser as _;
use countersign_support::process;

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let args = args::Args::parse();
    let telemetry = args.telemetry;
    process::init_tls();
    match run::run(args).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            telemetry.report_fatal(&error);
            ExitCode::from(2)
        }
    }
}
