//! Tells a shim what runs in its cluster and how the scan judged it.

use countersign_proto::v1::pass_service_server::PassService;
use countersign_proto::v1::{GetPassesRequest, GetPassesResponse, RunningImage};
use prost::Message as _;
use tonic::{Request, Response, Status};

use super::{Api, auth, errors};
use crate::wire;

#[tonic::async_trait]
impl PassService for Api {
    async fn get_passes(
        &self,
        request: Request<GetPassesRequest>,
    ) -> Result<Response<GetPassesResponse>, Status> {
        let (cluster, asked, revision) =
            (auth::cluster(&request)?, request.get_ref(), self.fleet.now().revision);
        let version = self
            .store
            .hear_from(cluster, &wire::storable(&asked.shim), asked.revision)
            .await
            .map_err(errors::database)?;
        let mut response =
            GetPassesResponse { version: version.unwrap_or_default(), revision, running: Vec::new() };
        if response.version != asked.version {
            let stored = self.store.running_images(cluster).await.map_err(errors::database)?;
            // For a large cluster this takes as long as a hundred admissions.
            response.running = tokio::task::spawn_blocking(move || running(&stored, revision))
                .await
                .map_err(errors::internal)?;
        }
        Ok(Response::new(response))
    }
}

/// Each image once, and without a verdict that is of an earlier revision.
fn running(stored: &[Vec<u8>], revision: i64) -> Vec<RunningImage> {
    let current = |stored: &Vec<u8>| {
        let scanned = GetPassesResponse::decode(stored.as_slice()).unwrap_or_default();
        let is_current = scanned.revision == revision;
        scanned
            .running
            .into_iter()
            .map(move |image| RunningImage { verdict: image.verdict.filter(|_| is_current), ..image })
    };
    let mut seen = std::collections::HashSet::new();
    stored.iter().flat_map(current).filter(|image| seen.insert(image.encode_to_vec())).collect()
}
