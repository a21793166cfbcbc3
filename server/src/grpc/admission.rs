//! What shims call for admission: decisions, their cluster's state, and events.

use countersign_client::CLUSTER_UID_HEADER;
use countersign_proto::v1::admission_service_server::AdmissionService;
use countersign_proto::v1::{
    ClusterState, DecideRequest, DecideResponse, ReportRequest, ReportResponse, WatchRequest,
};
use countersign_support::telemetry;
use futures::stream::BoxStream;
use tonic::{Request, Response, Status};
use tracing::Instrument as _;

use super::{Api, auth, deadline, state};
use crate::wire;

#[tonic::async_trait]
impl AdmissionService for Api {
    type WatchStream = BoxStream<'static, Result<ClusterState, Status>>;

    async fn decide(&self, request: Request<DecideRequest>) -> Result<Response<DecideResponse>, Status> {
        let span =
            tracing::info_span!("decide", otel.kind = "server", uid = wire::uid(&request.get_ref().uid));
        telemetry::continue_trace(&span, request.metadata().as_ref());
        let cluster = auth::cluster(&request)?;
        let judging = self.app.judge_images(cluster, request.get_ref(), deadline::of(&request));
        Ok(Response::new(judging.instrument(span).await?))
    }

    async fn watch(&self, request: Request<WatchRequest>) -> Result<Response<Self::WatchStream>, Status> {
        let cluster = auth::cluster(&request)?;
        let uid = request.metadata().get(CLUSTER_UID_HEADER).and_then(|uid| uid.to_str().ok());
        self.app.require_revision(request.get_ref().revoked_at).await?;
        self.app.bind_cluster(cluster, uid).await?;

        let states = state::watch(&self.app, &self.states, cluster, request.get_ref());
        Ok(Response::new(self.lasting_stream(&request, states)?))
    }

    async fn report(&self, request: Request<ReportRequest>) -> Result<Response<ReportResponse>, Status> {
        let cluster = auth::cluster(&request)?;
        self.app.record_events(cluster, request.into_inner()).await?;
        Ok(Response::new(ReportResponse {}))
    }
}
