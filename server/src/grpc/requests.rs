//! The calls that ask for exceptions, and answer.

use countersign_decision::WorkloadName;
use countersign_proto::to_timestamp;
use countersign_proto::v1::request_service_server::RequestService;
use countersign_proto::v1::{
    self, AnswerRequestRequest, ListRequestsRequest, ListRequestsResponse, RequestExceptionRequest,
    RequestResponse,
};
use tonic::{Request, Response, Status};

use super::{Api, auth, convert};
use crate::app::Error;
use crate::app::exceptions::{ExceptionRequest, ListedRequest, Requested};

#[tonic::async_trait]
impl RequestService for Api {
    async fn request_exception(
        &self,
        request: Request<RequestExceptionRequest>,
    ) -> Result<Response<RequestResponse>, Status> {
        let caller = auth::caller(&request)?;
        let request = request.into_inner();
        let workload = WorkloadName { kind: request.workload_kind, name: request.workload_name };
        let request = ExceptionRequest {
            policy: request.policy,
            namespace: request.namespace,
            clusters: request.clusters,
            workload: Some(workload).filter(|workload| *workload != WorkloadName::default()),
            images: request.images,
            reason: request.reason,
            expires: convert::time(request.expires)?
                .ok_or_else(|| Error::input("say when the exception is to end"))?,
        };
        Ok(response(self.app.request_exception(&caller, &request).await?))
    }

    async fn answer_request(
        &self,
        request: Request<AnswerRequestRequest>,
    ) -> Result<Response<RequestResponse>, Status> {
        let caller = auth::caller(&request)?;
        let AnswerRequestRequest { name, approve } = request.get_ref();
        Ok(response(self.app.answer_request(&caller, name, *approve).await?))
    }

    async fn list_requests(
        &self,
        request: Request<ListRequestsRequest>,
    ) -> Result<Response<ListRequestsResponse>, Status> {
        let view = self.view(&request)?;
        let requests = view.requests(convert::limit(request.get_ref().limit)).await?;
        Ok(Response::new(ListRequestsResponse { items: requests.into_iter().map(listed).collect() }))
    }
}

fn response(Requested { request, warnings }: Requested) -> Response<RequestResponse> {
    Response::new(RequestResponse { request: Some(listed(request)), warnings })
}

fn listed(ListedRequest { stored, policy, scope, reason }: ListedRequest) -> v1::ExceptionRequest {
    v1::ExceptionRequest {
        name: stored.name,
        status: stored.status.as_str().to_owned(),
        team: stored.team,
        policy,
        scope,
        reason,
        expires: Some(to_timestamp(stored.expires)),
        requester: stored.requester,
        requested: Some(to_timestamp(stored.requested_at)),
        answered_by: stored.answered_by,
        answer: stored.answer,
    }
}
