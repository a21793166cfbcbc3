//! What shims call to keep their remembered passes current.

use countersign_proto::v1::pass_service_server::PassService;
use countersign_proto::v1::{GetPassesRequest, GetPassesResponse, PassesVersion, WatchPassesRequest};
use futures::StreamExt as _;
use futures::stream::BoxStream;
use tonic::{Request, Response, Status};

use super::{Api, auth};

#[tonic::async_trait]
impl PassService for Api {
    type WatchPassesStream = BoxStream<'static, Result<PassesVersion, Status>>;

    async fn watch_passes(
        &self,
        request: Request<WatchPassesRequest>,
    ) -> Result<Response<Self::WatchPassesStream>, Status> {
        let versions = self.app.pass_versions.of(auth::cluster(&request)?);
        Ok(Response::new(
            self.lasting_stream(&request, versions.map(|version| Ok(PassesVersion { version })))?,
        ))
    }

    async fn get_passes(
        &self,
        request: Request<GetPassesRequest>,
    ) -> Result<Response<GetPassesResponse>, Status> {
        let cluster = auth::cluster(&request)?;
        Ok(Response::new(self.app.passes(cluster, request.get_ref()).await?))
    }
}
