//! Judges the images of one admission request.

use countersign_decision::{Place, Subject, WorkloadName};
use countersign_policy::Question;
use countersign_proto::v1::{self, DecideRequest, DecideResponse};
use countersign_store::ClusterId;
use countersign_workload::{Workload, WorkloadKind};
use futures::future::join_all;
use serde_json::json;
use tokio::time::Instant;

use super::{App, Error, Result};
use crate::engine::{Given, Purpose};
use crate::wire;

const MAX_IMAGES: usize = 1000;

impl App {
    pub async fn judge_images(
        &self,
        cluster: ClusterId,
        request: &DecideRequest,
        due: Instant,
    ) -> Result<DecideResponse> {
        self.require_revision(request.revoked_at).await?;
        let snapshot = self.fleet.now();
        let policies = &snapshot.policies;
        let cluster = snapshot.clusters.get(&cluster).ok_or(Error::UnknownToken)?;
        let _turn = self.take_turn(cluster.id)?;
        if request.images.len() > MAX_IMAGES {
            return Err(Error::input(format!("an object may name up to {MAX_IMAGES} images")));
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
        let judge = async |(index, image): (u32, &String)| {
            let subject =
                kept.as_ref().filter(|_| request.unchanged_images.contains(&index)).unwrap_or(fresh);
            let question = Question {
                may_resolve_tag: request.resolve_tags,
                ..Question::new(policies, place, subject, image)
            };
            let logins = request.logins.iter().filter(|login| login.image == *image);
            let given = Given { logins: wire::credentials(logins).into(), ..Given::default() };
            let (assessment, end) =
                self.engine.judge_for_reuse(&question, Purpose::Request, &given, due).await;
            (wire::verdict(&assessment), end)
        };
        let mut judging = Vec::new();
        for numbered in (0..).zip(&request.images) {
            judging.push(judge(numbered));
        }
        self.metrics.decision();
        let (verdicts, ends): (Vec<_>, Vec<_>) = join_all(judging).await.into_iter().unzip();
        let time_left = ends.into_iter().min().and_then(|end| end.checked_duration_since(Instant::now()));
        let reusable_for = time_left.and_then(|time| time.try_into().ok());
        Ok(DecideResponse { revision: snapshot.revision, verdicts, reusable_for })
    }

    /// A replica that has lost Postgres must not take a shim back to an earlier revision.
    pub async fn require_revision(&self, revision: i64) -> Result<()> {
        if self.fleet.has_reached(revision).await { Ok(()) } else { Err(Error::ReplicaBehind) }
    }
}

/// Where the shim sent no excerpt, the object has its labels and nothing else.
fn object(request: &DecideRequest, excerpt: &[u8]) -> Result<Workload> {
    let kind =
        request.resource.as_ref().and_then(|resource| WorkloadKind::find(&resource.group, &resource.kind));
    let kind = kind.unwrap_or(WorkloadKind::POD);
    if excerpt.is_empty() {
        return Ok(Workload::new(kind, json!({"metadata": {"labels": request.labels}})));
    }
    Ok(Workload::new(
        kind,
        serde_json::from_slice(excerpt).map_err(|_| Error::input("the object is not JSON"))?,
    ))
}
