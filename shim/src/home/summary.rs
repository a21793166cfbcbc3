//! The ConfigMap from which a new shim can start while the service is away.

use std::collections::BTreeMap;
use std::io::{Read as _, Write as _};

use flate2::Compression;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use tokio::time::timeout;

use super::{Home, NAME, REQUEST_TIME};
use crate::kubernetes::{MANAGER, cause, metadata};

/// A ConfigMap holds 1 MiB.
const SUMMARY_BYTES: usize = 900 << 10;
const UNPACKED_BYTES: u64 = 64 << 20;

impl Home {
    /// A part of the summary.
    pub async fn read(&self, part: &str) -> Option<Vec<u8>> {
        let summary = timeout(REQUEST_TIME, self.api::<ConfigMap>().get(NAME)).await.ok()?.ok()?;
        let packed = summary
            .binary_data
            .filter(|_| summary.data.is_some_and(|data| data.get("fleet") == Some(&self.fleet)))?
            .remove(part)?;
        let mut content = Vec::new();
        flate2::read::GzDecoder::new(packed.0.as_slice())
            .take(UNPACKED_BYTES)
            .read_to_end(&mut content)
            .ok()
            .map(|_| content)
    }

    /// Parts come in order of importance, and those that do not fit are left out.
    pub async fn write(&self, parts: &[(&str, Vec<u8>)]) -> anyhow::Result<()> {
        let (mut packed, mut bytes) = (BTreeMap::new(), 0);
        for (name, content) in parts {
            let content = pack(content)?;
            bytes += content.len();
            packed.extend((bytes <= SUMMARY_BYTES).then(|| ((*name).to_owned(), ByteString(content))));
        }
        let data = Some([("fleet".to_owned(), self.fleet.clone())].into());
        let summary = Patch::Apply(ConfigMap {
            metadata: metadata(NAME),
            data,
            binary_data: Some(packed),
            immutable: None,
        });
        self.patch_summary(&PatchParams::apply(MANAGER).force(), &summary).await
    }

    /// Replaces one part of the summary, if it fits, and touches no other.
    pub async fn amend(&self, part: &str, content: &[u8]) -> anyhow::Result<()> {
        let packed = Some(pack(content)?).filter(|packed| packed.len() <= SUMMARY_BYTES);
        let binary_data = packed.map(|packed| [(part.to_owned(), ByteString(packed))].into());
        let how = PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() };
        self.patch_summary(&how, &Patch::Merge(ConfigMap { binary_data, ..ConfigMap::default() })).await
    }

    async fn patch_summary(&self, how: &PatchParams, patch: &Patch<ConfigMap>) -> anyhow::Result<()> {
        let written = timeout(REQUEST_TIME, self.api::<ConfigMap>().patch(NAME, how, patch)).await?;
        written.map(drop).map_err(|error| anyhow::anyhow!(cause(&error)))
    }
}

fn pack(content: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), Compression::fast());
    packer.write_all(content)?;
    packer.finish()
}
