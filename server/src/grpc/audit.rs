//! The calls that list changes, past exceptions and break-glass grants.

use countersign_proto::to_timestamp;
use countersign_proto::v1::audit_service_server::AuditService;
use countersign_proto::v1::{
    self, ListAuditRequest, ListBreakGlassResponse, ListExceptionsRequest, ListPastExceptionsResponse,
};
use countersign_store::{AuditEntry, BreakGlassGrant, PastException};
use futures::stream::{self, BoxStream, StreamExt as _};
use tonic::{Request, Response, Status};

use super::{Api, auth, convert};
use crate::app::exceptions::EndedException;
use crate::app::reports::filter;

#[tonic::async_trait]
impl AuditService for Api {
    type ListAuditStream = BoxStream<'static, Result<v1::AuditEntry, Status>>;

    async fn list_audit(
        &self,
        request: Request<ListAuditRequest>,
    ) -> Result<Response<Self::ListAuditStream>, Status> {
        let principal = auth::principal(&request)?;
        let view = self.view(&request)?;
        let ListAuditRequest { since, limit } = request.into_inner();
        let entries = view.audit(convert::time(since)?, None, convert::limit(limit)).await?;
        Ok(Response::new(auth::while_valid(
            &self.app.fleet,
            principal,
            stream::iter(entries).map(entry).map(Ok),
        )))
    }

    async fn list_past_exceptions(
        &self,
        request: Request<ListExceptionsRequest>,
    ) -> Result<Response<ListPastExceptionsResponse>, Status> {
        let view = self.view(&request)?;
        let ListExceptionsRequest { cluster, namespace, team, policy } = request.into_inner();
        let ended = view.past_exceptions(&filter(&cluster, &namespace, &team, &policy)).await?;
        Ok(Response::new(ListPastExceptionsResponse {
            items: ended.into_iter().map(past_exception).collect(),
        }))
    }

    async fn list_break_glass(
        &self,
        request: Request<ListExceptionsRequest>,
    ) -> Result<Response<ListBreakGlassResponse>, Status> {
        let view = self.view(&request)?;
        let ListExceptionsRequest { cluster, namespace, team, policy } = request.into_inner();
        let grants = view.break_glass_grants(&filter(&cluster, &namespace, &team, &policy)).await?;
        Ok(Response::new(ListBreakGlassResponse { items: grants.into_iter().map(grant).collect() }))
    }
}

fn entry(AuditEntry { time, actor, action, subject, message, revision }: AuditEntry) -> v1::AuditEntry {
    v1::AuditEntry { time: Some(to_timestamp(time)), actor, action, subject, message, revision }
}

fn past_exception(EndedException { name, policy, scope, version }: EndedException) -> v1::PastException {
    let PastException { reason, author, since, until, status, teams, .. } = version;
    let (since, until) = (Some(to_timestamp(since)), Some(to_timestamp(until)));
    v1::PastException { name, policy, reason, scope, author, since, until, status, teams }
}

fn grant(grant: BreakGlassGrant) -> v1::BreakGlassGrant {
    let BreakGlassGrant { cluster, namespace, kind, name, team, username, reason, since, expires } = grant;
    let (since, expires) = (Some(to_timestamp(since)), Some(to_timestamp(expires)));
    v1::BreakGlassGrant { cluster, namespace, kind, name, team, user: username, reason, since, expires }
}
