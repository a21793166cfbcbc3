//! `promote`, `demote` and `rescan`.

mod breakage;

use countersign_decision::{Mode, Reason};
use countersign_policy::{Document, parse_selector};
use countersign_proto::v1::rollout_service_server::RolloutService;
use countersign_proto::v1::{
    self, DemoteRequest, PromoteRequest, PromoteResponse, RescanRequest, RescanResponse,
};
use countersign_store::Cluster;
use countersign_workload::text::count;
use countersign_workload::{ImageRef, LabelSelector};
use jiff::{SignedDuration, Timestamp};
use tonic::{Request, Response, Status};

use breakage::Breakage;

use super::edit::{Edit, PROMOTE};
use super::errors::{self, unfit};
use super::{Api, auth, deadline};
use crate::fleet::Snapshot;

/// One policy in some clusters.
struct Target<'a> {
    snapshot: &'a Snapshot,
    policy: &'a str,
    is_scanned: bool,
    is_cel: bool,
    selector: LabelSelector,
    clusters: Vec<&'a Cluster>,
}

#[tonic::async_trait]
impl RolloutService for Api {
    async fn promote(&self, request: Request<PromoteRequest>) -> Result<Response<PromoteResponse>, Status> {
        self.fleet.catch_up().await;
        let (author, due, snapshot) = (auth::admin(&request)?, deadline::of(&request), self.fleet.now());
        let PromoteRequest { policy, clusters, grandfather, dry_run, force } = request.into_inner();
        let target = Target::find(&snapshot, &policy, &clusters)?;
        let expires = grandfather.map(|time| {
            let expires = Timestamp::now()
                .checked_add(SignedDuration::from_secs(time.seconds))
                .ok()
                .filter(|_| time.seconds > 0);
            expires.ok_or_else(|| Status::invalid_argument("give a time such as 30d"))
        });
        let expires = expires.transpose()?;

        let rollout = target.rollout(Mode::Enforce)?;
        let after = snapshot.policies_with(&rollout).map_err(unfit)?;
        // Asked first, or a scan that ends meanwhile would vouch for a list made from half of it.
        let mut blockers = self.doubts(&target).await?;
        let Breakage { denied, exceptions, unresolved } = match target.is_cel {
            true => self.failing_objects(&target, expires).await?,
            false => self.would_break(&target, &after, expires, due).await?,
        };
        let exceptions =
            exceptions.iter().map(Document::from_body).collect::<Result<Vec<_>, _>>().map_err(unfit)?;

        if expires.is_none() && !denied.is_empty() {
            blockers.push(format!(
                "{} would be denied on restart; fix that, or use --grandfather",
                count(denied.len(), "workload")
            ));
        }
        if unresolved > 0 {
            blockers.push(format!("{} can get no exception, since a tag cannot be resolved; try again when its registry answers", count(unresolved, "workload")));
        }
        if denied
            .iter()
            .flat_map(|workload| &workload.findings)
            .any(|finding| finding.reason == Reason::Timeout.code())
        {
            blockers.push(
                "some images are still being verified; run the command again, or for fewer --clusters"
                    .to_owned(),
            );
        }
        let refused = !force && !blockers.is_empty();
        let made = self
            .write(
                &target,
                [vec![rollout], exceptions].concat(),
                &author,
                (!dry_run && !refused).then_some("promote"),
            )
            .await?;
        Ok(Response::new(PromoteResponse { refused, blockers, denied, ..made }))
    }

    async fn demote(&self, request: Request<DemoteRequest>) -> Result<Response<PromoteResponse>, Status> {
        self.fleet.catch_up().await;
        let (author, snapshot) = (auth::admin(&request)?, self.fleet.now());
        let DemoteRequest { policy, clusters, dry_run } = request.into_inner();
        let target = Target::find(&snapshot, &policy, &clusters)?;
        Ok(Response::new(
            self.write(&target, vec![target.rollout(Mode::Warn)?], &author, (!dry_run).then_some("demote"))
                .await?,
        ))
    }

    async fn revoke(
        &self,
        request: Request<v1::RevokeRequest>,
    ) -> Result<Response<v1::RevokeResponse>, Status> {
        self.make_revocation(&auth::admin(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn rescan(&self, request: Request<RescanRequest>) -> Result<Response<RescanResponse>, Status> {
        let image = Some(&request.get_ref().image)
            .filter(|image| !image.is_empty())
            .map(|image| image.parse::<ImageRef>());
        let image = image
            .transpose()
            .map_err(|error| Status::invalid_argument(format!("that is not an image: {error}")))?;
        let repository = image.map(|image| image.repository().to_string());
        // In a large fleet it may outlast the call, and must not stop halfway.
        let store = self.store.clone();
        let asked = tokio::spawn(async move { store.request_rescan(repository.as_deref()).await });
        let workloads = asked.await.map_err(errors::internal)?.map_err(errors::database)?;
        Ok(Response::new(RescanResponse { workloads }))
    }
}

impl Api {
    /// With no `action`, only says what it would change.
    async fn write(
        &self,
        target: &Target<'_>,
        documents: Vec<Document>,
        author: &str,
        action: Option<&str>,
    ) -> Result<PromoteResponse, Status> {
        let mut edit = Edit::begin(self).await?;
        if edit.revision() != target.snapshot.revision {
            return Err(Status::aborted("the fleet's documents changed meanwhile; run the command again"));
        }
        documents.iter().for_each(|document| edit.put(document.clone(), Some(PROMOTE)));
        let changes = documents.iter().map(|document| edit.change(document.id())).collect();
        let revision = match action {
            Some(action) => edit.commit(self, author, &format!("{action} {}", target.policy)).await?,
            None => edit.revision(),
        };
        let documents = documents.iter().map(|document| document.body().to_string()).collect();
        Ok(PromoteResponse { revision, documents, changes, ..PromoteResponse::default() })
    }
}

impl<'a> Target<'a> {
    fn find(snapshot: &'a Snapshot, policy: &'a str, clusters: &str) -> Result<Self, Status> {
        let missing = || Status::not_found(format!("no policy is named {policy:?}; see `countersign get`"));
        let is_scanned = snapshot.policies.is_scanned(policy).ok_or_else(missing)?;
        let selector = parse_selector(clusters).map_err(|rule| {
            Status::invalid_argument(format!("--clusters {clusters:?} is not valid: {rule}"))
        })?;
        let mut selected: Vec<_> =
            snapshot.clusters.values().filter(|cluster| selector.matches(&cluster.labels)).collect();
        if selected.is_empty() && !selector.0.is_empty() {
            return Err(Status::not_found(format!(
                "no cluster has the labels {clusters}; see `countersign cluster list`"
            )));
        }
        let (all, rollout) = (selected.len(), snapshot.policies.rollout(policy));
        selected.retain(|cluster| rollout.reaches(&cluster.labels));
        if selected.is_empty() && all > 0 {
            return Err(Status::not_found(format!(
                "{policy} exists in none of those clusters; see spec.clusterSelector in `countersign get rollout {policy} -o yaml`"
            )));
        }
        let is_cel = snapshot.policies.cel_policies().any(|bound| bound.policy.name == policy);
        Ok(Self { snapshot, policy, is_scanned, is_cel, selector, clusters: selected })
    }

    fn has(&self, cluster: &str) -> bool {
        self.clusters.iter().any(|selected| selected.name == cluster)
    }

    fn rollout(&self, mode: Mode) -> Result<Document, Status> {
        let rollout = self.snapshot.policies.rollout(self.policy).with_mode(&self.selector, mode);
        Document::from_body(&rollout.to_json(self.policy)).map_err(unfit)
    }
}
