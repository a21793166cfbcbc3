//! The real PgBouncer, with stock settings but for its mode.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use nix::unistd::Uid;
use tempfile::TempDir;

use crate::{Postgres, Process, free_address, scratch_dir, tools};

pub struct PgBouncer {
    _server: Process,
    pub address: SocketAddr,
    _folder: TempDir,
}

impl PgBouncer {
    /// `mode` is `session`, `transaction` or `statement`.
    pub fn start(postgres: &Postgres, mode: &str) -> anyhow::Result<Self> {
        let folder = scratch_dir("pgbouncer")?;
        let address = free_address()?;
        let mut lines = vec![
            "[databases]".to_owned(),
            format!("* = host={} port={}", postgres.address.ip(), postgres.address.port()),
            "[pgbouncer]".to_owned(),
            format!("listen_addr = {}", address.ip()),
            format!("listen_port = {}", address.port()),
            "unix_socket_dir =".to_owned(),
            "auth_file = users".to_owned(),
            format!("pool_mode = {mode}"),
        ];
        if Uid::effective().is_root() {
            lines.push("user = nobody".to_owned());
        }
        fs::write(folder.path().join("pgbouncer.ini"), lines.join("\n") + "\n")?;
        fs::write(folder.path().join("users"), format!("\"postgres\" \"{}\"\n", postgres.password))?;
        let mut command = Command::new(tools::find("pgbouncer")?);
        command.arg("pgbouncer.ini").current_dir(folder.path());
        let mut server = Process::start(&mut command, &folder.path().join("pgbouncer.log"))?;
        server.wait_until(|| TcpStream::connect(address).is_ok())?;
        Ok(Self { _server: server, address, _folder: folder })
    }
}
