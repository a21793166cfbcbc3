//! A part of the summary that is too large for it is cut into pieces, each in a ConfigMap of its own.

use anyhow::ensure;
use countersign_workload::Digest;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, Patch, PatchParams};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::packing::{CONFIG_MAP_BYTES, content_of, holder};
use super::{NAME, REQUEST_TIME, SharedStore};
use crate::cluster::kubernetes::MANAGER;

const LABEL: &str = "countersign.dev/summary-part";

/// This stands in the summary in the part's place, as JSON. A shim of an earlier version cannot unpack
/// that, so it finds no such part, and never some of one.
#[derive(Serialize, Deserialize)]
pub(super) struct Pieces {
    /// Two sets of names are used in turn, so that the old pieces are whole until the new ones are.
    set: u8,
    count: usize,
    sha256: String,
}

impl Pieces {
    /// None for an entry that holds the part itself.
    pub fn in_entry(entry: &[u8]) -> Option<Self> {
        serde_json::from_slice(entry).ok()
    }

    fn names(&self, part: &str) -> impl Iterator<Item = String> {
        (0..self.count).map(move |index| format!("{NAME}-{part}-{}-{index}", self.set))
    }
}

impl SharedStore {
    pub(super) async fn read_pieces(&self, part: &str, pieces: &Pieces) -> anyhow::Result<Vec<u8>> {
        let mut packed = Vec::new();
        for name in pieces.names(part) {
            packed.extend(content_of(timeout(REQUEST_TIME, self.api::<ConfigMap>().get(&name)).await??));
        }
        ensure!(Digest::sha256(&packed).hex() == pieces.sha256, "its pieces do not belong together");
        Ok(packed)
    }

    /// `old` is what the summary points to now. If those pieces hold the same, they are kept.
    pub(super) async fn write_pieces(
        &self,
        part: &str,
        packed: &[u8],
        old: Option<Pieces>,
    ) -> anyhow::Result<Pieces> {
        let sha256 = Digest::sha256(packed).hex().to_owned();
        let set = if old.as_ref().is_some_and(|old| old.set == 0) { 1 } else { 0 };
        if let Some(old) = old
            && old.sha256 == sha256
            && self.read_pieces(part, &old).await.is_ok()
        {
            return Ok(old);
        }
        let pieces = Pieces { set, count: packed.len().div_ceil(CONFIG_MAP_BYTES), sha256 };
        let how = PatchParams::apply(MANAGER).force();
        for (name, content) in pieces.names(part).zip(packed.chunks(CONFIG_MAP_BYTES)) {
            let piece = Patch::Apply(holder(&name, LABEL, part, content.to_vec()));
            timeout(REQUEST_TIME, self.api::<ConfigMap>().patch(&name, &how, &piece)).await??;
        }
        Ok(pieces)
    }

    /// Pieces that cannot be deleted do no harm, and are overwritten when their set's turn comes.
    pub(super) async fn delete_pieces(&self, part: &str, pieces: &Pieces) {
        for name in pieces.names(part) {
            let deleted =
                timeout(REQUEST_TIME, self.api::<ConfigMap>().delete(&name, &DeleteParams::default())).await;
            if !matches!(deleted, Ok(Ok(_))) {
                return;
            }
        }
    }
}
