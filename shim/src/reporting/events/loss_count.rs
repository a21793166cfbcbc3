//! A count that outlives the process even on a full disk. It is kept in the name of an empty file,
//! since renaming takes no room.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

const PREFIX: &str = "lost-events.";

pub(super) struct LossCount {
    folder: PathBuf,
    saved: u64,
}

impl LossCount {
    pub fn open(folder: &Path) -> Self {
        let names = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
        let saved = names.filter_map(|name| name.to_str()?.strip_prefix(PREFIX)?.parse().ok()).max();
        let count = Self { folder: folder.to_owned(), saved: saved.unwrap_or(0) };
        // The file is made while there may still be room for it. If that fails, `save` tries again.
        File::create(count.path(count.saved)).ok();
        count
    }

    pub fn saved(&self) -> u64 {
        self.saved
    }

    pub fn save(&mut self, count: u64) -> io::Result<()> {
        if count == self.saved {
            return Ok(());
        }
        match fs::rename(self.path(self.saved), self.path(count)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                File::create(self.path(count))?;
            }
            renamed => renamed?,
        }
        self.saved = count;
        File::open(&self.folder)?.sync_all()
    }

    fn path(&self, count: u64) -> PathBuf {
        self.folder.join(format!("{PREFIX}{count}"))
    }
}
