//! Decides who is calling, and whether they may, before a request's body is read.

use std::sync::Arc;
use std::time::Duration;

use countersign_client::CLUSTER_UID_HEADER;
use countersign_proto::{MAX_AUDIT_MESSAGE_BYTES, MESSAGE_HEADER};
use countersign_store::{Author, ClusterId, Role, Token};
use futures::stream::{self, BoxStream, Stream, StreamExt as _};
use tonic::Status;
use tonic::body::Body;
use tower_http::validate_request::ValidateRequest;

use crate::app::Error;
use crate::fleet::Fleet;
use crate::token;

const OPEN_SERVICES: [&str; 3] = [
    "grpc.health.v1.Health",
    "grpc.reflection.v1.ServerReflection",
    "grpc.reflection.v1alpha.ServerReflection",
];
const EXPIRY_CHECK: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Gate(pub Arc<Fleet>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Audience {
    Clusters,
    Viewers,
    Enrollers,
    Admins,
}

/// Whatever is not named here, a new call included, is for admins alone.
fn audience(service: &str, method: &str) -> Audience {
    match (service.trim_start_matches("countersign.v1."), method) {
        ("AdmissionService" | "InventoryService" | "ObjectService" | "PassService", _) => Audience::Clusters,
        ("DocumentService", "ListDocuments" | "ListRevisions")
        | ("ClusterService", "ListClusters")
        | ("EventService", "ListEvents")
        | ("ExplainService", "Explain")
        | ("AuditService", "ListAudit" | "ListPastExceptions" | "ListBreakGlass")
        | (
            "ImageService",
            "ListImages" | "GroupImages" | "ListRuns" | "GetGaps" | "GetDiscoveryProgress" | "Suggest",
        )
        | (
            "ReportService",
            "GetAdoption" | "ListFindings" | "ListExceptions" | "GetScanProgress" | "GetReadiness"
            | "CheckFilter",
        ) => Audience::Viewers,
        ("ClusterService", "AddCluster") => Audience::Enrollers,
        _ => Audience::Admins,
    }
}

impl<B> ValidateRequest<B> for Gate {
    type ResponseBody = Body;

    fn validate(&mut self, request: &mut http::Request<B>) -> Result<(), http::Response<Body>> {
        let token = self.admit(request).map_err(|error| Status::from(error).into_http())?;
        if let Some(token) = token {
            request.extensions_mut().insert(token);
        }
        Ok(())
    }
}

impl Gate {
    fn admit<B>(&self, request: &http::Request<B>) -> Result<Option<Arc<Token>>, Error> {
        let (service, method) =
            request.uri().path().trim_start_matches('/').split_once('/').unwrap_or_default();
        if OPEN_SERVICES.contains(&service) {
            return Ok(None);
        }
        let (snapshot, header) =
            (self.0.now(), |name| request.headers().get(name).and_then(|value| value.to_str().ok()));
        let presented = header("authorization").and_then(|header| header.strip_prefix("Bearer "));
        let token =
            presented.and_then(|text| snapshot.token(token::hash(text))).ok_or(Error::UnknownToken)?;
        match (audience(service, method), token.role) {
            (Audience::Clusters, Role::Cluster(id)) => {
                let cluster = snapshot.clusters.get(&id).ok_or(Error::UnknownToken)?;
                if cluster.uid.as_deref().is_some_and(|uid| header(CLUSTER_UID_HEADER) != Some(uid)) {
                    return Err(Error::JoinFileInUse(cluster.name.clone()));
                }
            }
            (Audience::Viewers, Role::Viewer | Role::Admin) => {}
            (Audience::Enrollers, Role::Enrol | Role::Admin) | (Audience::Admins, Role::Admin) => {
                tracing::info!(author = token.name, "called {method}")
            }
            (Audience::Clusters, _) => return Err(Error::NeedsClusterToken),
            (_, role) => return Err(Error::WrongRole(role.as_str())),
        }
        Ok(Some(Arc::clone(token)))
    }
}

pub(super) fn caller<T>(request: &tonic::Request<T>) -> Result<Arc<Token>, Error> {
    request.extensions().get().cloned().ok_or(Error::UnknownToken)
}

pub(super) fn cluster<T>(request: &tonic::Request<T>) -> Result<ClusterId, Error> {
    caller(request)?.role.cluster().ok_or(Error::UnknownToken)
}

/// The name of the caller's token, and what the caller says of its change.
pub(super) fn author<T>(request: &tonic::Request<T>) -> Result<Author, Error> {
    let unfit =
        || Error::input(format!("a message is UTF-8 of up to {MAX_AUDIT_MESSAGE_BYTES} bytes, with no NUL"));
    let bytes = request.metadata().get_bin(MESSAGE_HEADER).map(|value| value.to_bytes());
    let bytes = bytes.transpose().map_err(|_| unfit())?.unwrap_or_default();
    let message = String::from_utf8(bytes.into()).map_err(|_| unfit())?;
    if message.len() > MAX_AUDIT_MESSAGE_BYTES || message.contains('\0') {
        return Err(unfit());
    }
    Ok(Author { name: caller(request)?.name.clone(), message })
}

/// Ends a stream, with an error, when the token is withdrawn or runs out.
pub(super) fn while_valid<T: Send + 'static>(
    fleet: &Arc<Fleet>,
    token: Arc<Token>,
    items: impl Stream<Item = Result<T, Status>> + Send + 'static,
) -> BoxStream<'static, Result<T, Status>> {
    let next = move |(mut items, mut snapshots): (
        BoxStream<'static, _>,
        tokio::sync::watch::Receiver<Arc<crate::fleet::Snapshot>>,
    )| {
        let hash = token.hash;
        async move {
            loop {
                let Some(can_expire) =
                    snapshots.borrow_and_update().token(hash).map(|token| token.expires.is_some())
                else {
                    return Err(Status::from(Error::UnknownToken));
                };
                tokio::select! {
                    biased;
                    Ok(()) = snapshots.changed() => {}
                    item = items.next() => return Ok(Option::transpose(item)?.map(|item| (item, (items, snapshots)))),
                    () = tokio::time::sleep(EXPIRY_CHECK), if can_expire => {}
                }
            }
        }
    };
    stream::try_unfold((items.boxed(), fleet.subscribe()), next).boxed()
}
