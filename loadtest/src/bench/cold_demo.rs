//! The processor time of `cargo xtask demo` in a fresh clone of the last commit, beside that of the last release.

use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::ensure;
use countersign_testbed::{scratch_dir, tools};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike as _;

use crate::report::{Row, Target, progress};

const LAST_RELEASE: &str = "20ee899";

pub fn run() -> anyhow::Result<Row> {
    let ours = demo_at("HEAD")?;
    let released = demo_at(LAST_RELEASE)?;
    let work = "Processor time of a cold `cargo xtask demo`";
    Ok(Row::new("cold-demo", work, ours, Target::AtMost(0.7)).against("version 0.1", released))
}

fn demo_at(commit: &str) -> anyhow::Result<Duration> {
    progress(format!("  building {commit}"));
    let clone = scratch_dir("cold-demo")?;
    let run = |command: &mut Command| {
        let output = command.current_dir(clone.path()).stdout(Stdio::null()).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    };
    run(Command::new("git").args(["clone", "--quiet"]).arg(tools::repository_root()).arg("."))?;
    run(Command::new("git").args(["checkout", "--quiet", commit]))?;
    let before = time_of_children()?;
    run(Command::new("cargo")
        .args(["xtask", "demo"])
        .env_remove("CARGO_TARGET_DIR")
        .env_remove("CARGO_INCREMENTAL"))?;
    Ok(time_of_children()? - before)
}

/// Counts the child processes that have ended.
fn time_of_children() -> anyhow::Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok(Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds().try_into()?))
}
