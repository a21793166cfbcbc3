//! What shims call to report their workloads, and to read their own findings.

use countersign_proto::v1::inventory_service_server::InventoryService;
use countersign_proto::v1::{
    LendLoginsRequest, LendLoginsResponse, ListOwnFindingsRequest, SyncRequest, SyncResponse,
};
use tonic::{Request, Response, Status};

use super::reports::Findings;
use super::{Api, auth};

#[tonic::async_trait]
impl InventoryService for Api {
    type ListOwnFindingsStream = Findings;

    async fn sync(&self, request: Request<SyncRequest>) -> Result<Response<SyncResponse>, Status> {
        let cluster = auth::cluster(&request)?;
        Ok(Response::new(self.app.sync_inventory(cluster, request.into_inner()).await?))
    }

    async fn lend_logins(
        &self,
        request: Request<LendLoginsRequest>,
    ) -> Result<Response<LendLoginsResponse>, Status> {
        let requests = self.app.lend_logins(auth::cluster(&request)?, &request.get_ref().loans).await?;
        Ok(Response::new(LendLoginsResponse { requests }))
    }

    async fn list_own_findings(
        &self,
        request: Request<ListOwnFindingsRequest>,
    ) -> Result<Response<Findings>, Status> {
        let found = self.app.own_findings(auth::cluster(&request)?, request.get_ref().with_deadlines).await?;
        Ok(Response::new(self.stream_findings(auth::principal(&request)?, found)))
    }
}
