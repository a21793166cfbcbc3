//! The calls that list adoption, findings and exceptions.

use std::sync::Arc;

use countersign_proto::to_timestamp;
use countersign_proto::v1::report_service_server::ReportService;
use countersign_proto::v1::{
    self, GetAdoptionRequest, GetAdoptionResponse, GetScanProgressRequest, ListExceptionsRequest,
    ListExceptionsResponse, ListFindingsRequest, ScanProgress,
};
use countersign_store::{Adoption, Counts, ExceptionUse, OpenFinding, Token};
use futures::stream::{self, BoxStream, StreamExt as _};
use tonic::{Request, Response, Status};

use super::{Api, auth, convert};
use crate::app::Error;
use crate::app::reports::{DIMENSIONS, FINDING_STATES, filter};

pub(super) type Findings = BoxStream<'static, Result<v1::OpenFinding, Status>>;

#[tonic::async_trait]
impl ReportService for Api {
    type ListFindingsStream = Findings;

    async fn get_adoption(
        &self,
        request: Request<GetAdoptionRequest>,
    ) -> Result<Response<GetAdoptionResponse>, Status> {
        let by = one_of(&request.get_ref().by, &DIMENSIONS)?;
        let items = self.app.adoption(by).await?;
        Ok(Response::new(GetAdoptionResponse { items: items.into_iter().map(adoption).collect() }))
    }

    async fn list_findings(
        &self,
        request: Request<ListFindingsRequest>,
    ) -> Result<Response<Findings>, Status> {
        let caller = auth::caller(&request)?;
        let ListFindingsRequest { cluster, namespace, team, policy, state, limit } = request.into_inner();
        let state = one_of(&state, &FINDING_STATES)?;
        let filter = filter(&cluster, &namespace, &team, &policy);
        self.app.require_cluster(&filter)?;
        let found = self.app.findings(&filter, state, convert::limit(limit)).await?;
        Ok(Response::new(self.stream_findings(caller, found)))
    }

    async fn list_exceptions(
        &self,
        _: Request<ListExceptionsRequest>,
    ) -> Result<Response<ListExceptionsResponse>, Status> {
        let items = self.app.exceptions().await?;
        Ok(Response::new(ListExceptionsResponse { items: items.into_iter().map(exception_use).collect() }))
    }

    async fn get_scan_progress(
        &self,
        _: Request<GetScanProgressRequest>,
    ) -> Result<Response<ScanProgress>, Status> {
        let (workloads, awaiting_scan) = self.app.scan_progress().await?;
        Ok(Response::new(ScanProgress { workloads, awaiting_scan }))
    }
}

impl Api {
    pub(super) fn stream_findings(&self, caller: Arc<Token>, found: Vec<OpenFinding>) -> Findings {
        auth::while_valid(&self.app.fleet, caller, stream::iter(found).map(finding).map(Ok))
    }
}

fn adoption(Adoption { name, counts }: Adoption) -> v1::Adoption {
    let Counts { total, passing, failing, excepted, uncovered, unknown, stale } = counts;
    v1::Adoption { name, total, passing, failing, excepted, uncovered, unknown, stale }
}

fn exception_use(exception: ExceptionUse) -> v1::ExceptionUse {
    let ExceptionUse { name, policy, reason, expires, expired, expiring, uses, last_used } = exception;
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
    }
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
fn one_of(text: &str, choices: &[&'static str]) -> Result<&'static str, Error> {
    let found = choices.iter().copied().find(|choice| text.is_empty() || *choice == text);
    found.ok_or_else(|| Error::input(format!("{text:?} is not one of: {}", choices.join(", "))))
}
