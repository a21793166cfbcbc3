//! A Postgres of the service's own, in its data folder. It listens on a socket there and on no port.

use std::fs::{self, File};
use std::os::fd::AsRawFd as _;
use std::os::unix::fs::{DirBuilderExt as _, MetadataExt as _};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail, ensure};
use countersign_store::PgConnectOptions;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid, User};
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

const USER: &str = "countersign";
const PORT: u16 = 5432;
const NOBODY: u32 = 65534;
const START_TIME: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(25);

pub(super) struct PrivatePostgres {
    home: Home,
    server: Child,
}

/// The folder `postgres` in the data folder: `data`, `log` and the socket.
struct Home {
    shown: PathBuf,
    handle: File,
    /// On Linux this goes through `handle`. Postgres can then reach it under another user id even
    /// inside root's home, and the socket's path stays within its limit of 107 bytes.
    path: PathBuf,
    /// Postgres refuses to run as root.
    run_as: Option<(u32, u32)>,
    programs: PathBuf,
}

impl PrivatePostgres {
    pub async fn start(data_dir: &Path) -> anyhow::Result<Self> {
        let home = Home::open(&data_dir.join("postgres"))?;
        home.stop_leftover().await?;
        home.initialise().await?;
        let mut command = home.command("postgres")?;
        command.arg("-D").arg(home.path.join("data")).arg("-k").arg(&home.path);
        command.args(["-p", &PORT.to_string(), "-c", "listen_addresses="]);
        let mut server = home.spawn(&mut command)?;
        let give_up = Instant::now() + START_TIME;
        while !home.is_ready(server.id()) {
            if server.try_wait()?.is_some() || Instant::now() > give_up {
                server.start_kill().ok();
                return Err(home.failure("did not start"));
            }
            sleep(POLL_INTERVAL).await;
        }
        tracing::info!("running a private Postgres in {}", home.shown.display());
        Ok(Self { home, server })
    }

    pub fn options(&self) -> PgConnectOptions {
        PgConnectOptions::new_without_pgpass()
            .socket(&self.home.path)
            .port(PORT)
            .username(USER)
            .database("postgres")
    }

    /// Returns if Postgres ends by itself. At shutdown it may, since Ctrl-C reaches it too.
    pub async fn failure(&mut self, shutdown: &CancellationToken) -> anyhow::Error {
        self.server.wait().await.ok();
        if shutdown.is_cancelled() {
            std::future::pending::<()>().await;
        }
        self.home.failure("stopped")
    }

    pub async fn stop(mut self) {
        if let Some(pid) = self.server.id().and_then(|pid| pid.try_into().ok()) {
            kill(Pid::from_raw(pid), Signal::SIGINT).ok();
        }
        self.server.wait().await.ok();
    }
}

impl Home {
    fn open(folder: &Path) -> anyhow::Result<Self> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let handle = File::open(folder).with_context(|| format!("cannot open {}", folder.display()))?;
        let by_handle = PathBuf::from(format!("/proc/self/fd/{}", handle.as_raw_fd()));
        let path = if by_handle.is_dir() { by_handle } else { std::path::absolute(folder)? };
        let run_as = Uid::effective().is_root().then(|| owner_for(&handle)).transpose()?;
        let version = fs::read_to_string(path.join("data/PG_VERSION")).ok();
        let programs = find_programs(version.as_deref().map(str::trim))?;
        Ok(Self { shown: folder.to_owned(), handle, path, run_as, programs })
    }

    /// A service that was killed leaves its Postgres running. We hold the data folder's lock, so
    /// whatever answers on this socket is that one.
    async fn stop_leftover(&self) -> anyhow::Result<()> {
        if tokio::net::UnixStream::connect(self.path.join(format!(".s.PGSQL.{PORT}"))).await.is_ok() {
            let mut command = self.command("pg_ctl")?;
            command.args(["stop", "--mode=fast", "-D"]).arg(self.path.join("data"));
            ensure!(
                self.spawn(&mut command)?.wait().await?.success(),
                self.failure("is left over and did not stop")
            );
        }
        Ok(())
    }

    /// Works in another folder and renames it, so an interrupted first start leaves no half database.
    async fn initialise(&self) -> anyhow::Result<()> {
        let (data, draft) = (self.path.join("data"), self.path.join("data.new"));
        if data.exists() {
            return Ok(());
        }
        fs::remove_dir_all(&draft).ok();
        let mut command = self.command("initdb")?;
        command
            .args(["--auth-local=trust", "--auth-host=reject", "--encoding=UTF8", "--locale=C", "-U", USER])
            .arg(&draft);
        ensure!(self.spawn(&mut command)?.wait().await?.success(), self.failure("could not be set up"));
        Ok(fs::rename(draft, data)?)
    }

    fn command(&self, program: &str) -> anyhow::Result<Command> {
        let log = File::options().create(true).append(true).open(self.path.join("log"))?;
        let mut command = Command::new(self.programs.join(program));
        command.env_clear().current_dir("/").stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        if let Some((user, group)) = self.run_as {
            command.uid(user).gid(group);
        }
        Ok(command)
    }

    /// Lets this child, and no other, inherit `handle`.
    fn spawn(&self, command: &mut Command) -> anyhow::Result<Child> {
        fcntl(&self.handle, FcntlArg::F_SETFD(FdFlag::empty()))?;
        let child = command.spawn();
        fcntl(&self.handle, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        child.with_context(|| {
            let who = self.run_as.map(|(user, _)| format!(" as user {user}")).unwrap_or_default();
            format!(
                "cannot run the Postgres in {}{who}; make it accessible, or give --database-url",
                self.programs.display()
            )
        })
    }

    /// The first line of `postmaster.pid` is the process id and the eighth its state.
    fn is_ready(&self, pid: Option<u32>) -> bool {
        let file = fs::read_to_string(self.path.join("data/postmaster.pid")).unwrap_or_default();
        let mut lines = file.lines().map(str::trim);
        lines.next().and_then(|line| line.parse().ok()) == pid && lines.nth(6) == Some("ready")
    }

    fn failure(&self, what: &str) -> anyhow::Error {
        let log = fs::read_to_string(self.path.join("log")).unwrap_or_default();
        let telling =
            log.lines().rev().take(10).find(|line| line.contains("FATAL") || line.contains("error"));
        let line = telling.or_else(|| log.lines().last()).unwrap_or_default();
        anyhow!("the private Postgres {what}: {line} (more in {})", self.shown.join("log").display())
    }
}

/// The folder's owner. A folder that root owns is given to `postgres`, or else to `nobody`.
fn owner_for(folder: &File) -> anyhow::Result<(u32, u32)> {
    let metadata = folder.metadata()?;
    if metadata.uid() != 0 {
        return Ok((metadata.uid(), metadata.gid()));
    }
    let account = User::from_name("postgres").ok().flatten();
    let (user, group) =
        account.map_or((NOBODY, NOBODY), |account| (account.uid.as_raw(), account.gid.as_raw()));
    std::os::unix::fs::fchown(folder, Some(user), Some(group))?;
    Ok((user, group))
}

/// Debian keeps Postgres off PATH, one folder to a version. Data needs the version that wrote it.
fn find_programs(data_version: Option<&str>) -> anyhow::Result<PathBuf> {
    let debian = |version: &str| Path::new("/usr/lib/postgresql").join(version).join("bin/initdb");
    let on_path = which::which("initdb").ok().and_then(|initdb| initdb.canonicalize().ok());
    let newest_first = (15..50).rev().map(|version: u8| debian(&version.to_string()));
    let mut candidates = data_version.map(debian).into_iter().chain(on_path).chain(newest_first);
    match candidates.find(|initdb| initdb.is_file()).as_deref().and_then(Path::parent) {
        Some(folder) => Ok(folder.to_owned()),
        None => bail!(
            "Postgres is not installed; install version 15 or later and put initdb on PATH, or give --database-url"
        ),
    }
}
