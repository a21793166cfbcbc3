//! What shims call for ValidatingAdmissionPolicies.

use countersign_proto::v1::object_service_server::ObjectService;
use countersign_proto::v1::{
    JudgeObjectsRequest, JudgeObjectsResponse, ReportNativeRequest, ReportNativeResponse, ReviewRequest,
    ReviewResponse,
};
use tonic::{Request, Response, Status};
use tracing::Instrument as _;

use super::{Api, auth};
use crate::wire;

#[tonic::async_trait]
impl ObjectService for Api {
    async fn review(&self, request: Request<ReviewRequest>) -> Result<Response<ReviewResponse>, Status> {
        let span =
            tracing::info_span!("review", otel.kind = "server", uid = wire::uid(&request.get_ref().uid));
        countersign_support::telemetry::continue_trace(&span, request.metadata().as_ref());
        let cluster = auth::cluster(&request)?;
        Ok(Response::new(self.app.review(cluster, request.into_inner()).instrument(span).await?))
    }

    async fn judge_objects(
        &self,
        request: Request<JudgeObjectsRequest>,
    ) -> Result<Response<JudgeObjectsResponse>, Status> {
        let cluster = auth::cluster(&request)?;
        self.app.judge_objects(cluster, request.into_inner()).await?;
        Ok(Response::new(JudgeObjectsResponse {}))
    }

    async fn report_native(
        &self,
        request: Request<ReportNativeRequest>,
    ) -> Result<Response<ReportNativeResponse>, Status> {
        let cluster = auth::cluster(&request)?;
        self.app.report_native(cluster, request.get_ref()).await?;
        Ok(Response::new(ReportNativeResponse {}))
    }
}
