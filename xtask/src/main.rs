//! The project's tasks. This crate has no dependencies, so that it builds at once.

mod dist;
mod files;
mod images;
mod notices;
mod sql;

use std::io;
use std::os::unix::process::CommandExt as _;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

const USAGE: &str = "\
Usage: cargo xtask TASK

  demo [--keep]    Watch two clusters admit, warn about and deny images; --keep leaves them running
  test [FILTER]    Run every test, or those with FILTER in their name
  bench [OPTIONS]  Measure release builds beside cosign and empty webhooks; see --help
  soak [OPTIONS]   Keep a fleet busy for 20 minutes, and see that nothing grows
  waves [OPTIONS]  Take 1,000 simulated clusters through waves, and see that no restart is denied
  dist             Make an archive of release builds, with its checksum, in target/dist
  images [OPTIONS] Make both images as OCI archives in target/images, and push them; see --help
  sql              Renew .sqlx, after a change to a query or a migration
  lint             Run rustfmt, cargo check, clippy, cargo deny, shellcheck, actionlint, biome, ruff and mypy";

const VERSION: &str = env!("CARGO_PKG_VERSION");
const PROGRAMS: [&str; 2] = ["countersign", "countersign-shim"];

const TEST_TOOLS: [&str; 20] = [
    "initdb",
    "docker-registry",
    "cosign",
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kubectl",
    "grpcurl",
    "cue",
    "prometheus",
    "promtool",
    "helm",
    "crane",
    "buildah",
    "netavark",
    "pgbouncer",
    "openssl",
    "chromium",
    "node",
    "npm",
];
const SCRIPTS: [&str; 3] = [".ci/run", "deploy/build-helpers.sh", "testbed/src/reaper.sh"];

const WORKFLOWS: [&str; 4] = [
    "deploy/workflows/apply-policies.yaml",
    "deploy/workflows/check-manifests.yaml",
    ".github/workflows/ci.yaml",
    ".github/workflows/release.yaml",
];

const JAVASCRIPT: [&str; 2] = ["testbed/src/provider.mjs", "testbed/tests/e2e/web/looks.js"];

const PYTHON: &str = "testbed/grafana_schema.py";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let result = match arguments.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        ["demo", options @ ..] if matches!(options, [] | ["--keep"]) => demo(options),
        ["test", filter @ ..] if filter != ["--help"] => test(filter),
        all @ ["bench" | "soak" | "waves", ..] => measure(all),
        ["dist"] => dist::make(),
        ["images", .., "--help" | "-h"] => {
            println!("{}", images::USAGE);
            Ok(())
        }
        ["images", options @ ..] => images::make(options),
        ["sql"] => sql::renew(),
        ["lint"] => lint(),
        [.., "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => Err(io::Error::other(format!("no such task\n\n{USAGE}"))),
    };
    result.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn demo(options: &[&str]) -> io::Result<()> {
    let program = build_demo()?;
    // In our place, so that a signal meant for the task reaches the demo.
    Err(Command::new(program).args(options).exec())
}

/// Returns the program. Where the tests have built it, its own profile would build everything once more.
fn build_demo() -> io::Result<PathBuf> {
    let beside_tests = built("demo")?;
    if beside_tests.exists() {
        build()?;
        return Ok(beside_tests);
    }
    let programs = "--bin=countersign --bin=countersign-shim --bin=demo";
    run(&mut cargo(&format!("build --locked --profile=demo --workspace --no-default-features {programs}")))?;
    Ok(built_with("demo")?.join("demo"))
}

fn test(filter: &[&str]) -> io::Result<()> {
    build()?;
    run(Command::new(built("tool")?).args(TEST_TOOLS).stdout(Stdio::null()))?;
    run(cargo("test --locked --workspace --no-fail-fast --").args(filter))
}

fn measure(arguments: &[&str]) -> io::Result<()> {
    run(&mut cargo(
        "build --locked --release --workspace --bin=countersign --bin=countersign-shim --bin=countersign-loadtest",
    ))?;
    Err(Command::new(built_with("release")?.join("countersign-loadtest")).args(arguments).exec())
}

fn lint() -> io::Result<()> {
    run(&mut cargo("fmt --all --check"))?;
    // These are the demo's features. Clippy has the default ones.
    run(&mut cargo("check --locked --workspace --no-default-features"))?;
    run(&mut cargo("clippy --locked --workspace --all-targets -- -D warnings"))?;
    build()?;
    run(tool("cargo-deny")?.args(["--locked", "check", "licenses", "sources", "bans"]))?;
    let mut shellcheck = tool("shellcheck")?;
    run(shellcheck.args(SCRIPTS))?;
    run(tool("actionlint")?.arg("-shellcheck").arg(shellcheck.get_program()).args(WORKFLOWS))?;
    run(tool("biome")?.args(["lint", "--error-on-warnings"]).args(JAVASCRIPT))?;
    run(tool("ruff")?.args(["format", "--no-cache", "--check", PYTHON]))?;
    run(tool("ruff")?.args(["check", "--no-cache", PYTHON]))?;
    run(tool("mypy")?.args(["--strict", "--cache-dir=/dev/null", PYTHON]))
}

fn tool(name: &str) -> io::Result<Command> {
    let path = Command::new(built("tool")?).arg(name).stderr(Stdio::inherit()).output()?.stdout;
    let mut command = Command::new(String::from_utf8_lossy(&path).trim());
    command.current_dir(root());
    Ok(command)
}

/// With the tests too, or the dependencies would be built twice with different features.
fn build() -> io::Result<()> {
    run(&mut cargo("build --locked --workspace --all-targets"))
}

/// Builds both programs for release, and returns the folder that they are in.
fn build_release() -> io::Result<PathBuf> {
    let programs = PROGRAMS.map(|program| format!("--bin={program}"));
    run(cargo("build --locked --release --workspace").args(programs))?;
    built_with("release")
}

fn built(program: &str) -> io::Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name("").join(program))
}

/// Returns the folder of another profile than this program's own.
fn built_with(profile: &str) -> io::Result<PathBuf> {
    Ok(built("..")?.join(profile))
}

fn cargo(arguments: &str) -> Command {
    let mut command = command_in_root(cargo_program());
    command.args(arguments.split(' '));
    command
}

fn cargo_program() -> PathBuf {
    std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()).into()
}

fn command_in_root(program: PathBuf) -> Command {
    let mut command = Command::new(program);
    // `cargo run` sets these for this crate, and build scripts that watch them would run again.
    let ours = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(ours)) {
        command.env_remove(name);
    }
    command.current_dir(root());
    command
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn run(command: &mut Command) -> io::Result<()> {
    let status = command.status().map_err(|error| cannot_start(command, &error))?;
    if !status.success() {
        return Err(failed(command));
    }
    Ok(())
}

/// Runs a command, and returns what it printed.
fn output(command: &mut Command) -> io::Result<String> {
    let output = command.stderr(Stdio::inherit()).output().map_err(|error| cannot_start(command, &error))?;
    if !output.status.success() {
        return Err(failed(command));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn cannot_start(command: &Command, error: &io::Error) -> io::Error {
    io::Error::other(format!("cannot run {}: {error}; is it installed?", command.get_program().display()))
}

fn failed(command: &Command) -> io::Error {
    let words =
        std::iter::once(command.get_program()).chain(command.get_args()).map(|word| word.to_string_lossy());
    io::Error::other(format!("`{}` failed", words.collect::<Vec<_>>().join(" ")))
}
