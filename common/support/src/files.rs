//! Writes files that hold a secret: whole or not at all, and for their owner's eyes only.

use std::io::{self, Write as _};
use std::os::unix::fs::DirBuilderExt as _;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// A file that is known to be writable, for content that can be had only once.
pub struct PrivateFile {
    draft: NamedTempFile,
    path: PathBuf,
}

impl PrivateFile {
    pub fn prepare(path: &Path) -> io::Result<Self> {
        if path.is_dir() {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let draft = NamedTempFile::new_in(folder).map_err(|error| io::Error::from(error.kind()))?;
        Ok(Self { draft, path: path.to_owned() })
    }

    pub fn write(mut self, content: &[u8]) -> io::Result<()> {
        self.draft.write_all(content)?;
        self.draft.as_file().sync_all()?;
        self.draft.persist(&self.path)?;
        Ok(())
    }
}

pub fn write_private(path: &Path, content: &[u8]) -> io::Result<()> {
    PrivateFile::prepare(path)?.write(content)
}

/// Makes a folder if need be, and holds it against other processes until the result is dropped.
pub fn claim_folder(folder: &Path) -> io::Result<std::fs::File> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let lock = std::fs::File::create(folder.join("lock"))?;
    lock.try_lock().map_err(|error| match error {
        std::fs::TryLockError::WouldBlock => io::Error::other("another process is using it"),
        std::fs::TryLockError::Error(error) => error,
    })?;
    Ok(lock)
}
