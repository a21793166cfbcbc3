//! The call behind `explain`.

use countersign_decision::WorkloadName;
use countersign_proto::v1::explain_service_server::ExplainService;
use countersign_proto::v1::{self, ExplainRequest, Outcome};
use tonic::{Request, Response, Status};

use super::{Api, convert, deadline};
use crate::app::explain::{Explain, Explanation};
use crate::wire;

#[tonic::async_trait]
impl ExplainService for Api {
    async fn explain(&self, request: Request<ExplainRequest>) -> Result<Response<v1::Explanation>, Status> {
        let due = deadline::of(&request);
        let ExplainRequest { image, cluster, namespace, workload_kind, workload_name } = request.into_inner();
        let workload = convert::given(workload_name).map(|name| WorkloadName { kind: workload_kind, name });
        let request = Explain { image, cluster: convert::given(cluster), namespace, workload };
        Ok(Response::new(match self.app.explain(&request, due).await? {
            Explanation::Skipped(skipped) => {
                v1::Explanation { outcome: Outcome::Allow.into(), skipped, ..v1::Explanation::default() }
            }
            Explanation::Judged { judged, notes } => {
                let verdicts = judged.iter().map(|judged| &judged.verdict);
                v1::Explanation { notes, ..wire::explanation(verdicts) }
            }
        }))
    }
}
