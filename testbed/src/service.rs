//! `countersign serve`, and the command line pointed at it.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context as _;
use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::{Output, Process, free_address, http, run, scratch_dir, tools};

pub struct Service {
    server: Option<Process>,
    /// Earlier runs. Dropping one would end the private Postgres that it may have left.
    ended: Vec<Process>,
    pub address: SocketAddr,
    pub http_address: SocketAddr,
    options: Vec<String>,
    env: Vec<(String, OsString)>,
    folder: TempDir,
}

/// The `countersign` program, with none of the user's settings.
pub fn countersign(home: &Path) -> anyhow::Result<Command> {
    let mut command = Command::new(tools::built("countersign")?);
    command
        .env_clear()
        .env("HOME", home)
        .env("COUNTERSIGN_NO_TUF_REFRESH", "true")
        .env("PATH", std::env::var_os("PATH").unwrap_or_default())
        .current_dir(home);
    Ok(command)
}

impl Service {
    /// `options` are flags of `serve`. `programs` goes first on its PATH, such as the folder that has Postgres.
    pub fn start(options: &[&str], programs: Option<&Path>) -> anyhow::Result<Self> {
        let mut service = Self {
            server: None,
            ended: Vec::new(),
            address: free_address()?,
            http_address: free_address()?,
            options: options.iter().map(|&option| option.to_owned()).collect(),
            env: vec![("PATH".to_owned(), tools::path_with(programs)?)],
            folder: scratch_dir("service")?,
        };
        service.resume()?;
        Ok(service)
    }

    /// Starts it again, with the same addresses and data folder.
    pub fn resume(&mut self) -> anyhow::Result<()> {
        let mut command = countersign(self.folder.path())?;
        command.envs(self.env.iter().cloned()).arg("serve").args(&self.options);
        command.arg(format!("--listen={}", self.address)).arg(format!("--http-listen={}", self.http_address));
        let mut server = Process::start(&mut command, &self.folder.path().join("service.log"))?;
        server.wait_until(|| http::page(&format!("http://{}/readyz", self.http_address)).is_some())?;
        self.server = Some(server);
        Ok(())
    }

    /// Starts it again with more flags and variables.
    pub fn restart_with(&mut self, options: &[&str], env: &[(&str, &str)]) -> anyhow::Result<()> {
        self.stop(Signal::SIGTERM)?;
        self.options.extend(options.iter().map(|&option| option.to_owned()));
        self.env.extend(env.iter().map(|&(name, value)| (name.to_owned(), value.into())));
        self.resume()
    }

    /// Returns its exit code.
    pub fn stop(&mut self, signal: Signal) -> anyhow::Result<Option<i32>> {
        let mut server = self.server.take().context("the service is not running")?;
        let code = server.stop(signal);
        self.ended.push(server);
        code
    }

    pub fn process(&self) -> anyhow::Result<&Process> {
        self.server.as_ref().context("the service is not running")
    }

    /// The home folder of the service and of [`Service::cli`].
    pub fn home(&self) -> &Path {
        self.folder.path()
    }

    pub fn admin_file(&self) -> PathBuf {
        self.home().join(".local/share/countersign/admin.yaml")
    }

    pub fn cli(&self, arguments: &[&str], input: &str) -> anyhow::Result<Output> {
        run(countersign(self.home())?.args(arguments), input)
    }

    /// The sum of the series of `name` that have all these labels.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> anyhow::Result<u64> {
        http::metric(self.http_address, name, labels)
    }
}

impl Drop for Service {
    /// Lets a private Postgres give back its shared memory.
    fn drop(&mut self) {
        if let Some(server) = &mut self.server {
            server.signal(Signal::SIGCONT).ok();
            server.stop(Signal::SIGTERM).ok();
        }
    }
}
