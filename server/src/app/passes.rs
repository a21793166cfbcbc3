//! Tells a shim what runs in its cluster and how the scan judged it.

use std::collections::HashSet;

use countersign_proto::v1::{GetPassesRequest, GetPassesResponse, RunningImage};
use countersign_store::{ClusterId, LastRun};
use prost::Message as _;

use super::{App, Error, Result};
use crate::wire;

impl App {
    pub async fn passes(&self, cluster: ClusterId, asked: &GetPassesRequest) -> Result<GetPassesResponse> {
        let revision = self.fleet.now().revision;
        let version = self.store.hear_from(cluster, &wire::storable(&asked.shim), asked.revision).await?;
        let mut response =
            GetPassesResponse { version: version.unwrap_or_default(), revision, running: Vec::new() };
        // What the shim has stays good unless a change turns out to touch it, which makes a new version.
        if response.version.is_empty() || response.version == asked.version {
            return Ok(response);
        }
        let read = async {
            let stored = self.store.running_images(cluster, revision).await?;
            // These passes lack verdicts, so they get a version that makes the shim come back.
            if stored.iter().any(|run| !run.is_planned) {
                response.version += "/unplanned";
            }
            // For a large cluster this takes as long as a hundred admissions.
            let decoding = tokio::task::spawn_blocking(move || running(&stored, revision));
            response.running = decoding.await.map_err(Error::internal)?;
            Ok(response)
        };
        self.load.in_background(read).await
    }
}

/// Lists each image once, and leaves out a verdict that a later revision may have overturned.
fn running(stored: &[LastRun], revision: i64) -> Vec<RunningImage> {
    let mut seen = HashSet::new();
    let mut images = Vec::new();
    for run in stored {
        let still_holds = run.is_planned && !run.is_behind;
        let scanned = GetPassesResponse::decode(run.running.as_slice()).unwrap_or_default();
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
