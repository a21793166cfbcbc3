//! Reads the files, folders and standard input that `-f` names.

use std::io::Read as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, anyhow, bail, ensure};
use countersign_policy::{Certificates, Problem, SourceFile};
use countersign_proto::MAX_MESSAGE_BYTES;

use super::output;

/// Half of what a call can carry, which leaves room for the files' names.
const MAX_TOTAL_BYTES: usize = MAX_MESSAGE_BYTES / 2;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

pub(super) fn read(paths: &[PathBuf]) -> anyhow::Result<Vec<SourceFile>> {
    let mut files = Vec::new();
    let mut room = MAX_TOTAL_BYTES;
    for path in paths {
        let found = if path.is_dir() { list(path)? } else { vec![path.clone()] };
        if found.is_empty() {
            bail!("{} has no .yaml, .yml or .json files", path.display());
        }
        for path in found {
            let file = read_one(&path, room).with_context(|| format!("cannot read {}", path.display()))?;
            room -= file.content.len();
            files.push(file);
        }
    }
    Ok(files)
}

/// Returns PEM, for a file in PEM or in DER, as CAs give out both.
pub(super) fn read_certificates(path: &Path) -> anyhow::Result<String> {
    let content =
        read_one(path, MAX_TOTAL_BYTES).with_context(|| format!("cannot read {}", path.display()))?.content;
    let certificates =
        Certificates::from_file(&content).map_err(|cause| anyhow!("{}: {cause}", path.display()))?;
    Ok(certificates.to_pem())
}

pub(super) fn show(problems: &[Problem]) {
    problems.iter().for_each(output::note);
}

fn read_one(path: &Path, room: usize) -> anyhow::Result<SourceFile> {
    let (name, reader): (_, Box<dyn std::io::Read>) = match path.to_str() {
        Some("-") => ("<stdin>".to_owned(), Box::new(std::io::stdin())),
        _ => (path.display().to_string(), Box::new(std::fs::File::open(path)?)),
    };
    let mut content = Vec::new();
    reader.take(room as u64 + 1).read_to_end(&mut content)?;
    ensure!(content.len() <= room, "the files are over {} MiB in all; split them up", MAX_TOTAL_BYTES >> 20);
    Ok(SourceFile { name, content })
}

/// Goes into folders, but not into hidden ones (`.git`, a mounted ConfigMap's `..data`) or links.
fn list(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in folder.read_dir().with_context(|| format!("cannot read {}", folder.display()))? {
        let entry = entry?;
        let path = entry.path();
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        }
        if entry.file_type()?.is_dir() {
            found.extend(list(&path)?);
        } else if path
            .extension()
            .is_some_and(|ending| EXTENSIONS.iter().any(|known| ending.eq_ignore_ascii_case(known)))
        {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}
