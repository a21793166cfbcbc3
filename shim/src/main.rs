//! `countersign-shim`: forwards one cluster's admission requests to the central service.

mod admission;
mod args;
mod certificate;
mod cluster_state;
mod directory;
mod enforcement;
mod events;
mod home;
mod inventory;
mod kubernetes;
mod link;
mod metrics;
mod objects;
mod owner;
mod passes;
mod probes;
mod registration;
mod run;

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
