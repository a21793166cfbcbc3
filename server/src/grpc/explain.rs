//! The calls behind `explain` and `check --cluster`.

use countersign_decision::WorkloadName;
use countersign_proto::v1::explain_service_server::ExplainService;
use countersign_proto::v1::{self, CheckRequest, CheckResponse, ExplainRequest};
use tonic::{Request, Response, Status};

use super::{Api, convert, deadline};
use crate::app::check::{Check, CheckResult};
use crate::app::explain::Explain;
use crate::wire;

#[tonic::async_trait]
impl ExplainService for Api {
    async fn explain(&self, request: Request<ExplainRequest>) -> Result<Response<v1::Explanation>, Status> {
        let view = self.view(&request)?;
        let due = deadline::of(&request);
        let ExplainRequest { image, cluster, namespace, workload_kind, workload_name } = request.into_inner();
        let workload = convert::given(workload_name).map(|name| WorkloadName { kind: workload_kind, name });
        let container = countersign_proto::v1::Container { image, ..Default::default() };
        let request = Explain { container, cluster: convert::given(cluster), namespace, workload };
        Ok(Response::new(view.explain(&request, due).await?))
    }

    async fn check(&self, request: Request<CheckRequest>) -> Result<Response<CheckResponse>, Status> {
        let view = self.view(&request)?;
        let due = deadline::of(&request);
        let CheckRequest { cluster, namespace, images, manifests } = request.into_inner();
        let request = Check {
            cluster,
            namespace: convert::given(namespace),
            images,
            manifests: convert::files(manifests),
        };
        let CheckResult { items, problems, notes } = view.check(request, due).await?;
        let problems = problems.into_iter().map(wire::problem).collect();
        Ok(Response::new(CheckResponse { items, problems, notes: Vec::from_iter(notes) }))
    }
}
