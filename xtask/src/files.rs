//! File operations that make missing folders, and name the file when they fail.

use std::path::{Path, PathBuf};
use std::{fs, io};

pub fn read(path: &Path) -> io::Result<String> {
    fs::read_to_string(path).map_err(|error| cannot("read", path, &error))
}

pub fn write(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    make_parent(path)?;
    fs::write(path, content).map_err(|error| cannot("write", path, &error))
}

/// Follows links.
pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    make_parent(to)?;
    fs::copy(from, to).map_err(|error| cannot("copy", from, &error))?;
    Ok(())
}

pub fn make_folder(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path).map_err(|error| cannot("make", path, &error))
}

pub fn make_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), make_folder)
}

/// The files at any depth, relative to `folder` and in order. Links to folders are not followed.
pub fn below(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).map_err(|error| cannot("read", folder, &error))? {
        let entry = entry?;
        let name = PathBuf::from(entry.file_name());
        if entry.file_type()?.is_dir() {
            found.extend(below(&entry.path())?.iter().map(|file| name.join(file)));
        } else if entry.path().is_file() {
            found.push(name);
        }
    }
    found.sort();
    Ok(found)
}

fn cannot(verb: &str, path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {verb} {}: {error}", path.display()))
}
