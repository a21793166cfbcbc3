//! Child processes: servers that stop when dropped, and commands that run to their end.

use std::fs::File;
use std::io::Write as _;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::process::CommandExt as _;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail, ensure};
use countersign_workload::text::shorten;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tokio::net::TcpSocket;

use crate::reaper;

/// Generous, since only a failure waits this long.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// A server in a process group of its own.
pub struct Process {
    child: Child,
    log: PathBuf,
}

#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    /// Appends the server's output to `log`.
    pub fn start(command: &mut Command, log: &Path) -> anyhow::Result<Self> {
        let file = File::options().create(true).append(true).open(log)?;
        command.process_group(0).stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        let child =
            command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))?;
        reaper::adopt(child.id())?;
        Ok(Self { child, log: log.to_owned() })
    }

    /// Fails, with the end of the log, if the server ends or never becomes ready.
    pub fn wait_until(&mut self, mut is_ready: impl FnMut() -> bool) -> anyhow::Result<()> {
        let outcome = wait_for("a server to be ready", || match self.child.try_wait() {
            Ok(None) => is_ready().then_some(true),
            _ => Some(false),
        });
        ensure!(outcome.unwrap_or(false), "{} did not start:\n{}", self.log.display(), self.log_tail());
        Ok(())
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Signals the server, but not its children. With SIGSTOP it returns once the server stands still.
    pub fn signal(&self, signal: Signal) -> anyhow::Result<()> {
        kill(self.pid(), signal)?;
        if signal == Signal::SIGSTOP {
            let status = || std::fs::read_to_string(format!("/proc/{}/status", self.id())).ok();
            wait_for("a server to pause", || status().filter(|status| status.contains("(stopped)")))?;
        }
        Ok(())
    }

    /// Signals the server and waits for its exit code.
    pub fn stop(&mut self, signal: Signal) -> anyhow::Result<Option<i32>> {
        if self.child.try_wait()?.is_none() {
            self.signal(signal)?;
        }
        Ok(wait_for("a server to stop", || self.child.try_wait().transpose())??.code())
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }

    fn log_tail(&self) -> String {
        let log = self.log();
        log.lines()
            .skip(log.lines().count().saturating_sub(8))
            .map(|line| shorten(line, 240))
            .collect::<Vec<_>>()
            .join("\n")
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", self.log.display(), self.log_tail());
        }
        killpg(self.pid(), Signal::SIGKILL).ok();
        reaper::forget(self.child.id()).ok();
        self.child.wait().ok();
    }
}

impl Output {
    pub fn is_ok(&self) -> bool {
        self.code == Some(0)
    }

    /// Standard output, or an error if the command failed.
    pub fn ok(self) -> anyhow::Result<String> {
        ensure!(self.is_ok(), "a command failed with {:?}: {}{}", self.code, self.stdout, self.stderr);
        Ok(self.stdout)
    }
}

/// Runs a command to its end, with `input` on its standard input.
pub fn run(command: &mut Command, input: &str) -> anyhow::Result<Output> {
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let mut stdin = child.stdin.take().context("the command has no input")?;
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input.as_bytes()));
        child.wait_with_output()
    })?;
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ok(Output { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) })
}

/// Polls until `probe` returns something.
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> anyhow::Result<T> {
    let give_up = Instant::now() + PATIENCE;
    while Instant::now() < give_up {
        if let Some(value) = probe() {
            return Ok(value);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    bail!("gave up waiting for {what}")
}

/// Ports come from below the range that outgoing connections use, so one stays free until its
/// server starts, and while it restarts.
pub fn free_address() -> anyhow::Result<SocketAddr> {
    const FIRST: u32 = 12_000;
    const COUNT: u32 = 20_000;
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(rand::random_range(0..COUNT)));
    let mut ports =
        (0..COUNT).filter_map(|_| u16::try_from(FIRST + NEXT.fetch_add(1, Ordering::Relaxed) % COUNT).ok());
    // Bound but not listening, so a copy in a child that another thread is starting blocks nobody.
    let bind = |port| {
        let (socket, address) = (TcpSocket::new_v4().ok()?, SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        socket.set_reuseaddr(true).and_then(|()| socket.bind(address)).ok().map(|()| address)
    };
    ports.find_map(bind).context("no port is free")
}
