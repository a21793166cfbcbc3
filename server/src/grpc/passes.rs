//! What shims call to keep their remembered passes current.

use countersign_proto::v1::pass_service_server::PassService;
use countersign_proto::v1::{GetPassesRequest, GetPassesResponse};
use tonic::{Request, Response, Status};

use super::{Api, auth};

#[tonic::async_trait]
impl PassService for Api {
    async fn get_passes(
        &self,
        request: Request<GetPassesRequest>,
    ) -> Result<Response<GetPassesResponse>, Status> {
        let cluster = auth::cluster(&request)?;
        Ok(Response::new(self.app.passes(cluster, request.get_ref()).await?))
    }
}
