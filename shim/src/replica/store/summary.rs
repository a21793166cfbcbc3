//! The ConfigMap from which a new shim can start while the service is away.

use std::collections::BTreeMap;

use anyhow::Context as _;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use tokio::time::timeout;

use super::packing::{CONFIG_MAP_BYTES, pack, unpack};
use super::pieces::Pieces;
use super::{NAME, REQUEST_TIME, SharedStore};
use crate::cluster::kubernetes::{MANAGER, metadata};

/// Each part's entry holds the part, compressed, or else says where its [`Pieces`] are.
type Entries = BTreeMap<String, ByteString>;

/// Pieces may be replaced while they are read.
const READ_TRIES: usize = 3;

impl SharedStore {
    /// A part of the summary, whole.
    pub async fn read(&self, part: &str) -> Option<Vec<u8>> {
        for tries_left in (0..READ_TRIES).rev() {
            let entry = self.entries().await.ok()?.remove(part)?;
            match self.read_entry(part, entry.0).await {
                Ok(content) => return Some(content),
                Err(error) if tries_left == 0 => tracing::warn!("cannot read the summary's {part}: {error}"),
                Err(_) => {}
            }
        }
        None
    }

    /// Replaces the summary. Parts come in order of importance. One that cannot be stored is an error,
    /// and is left out, so that its old content does not pass for the current one.
    pub async fn write(&self, parts: Vec<(&str, Vec<u8>)>) -> anyhow::Result<()> {
        let old = self.entries().await?;
        let mut new = Entries::new();
        let mut outcome = Ok(());
        for (part, content) in parts {
            match self.make_entry(part, content, old.get(part), room_beside(&new, part)).await {
                Ok(entry) => {
                    new.insert(part.to_owned(), entry);
                }
                Err(error) => outcome = Err(error).with_context(|| format!("cannot store its {part}")),
            }
        }
        let summary = ConfigMap {
            metadata: metadata(NAME),
            data: Some([("fleet".to_owned(), self.fleet.clone())].into()),
            binary_data: Some(new),
            immutable: None,
        };
        self.patch_summary(&PatchParams::apply(MANAGER).force(), &Patch::Apply(summary), &old).await?;
        outcome
    }

    /// Replaces one part of the summary, and touches no other.
    pub async fn amend(&self, part: &str, content: Vec<u8>) -> anyhow::Result<()> {
        let old = self.entries().await?;
        let entry = self.make_entry(part, content, old.get(part), room_beside(&old, part)).await?;
        let change =
            ConfigMap { binary_data: Some([(part.to_owned(), entry)].into()), ..ConfigMap::default() };
        let how = PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() };
        self.patch_summary(&how, &Patch::Merge(change), &old).await
    }

    /// There are none if the summary is missing, or is another fleet's.
    async fn entries(&self) -> anyhow::Result<Entries> {
        let summary =
            timeout(REQUEST_TIME, self.api::<ConfigMap>().get_opt(NAME)).await??.unwrap_or_default();
        if summary.data.unwrap_or_default().get("fleet") != Some(&self.fleet) {
            return Ok(Entries::new());
        }
        Ok(summary.binary_data.unwrap_or_default())
    }

    async fn read_entry(&self, part: &str, entry: Vec<u8>) -> anyhow::Result<Vec<u8>> {
        match Pieces::in_entry(&entry) {
            Some(pieces) => unpack(self.read_pieces(part, &pieces).await?).await,
            None => unpack(entry).await,
        }
    }

    async fn make_entry(
        &self,
        part: &str,
        content: Vec<u8>,
        old: Option<&ByteString>,
        room: usize,
    ) -> anyhow::Result<ByteString> {
        let packed = pack(content).await?;
        if packed.len() <= room {
            return Ok(ByteString(packed));
        }
        let pieces = self.write_pieces(part, &packed, old.and_then(|old| Pieces::in_entry(&old.0))).await?;
        Ok(ByteString(serde_json::to_vec(&pieces)?))
    }

    /// Also deletes the pieces of `old` to which the summary no longer points.
    async fn patch_summary(
        &self,
        how: &PatchParams,
        patch: &Patch<ConfigMap>,
        old: &Entries,
    ) -> anyhow::Result<()> {
        let written = timeout(REQUEST_TIME, self.api::<ConfigMap>().patch(NAME, how, patch)).await??;
        let new = written.binary_data.unwrap_or_default();
        for (part, entry) in old {
            if new.get(part) != Some(entry)
                && let Some(pieces) = Pieces::in_entry(&entry.0)
            {
                self.delete_pieces(part, &pieces).await;
            }
        }
        Ok(())
    }
}

/// How many bytes the other parts leave for this one.
fn room_beside(entries: &Entries, part: &str) -> usize {
    let others = entries.iter().filter(|(name, _)| *name != part);
    CONFIG_MAP_BYTES.saturating_sub(others.map(|(_, entry)| entry.0.len()).sum())
}
