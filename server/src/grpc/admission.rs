//! What shims call.

use countersign_policy::Question;
use countersign_proto::v1::admission_service_server::AdmissionService;
use countersign_proto::v1::{
    ClusterState, DecideRequest, DecideResponse, ReportRequest, ReportResponse, WatchRequest,
};
use countersign_workload::text::{one_line, shorten};
use futures::future::join_all;
use futures::stream::BoxStream;
use tonic::{Request, Response, Status};

use super::{Api, auth, deadline, errors, events, state, wire};

#[tonic::async_trait]
impl AdmissionService for Api {
    type WatchStream = BoxStream<'static, Result<ClusterState, Status>>;

    async fn decide(&self, request: Request<DecideRequest>) -> Result<Response<DecideResponse>, Status> {
        let (snapshot, due) = (self.fleet.now(), deadline::of(&request));
        let cluster = snapshot.clusters.get(&auth::cluster(&request)?).ok_or_else(errors::unknown_token)?;
        let (policies, request) = (&snapshot.policies, request.get_ref());
        let settings = policies.settings(&cluster.labels);
        let verdicts = join_all(request.images.iter().map(|image| async move {
            let question = Question { policies, settings, image, may_resolve_tag: request.resolve_tags };
            wire::verdict(image, self.engine.judge(&question, due).await)
        }));
        self.metrics.decision();
        Ok(Response::new(DecideResponse { revision: snapshot.revision, verdicts: verdicts.await }))
    }

    async fn watch(&self, request: Request<WatchRequest>) -> Result<Response<Self::WatchStream>, Status> {
        let version = one_line(&shorten(&request.get_ref().shim_version, 64));
        Ok(Response::new(state::watch(self, auth::cluster(&request)?, version)))
    }

    async fn report(&self, request: Request<ReportRequest>) -> Result<Response<ReportResponse>, Status> {
        events::record(self, auth::cluster(&request)?, request.into_inner()).await?;
        Ok(Response::new(ReportResponse {}))
    }
}
