//! Finds out who is calling, and turns away whoever may not, before a request's body is read.

use std::sync::Arc;
use std::time::Duration;

use countersign_client::CLUSTER_UID_HEADER;
use countersign_proto::{MAX_AUDIT_MESSAGE_BYTES, MESSAGE_HEADER};
use countersign_store::{ClusterId, Role};
use futures::stream::{self, BoxStream, Stream, StreamExt as _};
use http::request::Parts;
use tonic::Status;

use super::Api;
use super::connections::Farewell;
use crate::app::access::{Caller, Principal, Right};
use crate::app::{App, Error, View};
use crate::fleet::Fleet;

const OPEN_SERVICES: [&str; 3] = [
    "grpc.health.v1.Health",
    "grpc.reflection.v1.ServerReflection",
    "grpc.reflection.v1alpha.ServerReflection",
];
const EXPIRY_CHECK: Duration = Duration::from_secs(1);

/// None for a call that needs no token. Whatever is not named here, a new call included, is for admins alone.
fn right_for(service: &str, method: &str) -> Option<Right> {
    if OPEN_SERVICES.contains(&service) {
        return None;
    }
    Some(match (service.trim_start_matches("countersign.v1."), method) {
        ("IdentityService", "ListProviders" | "BeginLogin" | "GetIdToken" | "EndLogin") => return None,
        ("IdentityService", "WhoAmI") => Right::BeKnown,
        ("AdmissionService" | "InventoryService" | "ObjectService" | "PassService", _) => {
            Right::SpeakForCluster
        }
        ("DocumentService", "ListDocuments")
        | ("ClusterService", "ListClusters")
        | ("EventService", "ListEvents")
        | ("ExplainService", "Explain" | "Check")
        | ("AuditService", "ListPastExceptions" | "ListBreakGlass")
        | ("ImageService", "ListImages" | "GroupImages" | "ListRuns" | "GetGaps")
        | ("RequestService", "ListRequests")
        | ("RolloutService", "ListWaves")
        | (
            "ReportService",
            "GetAdoption" | "ListFindings" | "ListExceptions" | "GetScanProgress" | "GetReadiness"
            | "CheckFilter",
        ) => Right::View,
        ("DocumentService", "ListRevisions")
        | ("AuditService", "ListAudit")
        | ("ImageService", "GetDiscoveryProgress" | "Suggest") => Right::ViewFleet,
        ("RequestService", "RequestException") => Right::RequestException,
        ("DocumentService", "Apply" | "Delete" | "Rollback")
        | ("RolloutService", "Promote" | "Demote" | "Revoke")
        | ("ClusterService", "LabelCluster") => Right::Plan,
        ("ClusterService", "AddCluster") => Right::Enrol,
        _ => Right::Administer,
    })
}

/// Puts the principal into a request that needs one.
pub(super) async fn admit(app: &App, request: &mut Parts) -> Result<(), Error> {
    let (service, method) = request.uri.path().trim_start_matches('/').split_once('/').unwrap_or_default();
    let Some(right) = right_for(service, method) else { return Ok(()) };
    let header = |name| request.headers.get(name).and_then(|value| value.to_str().ok());
    let bearer = header("authorization").and_then(|header| header.strip_prefix("Bearer "));
    let principal = app.authenticate(bearer.ok_or(Error::UnknownToken)?).await?;
    principal.require(right)?;
    if let Role::Cluster(id) = principal.role {
        let snapshot = app.fleet.now();
        let cluster = snapshot.clusters.get(&id).ok_or(Error::UnknownToken)?;
        if cluster.uid.as_deref().is_some_and(|uid| header(CLUSTER_UID_HEADER) != Some(uid)) {
            return Err(Error::JoinFileInUse(cluster.name.clone()));
        }
    }
    if matches!(right, Right::RequestException | Right::Plan | Right::Enrol | Right::Administer) {
        tracing::info!(author = principal.name, "called {method}");
    }
    request.extensions.insert(Arc::new(principal));
    Ok(())
}

impl Api {
    pub(super) fn view<T>(&self, request: &tonic::Request<T>) -> Result<View<'_>, Error> {
        self.app.view(principal(request)?.as_ref())
    }

    /// Makes a stream that has no end of its own last while the caller's token and connection do.
    pub(super) fn lasting_stream<R, T: Send + 'static>(
        &self,
        request: &tonic::Request<R>,
        items: impl Stream<Item = Result<T, Status>> + Send + 'static,
    ) -> Result<BoxStream<'static, Result<T, Status>>, Error> {
        let Farewell(farewell) = request.extensions().get().cloned().unwrap_or_default();
        Ok(while_valid(&self.app.fleet, principal(request)?, items.take_until(farewell.cancelled_owned())))
    }
}

pub(super) fn principal<T>(request: &tonic::Request<T>) -> Result<Arc<Principal>, Error> {
    request.extensions().get().cloned().ok_or(Error::UnknownToken)
}

pub(super) fn cluster<T>(request: &tonic::Request<T>) -> Result<ClusterId, Error> {
    principal(request)?.role.cluster().ok_or(Error::UnknownToken)
}

/// The principal, and what it says of its change.
pub(super) fn caller<T>(request: &tonic::Request<T>) -> Result<Caller, Error> {
    let unfit =
        || Error::input(format!("a message is UTF-8 of up to {MAX_AUDIT_MESSAGE_BYTES} bytes, with no NUL"));
    let bytes = request.metadata().get_bin(MESSAGE_HEADER).map(|value| value.to_bytes());
    let bytes = bytes.transpose().map_err(|_| unfit())?.unwrap_or_default();
    let message = String::from_utf8(bytes.into()).map_err(|_| unfit())?;
    if message.len() > MAX_AUDIT_MESSAGE_BYTES || message.contains('\0') {
        return Err(unfit());
    }
    Ok(Caller { principal: principal(request)?, message })
}

/// Ends a stream, with an error, when its token or grant is withdrawn or runs out.
pub(super) fn while_valid<T: Send + 'static>(
    fleet: &Arc<Fleet>,
    principal: Arc<Principal>,
    items: impl Stream<Item = Result<T, Status>> + Send + 'static,
) -> BoxStream<'static, Result<T, Status>> {
    let start = (items.boxed(), fleet.subscribe(), principal);
    let items = stream::try_unfold(start, |(mut items, mut snapshots, principal)| async move {
        loop {
            let snapshot = Arc::clone(&snapshots.borrow_and_update());
            if !principal.holds_in(&snapshot) {
                return Err(Status::from(Error::UnknownToken));
            }
            let can_expire = principal.can_expire_in(&snapshot);
            drop(snapshot);
            tokio::select! {
                biased;
                Ok(()) = snapshots.changed() => {}
                item = items.next() => return Ok(Option::transpose(item)?.map(|item| (item, (items, snapshots, principal)))),
                () = tokio::time::sleep(EXPIRY_CHECK), if can_expire => {}
            }
        }
    });
    items.boxed()
}
