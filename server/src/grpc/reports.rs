//! The calls that list adoption, findings and exceptions.

use std::sync::Arc;

use countersign_proto::to_timestamp;
use countersign_proto::v1::report_service_server::ReportService;
use countersign_proto::v1::{
    self, CheckFilterRequest, CheckFilterResponse, GetAdoptionRequest, GetAdoptionResponse,
    GetReadinessRequest, GetReadinessResponse, GetScanProgressRequest, ListExceptionsRequest,
    ListExceptionsResponse, ListFindingsRequest, ScanProgress,
};
use countersign_store::{Adoption, Counts, ExceptionUse, OpenFinding, Readiness};
use futures::stream::{self, BoxStream, StreamExt as _};
use tonic::{Request, Response, Status};

use super::{Api, auth, convert};
use crate::app::access::Principal;
use crate::app::adoption::PacedAdoption;
use crate::app::exceptions::ListedException;
use crate::app::readiness::NotedReadiness;
use crate::app::reports::{DIMENSIONS, FINDING_STATES, filter};

pub(super) type Findings = BoxStream<'static, Result<v1::OpenFinding, Status>>;

#[tonic::async_trait]
impl ReportService for Api {
    type ListFindingsStream = Findings;

    async fn get_adoption(
        &self,
        request: Request<GetAdoptionRequest>,
    ) -> Result<Response<GetAdoptionResponse>, Status> {
        let view = self.view(&request)?;
        let by = convert::one_of(&request.get_ref().by, &DIMENSIONS)?;
        let items = view.adoption(by, &request.get_ref().clusters).await?;
        Ok(Response::new(GetAdoptionResponse { items: items.into_iter().map(adoption).collect() }))
    }

    async fn list_findings(
        &self,
        request: Request<ListFindingsRequest>,
    ) -> Result<Response<Findings>, Status> {
        let principal = auth::principal(&request)?;
        let view = self.view(&request)?;
        let ListFindingsRequest { cluster, namespace, team, policy, state, limit } = request.into_inner();
        let state = convert::one_of(&state, &FINDING_STATES)?;
        let filter = filter(&cluster, &namespace, &team, &policy);
        view.require_cluster(&filter).await?;
        let found = view.findings(&filter, state, convert::limit(limit)).await?;
        Ok(Response::new(self.stream_findings(principal, found)))
    }

    async fn list_exceptions(
        &self,
        request: Request<ListExceptionsRequest>,
    ) -> Result<Response<ListExceptionsResponse>, Status> {
        let view = self.view(&request)?;
        let ListExceptionsRequest { cluster, namespace, team, policy } = request.into_inner();
        let items = view.exceptions(&filter(&cluster, &namespace, &team, &policy)).await?;
        Ok(Response::new(ListExceptionsResponse { items: items.into_iter().map(exception_use).collect() }))
    }

    async fn get_readiness(
        &self,
        request: Request<GetReadinessRequest>,
    ) -> Result<Response<GetReadinessResponse>, Status> {
        let view = self.view(&request)?;
        let GetReadinessRequest { policy, clusters } = request.into_inner();
        let items = view.readiness(convert::given(policy).as_deref(), &clusters).await?;
        Ok(Response::new(GetReadinessResponse { items: items.into_iter().map(readiness).collect() }))
    }

    async fn check_filter(
        &self,
        request: Request<CheckFilterRequest>,
    ) -> Result<Response<CheckFilterResponse>, Status> {
        let view = self.view(&request)?;
        let CheckFilterRequest { namespace, team, policy } = request.into_inner();
        let warnings = view.check_filter(&filter("", &namespace, &team, &policy)).await?;
        Ok(Response::new(CheckFilterResponse { warnings }))
    }

    async fn get_scan_progress(
        &self,
        request: Request<GetScanProgressRequest>,
    ) -> Result<Response<ScanProgress>, Status> {
        let view = self.view(&request)?;
        let (workloads, awaiting_scan) = view.scan_progress().await?;
        Ok(Response::new(ScanProgress { workloads, awaiting_scan }))
    }
}

impl Api {
    pub(super) fn stream_findings(&self, principal: Arc<Principal>, found: Vec<OpenFinding>) -> Findings {
        auth::while_valid(&self.app.fleet, principal, stream::iter(found).map(finding).map(Ok))
    }
}

fn adoption(PacedAdoption { adoption, percent, weekly_change, done_on }: PacedAdoption) -> v1::Adoption {
    let Adoption { name, counts } = adoption;
    let Counts { total, passing, failing, excepted, uncovered, unknown, stale } = counts;
    let done_on = done_on.map(|day| day.to_string());
    v1::Adoption {
        name,
        total,
        passing,
        failing,
        excepted,
        uncovered,
        unknown,
        stale,
        percent,
        weekly_change,
        done_on,
    }
}

fn readiness(NotedReadiness { readiness, notes }: NotedReadiness) -> v1::Readiness {
    let Readiness { policy, cluster, mode, ready, reasons, .. } = readiness;
    v1::Readiness { policy, cluster, mode, ready, reasons, notes }
}

fn exception_use(ListedException { usage, scope, holders, .. }: ListedException) -> v1::ExceptionUse {
    let ExceptionUse { name, policy, reason, expires, expired, expiring, uses, last_used } = usage;
    let status = if expired {
        "expired"
    } else if expiring {
        "expiring"
    } else {
        "active"
    };
    v1::ExceptionUse {
        name,
        policy,
        reason,
        expires: Some(to_timestamp(expires)),
        status: status.to_owned(),
        uses,
        last_used: last_used.map(to_timestamp),
        scope,
        teams: Vec::from_iter(holders.teams),
        workloads: Vec::from_iter(holders.workloads),
    }
}

fn finding(found: OpenFinding) -> v1::OpenFinding {
    v1::OpenFinding {
        cluster: found.cluster,
        namespace: found.namespace,
        kind: found.kind,
        name: found.name,
        team: found.team,
        policy: found.policy,
        mode: found.mode,
        container: found.container,
        image: found.image,
        reason: found.reason,
        message: found.message,
        state: found.state,
        exception: found.exception,
        since: found.since.map(to_timestamp),
        api_version: found.api_version,
        uid: found.uid,
        verdict: found.verdict,
        denies_restart: found.denies_restart,
        checked: found.checked.map(to_timestamp),
        unchecked: found.unchecked,
        exception_ends: found.exception_ends.map(to_timestamp),
    }
}
