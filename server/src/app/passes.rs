//! Tells a shim what runs in its cluster and how the scan judged it.

use std::collections::HashSet;

use countersign_proto::v1::{GetPassesRequest, GetPassesResponse, RunningImage};
use countersign_store::ClusterId;
use prost::Message as _;

use super::{App, Error, Result};
use crate::wire;

impl App {
    pub async fn passes(&self, cluster: ClusterId, asked: &GetPassesRequest) -> Result<GetPassesResponse> {
        let revision = self.fleet.now().revision;
        let version = self.store.hear_from(cluster, &wire::storable(&asked.shim), asked.revision).await?;
        let mut response =
            GetPassesResponse { version: version.unwrap_or_default(), revision, running: Vec::new() };
        if response.version != asked.version {
            let stored = self.store.running_images(cluster, revision).await?;
            // For a large cluster this takes as long as a hundred admissions.
            response.running = tokio::task::spawn_blocking(move || running(&stored, revision))
                .await
                .map_err(Error::internal)?;
        }
        Ok(response)
    }
}

/// Lists each image once, and leaves out a verdict that a later revision may have overturned.
fn running(stored: &[(Vec<u8>, bool)], revision: i64) -> Vec<RunningImage> {
    let mut seen = HashSet::new();
    let mut images = Vec::new();
    for (encoded, still_holds) in stored {
        let scanned = GetPassesResponse::decode(encoded.as_slice()).unwrap_or_default();
        for mut image in scanned.running {
            if scanned.revision != revision && !still_holds {
                image.verdict = None;
            }
            if seen.insert(image.encode_to_vec()) {
                images.push(image);
            }
        }
    }
    images
}
