//! How bytes are kept in a ConfigMap.

use std::io::{Read as _, Write as _};

use anyhow::ensure;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;
use tokio::task::spawn_blocking;

/// A ConfigMap holds 1 MiB.
pub(super) const CONFIG_MAP_BYTES: usize = 900 << 10;
const UNPACKED_BYTES: u64 = 256 << 20;
const KEY: &str = "content";

pub(super) async fn pack(content: Vec<u8>) -> anyhow::Result<Vec<u8>> {
    ensure!(content.len() as u64 <= UNPACKED_BYTES, "it is over {} MiB", UNPACKED_BYTES >> 20);
    let compress = move || {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&content)?;
        encoder.finish()
    };
    Ok(spawn_blocking(compress).await??)
}

/// Gives all of the content or none, since a protobuf that is cut short may still decode.
pub(super) async fn unpack(packed: Vec<u8>) -> anyhow::Result<Vec<u8>> {
    let decompress = move || {
        let mut content = Vec::new();
        GzDecoder::new(packed.as_slice()).take(UNPACKED_BYTES + 1).read_to_end(&mut content)?;
        ensure!(content.len() as u64 <= UNPACKED_BYTES, "it is over {} MiB", UNPACKED_BYTES >> 20);
        Ok(content)
    };
    spawn_blocking(decompress).await?
}

/// A ConfigMap with this content alone. It lacks the shim's usual label, by which ConfigMaps are listed
/// whole at each break glass.
pub(super) fn holder(name: &str, label: &str, value: &str, content: Vec<u8>) -> ConfigMap {
    ConfigMap {
        metadata: ObjectMeta {
            name: Some(name.to_owned()),
            labels: Some([(label.to_owned(), value.to_owned())].into()),
            ..ObjectMeta::default()
        },
        binary_data: Some([(KEY.to_owned(), ByteString(content))].into()),
        ..ConfigMap::default()
    }
}

pub(super) fn content_of(holder: ConfigMap) -> Vec<u8> {
    holder.binary_data.unwrap_or_default().remove(KEY).unwrap_or_default().0
}
