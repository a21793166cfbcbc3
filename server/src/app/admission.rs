//! What shims call.

use countersign_client::CLUSTER_UID_HEADER;
use countersign_decision::WorkloadName;
use countersign_policy::{Place, Question, Subject};
use countersign_proto::v1::admission_service_server::AdmissionService;
use countersign_proto::v1::{
    self, ClusterState, DecideRequest, DecideResponse, ReportRequest, ReportResponse, WatchRequest,
};
use countersign_support::telemetry;
use countersign_workload::text::{one_line, shorten};
use countersign_workload::{Credential, Workload, WorkloadKind};
use futures::future::join_all;
use futures::stream::BoxStream;
use serde_json::json;
use tonic::{Request, Response, Status};
use tracing::Instrument as _;

use super::{Api, auth, deadline, errors, events, state};
use crate::engine::Purpose;
use crate::wire;

/// Each is tried against the registry.
const MAX_LOGINS: usize = 8;
const MAX_IMAGES: usize = 1000;

#[tonic::async_trait]
impl AdmissionService for Api {
    type WatchStream = BoxStream<'static, Result<ClusterState, Status>>;

    async fn decide(&self, request: Request<DecideRequest>) -> Result<Response<DecideResponse>, Status> {
        let span =
            tracing::info_span!("decide", otel.kind = "server", uid = wire::uid(&request.get_ref().uid));
        telemetry::continue_trace(&span, request.metadata().as_ref());
        self.judge_images(request).instrument(span).await
    }

    async fn watch(&self, request: Request<WatchRequest>) -> Result<Response<Self::WatchStream>, Status> {
        self.require_revision(request.get_ref().revoked_at).await?;
        let version = one_line(&shorten(&request.get_ref().shim_version, 64));
        let (cluster, uid) = (
            auth::cluster(&request)?,
            request.metadata().get(CLUSTER_UID_HEADER).and_then(|uid| uid.to_str().ok()),
        );
        if uid.is_some() && self.fleet.now().clusters.get(&cluster).is_some_and(|known| known.uid.is_none()) {
            self.store.bind_cluster(cluster, uid).await.map_err(errors::database)?;
            self.fleet.catch_up().await;
        }
        // Another cluster may have come first, since the gate looked.
        if let Some(known) = self
            .fleet
            .now()
            .clusters
            .get(&cluster)
            .filter(|known| known.uid.is_some() && known.uid.as_deref() != uid)
        {
            return Err(errors::other_cluster(&known.name));
        }
        Ok(Response::new(auth::while_valid(
            &self.fleet,
            auth::caller(&request)?,
            state::watch(self, cluster, version, request.extensions().get().cloned().unwrap_or_default()),
        )))
    }

    async fn report(&self, request: Request<ReportRequest>) -> Result<Response<ReportResponse>, Status> {
        events::record(self, auth::cluster(&request)?, request.into_inner()).await?;
        Ok(Response::new(ReportResponse {}))
    }
}

impl Api {
    async fn judge_images(
        &self,
        request: Request<DecideRequest>,
    ) -> Result<Response<DecideResponse>, Status> {
        self.require_revision(request.get_ref().revoked_at).await?;
        let (snapshot, due) = (self.fleet.now(), deadline::of(&request));
        let cluster = snapshot.clusters.get(&auth::cluster(&request)?).ok_or_else(errors::unknown_token)?;
        let (policies, request, _turn) = (&snapshot.policies, request.get_ref(), self.take_turn(cluster.id)?);
        if request.images.len() > MAX_IMAGES {
            return Err(Status::invalid_argument(format!("an object may name up to {MAX_IMAGES} images")));
        }
        let v1::Owner { kind, name, .. } = request.owner.clone().unwrap_or_default();
        let place = Place {
            cluster: &cluster.name,
            cluster_labels: &cluster.labels,
            namespace: &request.namespace,
            namespace_labels: request.namespace_labels.as_ref().map(|labels| &labels.values),
            workload: &WorkloadName { kind, name },
        };
        let fresh = &Subject { object: object(request, &request.object)?, admitted_as: None };
        let is_update = !request.old_object.is_empty();
        let old = is_update.then(|| object(request, &request.old_object)).transpose()?;
        let kept = &old.map(|old| Subject { object: fresh.object.clone(), admitted_as: Some(old) });
        let verdicts = join_all(request.images.iter().zip(0..).map(|(image, index)| async move {
            let subject =
                kept.as_ref().filter(|_| request.unchanged_images.contains(&index)).unwrap_or(fresh);
            let question = Question {
                may_resolve_tag: request.resolve_tags,
                ..Question::new(policies, place, subject, image)
            };
            let logins =
                request.logins.iter().filter(|login| login.image == *image).take(MAX_LOGINS).map(credential);
            wire::verdict(image, &self.engine.judge(&question, Purpose::Request, logins.collect(), due).await)
        }));
        self.metrics.decision();
        Ok(Response::new(DecideResponse { revision: snapshot.revision, verdicts: verdicts.await }))
    }

    /// A replica that has lost Postgres must not undo a revocation that the shim has heard of.
    async fn require_revision(&self, revision: i64) -> Result<(), Status> {
        self.fleet
            .has_reached(revision)
            .await
            .then_some(())
            .ok_or_else(|| Status::unavailable("this replica is behind, and cannot reach its database"))
    }
}

/// Where the shim sent no excerpt, the object has its labels and nothing else.
fn object(request: &DecideRequest, excerpt: &[u8]) -> Result<Workload, Status> {
    let kind =
        request.resource.as_ref().and_then(|resource| WorkloadKind::find(&resource.group, &resource.kind));
    let kind = kind.unwrap_or(WorkloadKind::POD);
    if excerpt.is_empty() {
        return Ok(Workload::new(kind, json!({"metadata": {"labels": request.labels}})));
    }
    Ok(Workload::new(
        kind,
        serde_json::from_slice(excerpt).map_err(|_| Status::invalid_argument("the object is not JSON"))?,
    ))
}

fn credential(login: &v1::Login) -> Credential {
    match login.user.as_str() {
        "" => Credential::RefreshToken(login.secret.clone()),
        user => Credential::Password { user: user.to_owned(), password: login.secret.clone() },
    }
}
