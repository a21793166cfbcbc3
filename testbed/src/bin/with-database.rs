//! Runs a command with `DATABASE_URL` set to a throwaway database that has had every migration.

use std::process::{Command, ExitCode};

use anyhow::Context as _;
use countersign_testbed::Postgres;

fn main() -> anyhow::Result<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    let program = arguments.next().context("usage: with-database PROGRAM [ARGUMENTS]")?;
    let postgres = Postgres::start()?;
    let url = postgres.new_migrated_database()?;
    let status = Command::new(&program).args(arguments).env("DATABASE_URL", url).status();
    let status = status.with_context(|| format!("cannot run {}", program.display()))?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
