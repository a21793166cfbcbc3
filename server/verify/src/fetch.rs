//! Collects what is attached to a digest, in both of cosign's formats. Nothing here is trusted yet.

use std::collections::BTreeMap;

use bytes::Bytes;
use countersign_policy::Fault;
use countersign_workload::{Digest, Repository};
use futures::{StreamExt as _, stream};

use crate::limits;
use crate::registry::oci::{self, Descriptor};
use crate::registry::{Client, ReadError};

const BUNDLE_MEDIA_TYPE: &str = "application/vnd.dev.sigstore.bundle";

/// The signatures of one digest, fetched once for every authority.
pub struct Attached {
    pub(crate) digest: Digest,
    pub(crate) legacy: Found,
    pub(crate) bundles: Found,
}

/// What was found in one format. One bad item does not hide the others.
#[derive(Default)]
pub(crate) struct Found {
    pub layers: Vec<Layer>,
    pub malformed: Vec<String>,
    /// Set if there may be more than was read.
    pub fault: Option<Fault>,
}

pub(crate) struct Layer {
    pub content: Bytes,
    pub annotations: BTreeMap<String, String>,
}

pub async fn fetch(client: &Client, repository: &Repository, digest: &Digest) -> Attached {
    let (legacy, bundles) =
        tokio::join!(legacy(client, repository, digest), bundles(client, repository, digest));
    Attached { digest: digest.clone(), legacy, bundles }
}

async fn legacy(client: &Client, repository: &Repository, digest: &Digest) -> Found {
    let mut found = Found::default();
    let tag = format!("{}-{}.sig", digest.algorithm(), digest.hex());
    if let Some(Some(manifest)) = found.note(client.manifest_by_tag(repository, &tag).await) {
        found.download(client, repository, manifest.layers).await;
    }
    found
}

async fn bundles(client: &Client, repository: &Repository, digest: &Digest) -> Found {
    let mut found = Found::default();
    let Some(referrers) = found.note(client.referrers(repository, digest).await) else { return found };
    if referrers.cut_short {
        found.malformed.push(format!("The list of referrers has more than {} pages", limits::REFERRER_PAGES));
    }
    let candidates = found.newest(referrers.manifests.into_iter().filter(may_be_bundle).collect());
    let read = |referrer: Descriptor| async move {
        let manifest = client.manifest(repository, &referrer.digest()?).await?;
        Ok(manifest.layers.into_iter().find(|layer| layer.media_type.starts_with(BUNDLE_MEDIA_TYPE)))
    };
    let results: Vec<_> =
        stream::iter(candidates).map(read).buffered(limits::PARALLEL_REQUESTS).collect().await;
    let layers = results.into_iter().filter_map(|result| found.note(result)?).collect();
    found.download(client, repository, layers).await;
    found
}

/// cosign's fallback index gives the type of the empty config, so only the layers can tell.
fn may_be_bundle(referrer: &Descriptor) -> bool {
    let kind = referrer.artifact_type.as_deref().unwrap_or_default();
    kind.is_empty() || kind.starts_with(BUNDLE_MEDIA_TYPE) || oci::PLACEHOLDER_TYPES.contains(&kind)
}

impl Found {
    fn note<T>(&mut self, result: Result<T, ReadError>) -> Option<T> {
        match result {
            Ok(value) => return Some(value),
            Err(ReadError::Fault(fault)) => self.fault = Some(fault),
            Err(ReadError::Malformed(detail)) => self.malformed.push(detail),
        }
        None
    }

    /// Signers append, so the end of a list is the newest.
    fn newest(&mut self, listed: Vec<Descriptor>) -> Vec<Descriptor> {
        if listed.len() > limits::SIGNATURES {
            self.malformed.push(format!(
                "Only the last {} of {} signatures were read",
                limits::SIGNATURES,
                listed.len()
            ));
        }
        let skipped = listed.len().saturating_sub(limits::SIGNATURES);
        listed.into_iter().skip(skipped).collect()
    }

    async fn download(&mut self, client: &Client, repository: &Repository, listed: Vec<Descriptor>) {
        let mut listed = self.newest(listed);
        // Smallest first, so that large attachments cannot use up the room that a signature needs.
        listed.sort_by_key(|layer| layer.size);
        let mut room = limits::TOTAL_BLOB_BYTES;
        listed.retain(|layer| {
            let fits = layer.size <= room.min(limits::BLOB_BYTES);
            if fits {
                room -= layer.size;
            } else {
                self.malformed.push(format!("An attachment of {} bytes is over the size limit", layer.size));
            }
            fits
        });
        let read = |layer: Descriptor| async move {
            Ok(Layer { content: client.blob(repository, &layer).await?, annotations: layer.annotations })
        };
        let results: Vec<_> =
            stream::iter(listed).map(read).buffered(limits::PARALLEL_REQUESTS).collect().await;
        self.layers = results.into_iter().filter_map(|result| self.note(result)).collect();
    }
}
