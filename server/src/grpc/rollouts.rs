//! The calls behind `promote`, `demote`, `rollout`, `revoke` and `rescan`.

use countersign_proto::to_timestamp;
use countersign_proto::v1::rollout_service_server::RolloutService;
use countersign_proto::v1::{
    DemoteRequest, ListWavesRequest, ListWavesResponse, PromoteRequest, PromoteResponse, RescanRequest,
    RescanResponse, RevokeRequest, RevokeResponse, SteerRolloutRequest, SteerRolloutResponse, Wave,
};
use countersign_store::{Holdup, WaveStatus};
use countersign_workload::ImageRef;
use jiff::SignedDuration;
use tonic::{Request, Response, Status};

use super::{Api, auth, convert, deadline};
use crate::app::Error;
use crate::app::revoke::Revoked;
use crate::app::rollouts::waves::Steering;
use crate::app::rollouts::{Demote, ModeChange, Namespaces, Promote};

#[tonic::async_trait]
impl RolloutService for Api {
    async fn promote(&self, request: Request<PromoteRequest>) -> Result<Response<PromoteResponse>, Status> {
        let caller = auth::caller(&request)?;
        let due = deadline::of(&request);
        let PromoteRequest { policy, clusters, grandfather, dry_run, force, namespaces, team } =
            request.into_inner();
        let grandfather = grandfather.map(|time| SignedDuration::from_secs(time.seconds));
        let namespaces = one_choice(convert::given(namespaces).map(Namespaces::Selector), team)?;
        let request = Promote { policy, clusters, namespaces, grandfather, dry_run, force };
        Ok(promote_response(self.app.promote(&caller, &request, due).await?))
    }

    async fn demote(&self, request: Request<DemoteRequest>) -> Result<Response<PromoteResponse>, Status> {
        let caller = auth::caller(&request)?;
        let DemoteRequest { policy, clusters, dry_run, namespace, team, duration } = request.into_inner();
        let namespaces = one_choice(convert::given(namespace).map(Namespaces::Named), team)?;
        let duration = duration.map(|time| SignedDuration::from_secs(time.seconds));
        let request = Demote { policy, clusters, namespaces, duration, dry_run };
        Ok(promote_response(self.app.demote(&caller, &request).await?))
    }

    async fn list_waves(
        &self,
        request: Request<ListWavesRequest>,
    ) -> Result<Response<ListWavesResponse>, Status> {
        let view = self.view(&request)?;
        let waves = view.waves(convert::given(request.into_inner().policy).as_deref()).await?;
        Ok(Response::new(ListWavesResponse { items: waves.into_iter().map(wave).collect() }))
    }

    async fn steer_rollout(
        &self,
        request: Request<SteerRolloutRequest>,
    ) -> Result<Response<SteerRolloutResponse>, Status> {
        let caller = auth::caller(&request)?;
        let SteerRolloutRequest { policy, action, wave } = request.into_inner();
        let steering = match (action.as_str(), convert::given(wave)) {
            ("approve", wave) => Steering::Approve(wave),
            ("pause", None) => Steering::Pause,
            ("resume", None) => Steering::Resume,
            _ => {
                return Err(Error::input(
                    "the action is approve, pause or resume, and only the first takes a wave",
                )
                .into());
            }
        };
        let steered = self.app.steer_rollout(&caller, &policy, &steering).await?;
        Ok(Response::new(SteerRolloutResponse {
            revision: steered.revision,
            outcome: steered.outcome,
            warnings: steered.warnings,
        }))
    }

    async fn revoke(&self, request: Request<RevokeRequest>) -> Result<Response<RevokeResponse>, Status> {
        let caller = auth::caller(&request)?;
        let RevokeRequest { document, dry_run } = request.into_inner();
        let body = serde_json::from_str(&document).map_err(|_| Error::input("the document is not JSON"))?;
        let Revoked { revision, change, hits, unheard } = self.app.revoke(&caller, &body, dry_run).await?;
        Ok(Response::new(RevokeResponse {
            revision,
            changes: vec![convert::change(change)],
            affected: hits.affected.into_iter().map(convert::affected).collect(),
            incomplete: !hits.unjudged.is_nothing(),
            unheard,
        }))
    }

    async fn rescan(&self, request: Request<RescanRequest>) -> Result<Response<RescanResponse>, Status> {
        let principal = auth::principal(&request)?;
        let image = convert::given(request.into_inner().image).map(|image| image.parse::<ImageRef>());
        let image =
            image.transpose().map_err(|error| Error::input(format!("that is not an image: {error}")))?;
        Ok(Response::new(RescanResponse { workloads: self.app.rescan(&principal, image).await? }))
    }
}

fn wave(status: WaveStatus) -> Wave {
    let (reasons, workloads): (Vec<Holdup>, Vec<Holdup>) =
        status.holdups.into_iter().partition(|holdup| holdup.team.is_empty());
    Wave {
        policy: status.policy,
        wave: status.wave,
        state: status.state.as_str().to_owned(),
        clusters: status.clusters.len() as u64,
        enforcing: status.enforcing.len() as u64,
        until: status.until.map(to_timestamp),
        waiting_for: status
            .conditions
            .into_iter()
            .chain(reasons.into_iter().map(|holdup| holdup.text))
            .collect(),
        workloads: workloads.into_iter().map(|holdup| holdup.text).collect(),
    }
}

fn one_choice(namespaces: Option<Namespaces>, team: String) -> Result<Namespaces, Error> {
    match (namespaces, convert::given(team)) {
        (Some(_), Some(_)) => Err(Error::input("give namespaces or a team, not both")),
        (Some(namespaces), None) => Ok(namespaces),
        (None, team) => Ok(team.map_or(Namespaces::All, Namespaces::OfTeam)),
    }
}

fn promote_response(change: ModeChange) -> Response<PromoteResponse> {
    let ModeChange { revision, documents, changes, is_refused, blockers, warnings, denied, one_offs } =
        change;
    Response::new(PromoteResponse {
        revision,
        documents: documents.iter().map(|document| document.body().to_string()).collect(),
        changes: changes.into_iter().map(convert::change).collect(),
        refused: is_refused,
        blockers,
        warnings,
        one_offs: one_offs.into_iter().map(convert::affected).collect(),
        denied: denied.into_iter().map(convert::affected).collect(),
    })
}
