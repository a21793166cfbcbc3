//! A TUF repository in a gzipped tar file. It is read in memory and never unpacked.

use std::collections::BTreeMap;
use std::io::Read as _;

use anyhow::Context as _;
use sigstore_tuf::{MemoryStore, MetadataStore as _, StoreRepository};

const MAX_UNPACKED_BYTES: u64 = 64 << 20;

pub(super) fn open(content: &[u8], targets: &str) -> anyhow::Result<StoreRepository<MemoryStore>> {
    let mut files = BTreeMap::new();
    for entry in
        tar::Archive::new(flate2::read::GzDecoder::new(content).take(MAX_UNPACKED_BYTES)).entries()?
    {
        let (mut entry, mut bytes) = (entry?, Vec::new());
        if entry.header().entry_type().is_file() {
            entry.read_to_end(&mut bytes)?;
            files.insert(String::from_utf8_lossy(&entry.path_bytes()).into_owned(), bytes);
        }
    }
    // Tools differ in the folder that they put around it.
    let base =
        files.keys().filter_map(|path| path.strip_suffix("timestamp.json")).min_by_key(|base| base.len());
    let (base, targets) =
        (base.context("it has no timestamp.json")?, format!("{}/", targets.trim_matches('/')));
    let store = MemoryStore::new();
    for (path, bytes) in files.iter().filter_map(|(path, bytes)| Some((path.strip_prefix(base)?, bytes))) {
        store.store(
            &path
                .strip_prefix(&targets)
                .map_or_else(|| path.to_owned(), |target| format!("targets/{target}")),
            bytes,
        )?;
    }
    Ok(StoreRepository::new(store))
}
