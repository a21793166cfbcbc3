//! A Postgres server on a loopback port.

use std::fs;
use std::io::{BufRead as _, BufReader, Write as _};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt as _;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::Context as _;
use countersign_support::files::write_private;
use countersign_support::pki::Identity;
use nix::sys::signal::Signal;
use nix::unistd::Uid;
use tempfile::TempDir;

use crate::{Process, free_address, run, scratch_dir, tools};

const NOBODY: u32 = 65534;

pub struct Postgres {
    server: Option<Process>,
    pub address: SocketAddr,
    pub(crate) password: String,
    programs: PathBuf,
    settings: Vec<String>,
    folder: TempDir,
}

/// A psql that has run its statements and says no more. Dropping it ends its session.
pub struct Session {
    psql: Child,
    /// The pid of its backend.
    pub pid: String,
}

impl Postgres {
    pub fn start() -> anyhow::Result<Self> {
        Self::start_with(&["fsync=off"])
    }

    /// Each setting is `NAME=VALUE`.
    pub fn start_with(settings: &[&str]) -> anyhow::Result<Self> {
        let folder = own_folder()?;
        let password = format!("{:032x}", rand::random::<u128>());
        fs::write(folder.path().join("password"), &password)?;
        let programs = runnable_programs(folder.path())?;
        let settings = settings.iter().map(|setting| format!("--{setting}")).collect();
        let mut postgres =
            Self { server: None, address: free_address()?, password, programs, settings, folder };
        let options = ["--auth=password", "--pwfile=password", "--no-sync", "--encoding=UTF8", "--locale=C"];
        run(postgres.command("initdb").args(options).args(["-U", "postgres", "data"]), "")?.ok()?;
        postgres.resume()?;
        Ok(postgres)
    }

    /// Another server with the same data, as a standby that has been promoted.
    pub fn copy(&self) -> anyhow::Result<Self> {
        let mut copy = Self {
            server: None,
            address: free_address()?,
            password: self.password.clone(),
            programs: self.programs.clone(),
            settings: self.settings.clone(),
            folder: own_folder()?,
        };
        let options = ["--pgdata=data", "--checkpoint=fast", "--no-sync", "--dbname", &self.url("postgres")];
        run(copy.command("pg_basebackup").args(options), "")?.ok()?;
        copy.resume()?;
        Ok(copy)
    }

    /// Starts it again with this certificate.
    pub fn serve_tls(&mut self, identity: &Identity) -> anyhow::Result<()> {
        for (name, content) in [("server.crt", &identity.certificate), ("server.key", &identity.key)] {
            let path = self.folder.path().join("data").join(name);
            write_private(&path, content.as_bytes())?;
            give_to_postgres(&path)?;
        }
        self.settings.push("--ssl=on".to_owned());
        self.stop();
        self.resume()
    }

    /// The folder with `initdb` and `postgres`, for a service that runs its own.
    pub fn programs(&self) -> &Path {
        &self.programs
    }

    /// Makes an empty database and returns its URL.
    pub fn new_database(&self) -> anyhow::Result<String> {
        let name = format!("db_{:016x}", rand::random::<u64>());
        self.query(&self.url("postgres"), &format!("CREATE DATABASE {name}"))?;
        Ok(self.url(&name))
    }

    /// Makes a database that has had every migration, and returns its URL.
    pub fn new_migrated_database(&self) -> anyhow::Result<String> {
        let url = self.new_database()?;
        let folder = tools::repository_root().join("migrations");
        let mut files = Vec::new();
        for entry in folder.read_dir()? {
            files.push(entry?.path());
        }
        files.retain(|file| file.extension().is_some_and(|extension| extension == "sql"));
        files.sort();
        for file in files {
            let sql = format!("BEGIN;\n{}\n;COMMIT;", fs::read_to_string(&file)?);
            self.query(&url, &sql).with_context(|| format!("cannot run {}", file.display()))?;
        }
        Ok(url)
    }

    /// Rows on lines, columns between `|`.
    pub fn query(&self, url: &str, sql: &str) -> anyhow::Result<String> {
        let options = ["--no-psqlrc", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1"];
        Ok(run(self.command("psql").args(options).arg(url), sql)?.ok()?.trim_end().to_owned())
    }

    /// Returns once `sql`, which must print nothing, has run in a transaction that stays open.
    pub fn hold(&self, url: &str, sql: &str) -> anyhow::Result<Session> {
        let mut command = self.command("psql");
        command.args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1", url]);
        let psql = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut session = Session { psql, pid: String::new() };
        let input = session.psql.stdin.as_mut().context("psql has no input")?;
        writeln!(input, "BEGIN; {sql}; SELECT pg_backend_pid();")?;
        let output = session.psql.stdout.as_mut().context("psql has no output")?;
        session.pid = BufReader::new(output).lines().next().context("the statements failed")??;
        Ok(session)
    }

    pub fn log(&self) -> String {
        self.server.as_ref().map(Process::log).unwrap_or_default()
    }

    pub fn dump(&self, url: &str) -> anyhow::Result<String> {
        run(self.command("pg_dump").arg(url), "")?.ok()
    }

    /// Runs `meanwhile` with the server and all of its connections frozen.
    pub fn paused(&self, meanwhile: impl FnOnce()) -> anyhow::Result<()> {
        let backends = self
            .query(&self.url("postgres"), "SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()")?;
        let signal_all = |signal| {
            // A connection may have ended since.
            for backend in backends.lines().filter_map(|id| id.parse().ok()) {
                nix::sys::signal::kill(nix::unistd::Pid::from_raw(backend), signal).ok();
            }
            self.server.iter().try_for_each(|server| server.signal(signal))
        };
        signal_all(Signal::SIGSTOP)?;
        meanwhile();
        signal_all(Signal::SIGCONT)
    }

    /// Stops at once, as in a crash.
    pub fn stop(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.stop(Signal::SIGQUIT).ok();
        }
    }

    pub fn resume(&mut self) -> anyhow::Result<()> {
        let mut command = self.command("postgres");
        command.args(["-D", "data", "-k", "", "-h", "127.0.0.1", "-p", &self.address.port().to_string()]);
        let mut server = Process::start(
            command.args(["-c", "max_connections=300"]).args(&self.settings),
            &self.folder.path().join("log"),
        )?;
        server.wait_until(|| self.query(&self.url("postgres"), "SELECT 1").is_ok())?;
        self.server = Some(server);
        Ok(())
    }

    fn url(&self, database: &str) -> String {
        format!("postgres://postgres:{}@{}/{database}", self.password, self.address)
    }

    fn command(&self, program: &str) -> Command {
        unprivileged(&self.programs.join(program), self.folder.path())
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.psql.kill().ok();
        self.psql.wait().ok();
    }
}

fn own_folder() -> anyhow::Result<TempDir> {
    let folder = scratch_dir("postgres")?;
    give_to_postgres(folder.path())?;
    Ok(folder)
}

fn give_to_postgres(path: &Path) -> std::io::Result<()> {
    let owner = Uid::effective().is_root().then_some(NOBODY);
    std::os::unix::fs::chown(path, owner, owner)
}

/// Postgres refuses to run as root.
fn unprivileged(program: &Path, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().current_dir(folder);
    if Uid::effective().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

/// An installation inside root's home is closed to other users, so it is copied out.
fn runnable_programs(folder: &Path) -> anyhow::Result<PathBuf> {
    let initdb = tools::find("initdb")?.canonicalize()?;
    let programs = initdb.parent().context("initdb is in no folder")?;
    if run(unprivileged(&initdb, folder).arg("--version"), "").is_ok_and(|output| output.is_ok()) {
        return Ok(programs.to_owned());
    }
    let copy = folder.join("installation");
    run(Command::new("cp").arg("-a").arg(programs.join("../.")).arg(&copy), "")?.ok()?;
    Ok(copy.join("bin"))
}
