//! Cleans up when this process ends, however it ends. A small shell process reads a pipe from us;
//! when the pipe closes, it ends the process groups that are still listed and deletes our files.

use std::io::Write as _;
use std::os::unix::fs::PermissionsExt as _;
use std::os::unix::process::CommandExt as _;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex, PoisonError};

use anyhow::{Context as _, anyhow};
use tempfile::TempDir;

const SCRIPT: &str = include_str!("reaper.sh");

struct Reaper {
    shell: Mutex<Child>,
    scratch: PathBuf,
}

fn reaper() -> anyhow::Result<&'static Reaper> {
    static REAPER: LazyLock<std::io::Result<Reaper>> = LazyLock::new(|| {
        let scratch = folder_in(&std::env::temp_dir(), "countersign")?.keep();
        let mut command = Command::new("sh");
        command.args(["-c", SCRIPT, "reaper"]).arg(&scratch).process_group(0);
        let shell = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Reaper { shell: Mutex::new(shell), scratch })
    });
    REAPER.as_ref().map_err(|error| anyhow!("cannot start the clean-up process: {error}"))
}

/// A new folder that is deleted when dropped, or at the latest when this process ends.
pub fn scratch_dir(name: &str) -> anyhow::Result<TempDir> {
    Ok(folder_in(&reaper()?.scratch, name)?)
}

/// Others may pass through but not list it: under root, Postgres runs as another user.
fn folder_in(parent: &std::path::Path, name: &str) -> std::io::Result<TempDir> {
    let mode = if nix::unistd::Uid::effective().is_root() { 0o711 } else { 0o700 };
    let folder = tempfile::Builder::new().prefix(&format!("{name}-")).tempdir_in(parent)?;
    std::fs::set_permissions(folder.path(), std::fs::Permissions::from_mode(mode))?;
    Ok(folder)
}

pub(crate) fn adopt(group: u32) -> anyhow::Result<()> {
    tell("add", group)
}

pub(crate) fn forget(group: u32) -> anyhow::Result<()> {
    tell("forget", group)
}

fn tell(action: &str, group: u32) -> anyhow::Result<()> {
    let mut shell = reaper()?.shell.lock().unwrap_or_else(PoisonError::into_inner);
    Ok(shell
        .stdin
        .as_mut()
        .context("the clean-up process has no input")?
        .write_all(format!("{action} {group}\n").as_bytes())?)
}
