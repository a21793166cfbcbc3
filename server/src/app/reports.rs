//! Adoption, findings and exceptions.

use countersign_proto::to_timestamp;
use countersign_proto::v1::report_service_server::ReportService;
use countersign_proto::v1::{
    self, GetAdoptionRequest, GetAdoptionResponse, GetScanProgressRequest, ListExceptionsRequest,
    ListExceptionsResponse, ListFindingsRequest, ScanProgress,
};
use countersign_store::{Adoption, Counts, ExceptionUse, Filter, OpenFinding, Token};
use futures::stream::{self, BoxStream, StreamExt as _};
use tonic::{Request, Response, Status};

use super::{Api, auth, errors};
use crate::wire;

pub(super) type Findings = BoxStream<'static, Result<v1::OpenFinding, Status>>;

#[tonic::async_trait]
impl ReportService for Api {
    type ListFindingsStream = Findings;

    async fn get_adoption(
        &self,
        request: Request<GetAdoptionRequest>,
    ) -> Result<Response<GetAdoptionResponse>, Status> {
        let by = one_of(&request.get_ref().by, &["cluster", "fleet", "namespace", "team", "policy"])?;
        let item = |Adoption {
                        name,
                        counts: Counts { total, passing, failing, excepted, uncovered, unknown, stale },
                    }| {
            v1::Adoption { name, total, passing, failing, excepted, uncovered, unknown, stale }
        };
        let items = self.store.adoption(by).await.map_err(errors::database)?;
        Ok(Response::new(GetAdoptionResponse { items: items.into_iter().map(item).collect() }))
    }

    async fn list_findings(
        &self,
        request: Request<ListFindingsRequest>,
    ) -> Result<Response<Findings>, Status> {
        let caller = auth::caller(&request)?;
        let ListFindingsRequest { cluster, namespace, team, policy, state, limit } = request.into_inner();
        let filter = filter([cluster, namespace, team, policy]);
        if let Some(name) = &filter.cluster
            && self.fleet.now().cluster_named(name).is_none()
        {
            return Err(errors::no_cluster(name));
        }
        let state = one_of(&state, &["failing", "excepted", "unknown"])?;
        self.findings(caller, &filter, state, Some(limit).filter(|limit| *limit > 0)).await
    }

    async fn list_exceptions(
        &self,
        _: Request<ListExceptionsRequest>,
    ) -> Result<Response<ListExceptionsResponse>, Status> {
        let item = |ExceptionUse { name, policy, reason, expires, expired, expiring, uses, last_used }| {
            v1::ExceptionUse {
                name,
                policy,
                reason,
                expires: Some(to_timestamp(expires)),
                status: if expired {
                    "expired"
                } else if expiring {
                    "expiring"
                } else {
                    "active"
                }
                .to_owned(),
                uses,
                last_used: last_used.map(to_timestamp),
            }
        };
        let items = self.store.exceptions().await.map_err(errors::database)?;
        Ok(Response::new(ListExceptionsResponse { items: items.into_iter().map(item).collect() }))
    }

    async fn get_scan_progress(
        &self,
        _: Request<GetScanProgressRequest>,
    ) -> Result<Response<ScanProgress>, Status> {
        let (workloads, awaiting_scan) = self.store.scan_progress().await.map_err(errors::database)?;
        Ok(Response::new(ScanProgress { workloads, awaiting_scan }))
    }
}

impl Api {
    pub(super) async fn findings(
        &self,
        caller: std::sync::Arc<Token>,
        filter: &Filter,
        state: &str,
        limit: Option<u32>,
    ) -> Result<Response<Findings>, Status> {
        let found = self.store.findings(filter, state, limit).await.map_err(errors::database)?;
        Ok(Response::new(auth::while_valid(&self.fleet, caller, stream::iter(found).map(finding).map(Ok))))
    }
}

/// Makes a filter of a request's cluster, namespace, team and policy.
pub(super) fn filter(parts: [String; 4]) -> Filter {
    let [cluster, namespace, team, policy] =
        parts.map(|text| Some(wire::storable(&text)).filter(|text| !text.is_empty()));
    Filter { cluster, namespace, team, policy }
}

fn finding(found: OpenFinding) -> v1::OpenFinding {
    let OpenFinding {
        cluster,
        namespace,
        kind,
        name,
        api_version,
        uid,
        team,
        policy,
        mode,
        container,
        image,
        reason,
        message,
        state,
        exception,
        since,
    } = found;
    let since = since.map(to_timestamp);
    v1::OpenFinding {
        cluster,
        namespace,
        kind,
        name,
        team,
        policy,
        mode,
        container,
        image,
        reason,
        message,
        state,
        exception,
        since,
        api_version,
        uid,
    }
}

/// The first choice is the default.
fn one_of(text: &str, choices: &[&'static str]) -> Result<&'static str, Status> {
    let found = choices.iter().copied().find(|choice| text.is_empty() || *choice == text);
    found.ok_or_else(|| Status::invalid_argument(format!("{text:?} is not one of: {}", choices.join(", "))))
}
