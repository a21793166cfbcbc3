//! `countersign-loadtest`: benchmarks, a soak, a simulated rollout, and a simulated fleet for sizing a service.

mod bench;
mod lab;
mod load;
mod report;
mod simulated;
mod soak;
mod staging;
mod waves;

use std::process::ExitCode;

use clap::Parser as _;
use countersign_support::process::{causes, init_tls};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Measure Countersign
#[derive(clap::Parser)]
#[command(name = "countersign-loadtest", version)]
enum Command {
    /// Run the benchmarks on loopback, each beside its baseline
    Bench(bench::Args),
    /// Keep a fleet busy on loopback, and see that memory, descriptors and connections stay flat
    Soak(soak::Args),
    /// Take a simulated fleet through waves amid faults, and see that no restart is denied
    Waves(waves::Args),
    /// Aim simulated shims at your own staging service
    Fleet(staging::Args),
}

fn main() -> ExitCode {
    let command = Command::parse();
    init_tls();
    // A thousand shims need more than the usual 1,024 descriptors, here and in the service.
    getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most))
        .ok();
    let result = match command {
        Command::Bench(args) => bench::run(&args),
        Command::Soak(args) => soak::run(&args),
        Command::Waves(args) => waves::run(&args),
        Command::Fleet(args) => staging::run(&args),
    };
    match result {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(error) => {
            report::progress(format!("error: {}", causes(error.as_ref())));
            ExitCode::from(2)
        }
    }
}
