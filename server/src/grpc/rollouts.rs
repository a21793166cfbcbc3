//! `promote`, `demote` and `rescan`.

use std::collections::BTreeSet;

use countersign_policy::{
    Document, Fingerprint, Mode, Outcome, PolicySet, Problem, Reason, Selection, parse_selector,
};
use countersign_proto::v1::rollout_service_server::RolloutService;
use countersign_proto::v1::{
    self, Affected, DemoteRequest, PromoteRequest, PromoteResponse, RescanRequest, RescanResponse,
};
use countersign_store::{Cluster, Filter};
use countersign_workload::text::count;
use countersign_workload::{ImageRef, LabelSelector};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::time::Instant;
use tonic::{Request, Response, Status};

use super::edit::{Edit, PROMOTE};
use super::{Api, auth, deadline, errors};
use crate::fleet::Snapshot;
use crate::scan::{Impact, Sieve};

/// A policy that is not scanned must have been quiet for this long.
const QUIET_TIME: SignedDuration = SignedDuration::from_hours(7 * 24);

/// One policy in some clusters.
struct Target<'a> {
    snapshot: &'a Snapshot,
    policy: &'a str,
    is_scanned: bool,
    is_cel: bool,
    selector: LabelSelector,
    clusters: Vec<&'a Cluster>,
}

#[derive(Default)]
struct Breakage {
    denied: Vec<Affected>,
    exceptions: Vec<Value>,
    /// Workloads that need an exception for a digest that is not known.
    unresolved: usize,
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
        let Breakage { denied, exceptions, unresolved } = match target.is_cel {
            true => self.failing_objects(&target, expires).await?,
            false => self.would_break(&target, &after, expires, due).await?,
        };
        let exceptions =
            exceptions.iter().map(Document::from_body).collect::<Result<Vec<_>, _>>().map_err(unfit)?;

        let mut blockers = self.doubts(&target).await?;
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
    /// With `expires`, also an exception for each workload that fails now or would on restart.
    async fn would_break(
        &self,
        target: &Target<'_>,
        after: &PolicySet,
        expires: Option<Timestamp>,
        deadline: Instant,
    ) -> Result<Breakage, Status> {
        let selection = Selection::Named(target.policy);
        let impact = Impact {
            store: &self.store,
            engine: &self.engine,
            snapshot: target.snapshot,
            after,
            selection,
            is_of_running: false,
            sieve: Sieve::new(target.snapshot, target.policy, expires.is_some()),
            deadline,
        };
        let (impact, clusters) = (&impact, Vec::from_iter(target.clusters.iter().map(|cluster| cluster.id)));
        let found = impact.collect(&clusters, |shift| async move {
            let denied = (shift.outcomes().1 == Outcome::Deny).then(|| shift.describe());
            let images =
                if expires.is_some() { impact.denied_digests(&shift).await } else { Some(BTreeSet::new()) };
            let (is_unresolved, images) = (images.is_none(), images.unwrap_or_default());
            let exception = expires
                .filter(|_| !images.is_empty())
                .map(|expires| exception(target.policy, &shift.item.scope(), Some(images), expires));
            (denied.is_some() || exception.is_some() || is_unresolved).then_some((
                denied,
                exception,
                is_unresolved,
            ))
        });
        let mut breakage = Breakage::default();
        for (denied, exception, is_unresolved) in found.await.map_err(errors::database)? {
            breakage.denied.extend(denied);
            breakage.exceptions.extend(exception);
            breakage.unresolved += usize::from(is_unresolved);
        }
        Ok(breakage)
    }

    /// The service keeps no objects, so it goes by what the last scan found.
    async fn failing_objects(
        &self,
        target: &Target<'_>,
        expires: Option<Timestamp>,
    ) -> Result<Breakage, Status> {
        let filter = Filter { policy: Some(target.policy.to_owned()), ..Filter::default() };
        let mut found = self.store.findings(&filter, "failing", None).await.map_err(errors::database)?;
        found.retain(|finding| target.has(&finding.cluster));
        let mut breakage = Breakage::default();
        for findings in found.chunk_by(|a, b| {
            (&a.cluster, &a.namespace, &a.kind, &a.name) == (&b.cluster, &b.namespace, &b.kind, &b.name)
        }) {
            let Some(first) = findings.first() else { continue };
            let scope = [&first.cluster, &first.namespace, &first.kind, &first.name];
            breakage.exceptions.extend(
                expires.map(|expires| exception(target.policy, &scope.map(String::as_str), None, expires)),
            );
            let ([cluster, namespace, kind, name], after) =
                (scope.map(String::clone), v1::Outcome::Deny.into());
            let before = if first.mode == Mode::Enforce.as_str() { after } else { v1::Outcome::Warn.into() };
            let findings = findings.iter().map(|found| v1::Finding {
                policy: found.policy.clone(),
                reason: found.reason.clone(),
                message: found.message.clone(),
                outcome: after,
                ..v1::Finding::default()
            });
            breakage.denied.push(Affected {
                cluster,
                namespace,
                kind,
                name,
                team: first.team.clone(),
                before,
                after,
                findings: findings.collect(),
            });
        }
        Ok(breakage)
    }

    /// Reasons why the list of what would break may not be whole.
    async fn doubts(&self, target: &Target<'_>) -> Result<Vec<String>, Status> {
        let mut doubts = Vec::new();
        for standing in self.store.standings(target.policy).await.map_err(errors::database)? {
            let name = &standing.cluster;
            if !target.has(name) {
                continue;
            }
            if standing.stale {
                doubts.push(format!("the cluster {name} is stale: its shim is not reporting its workloads"));
            } else if standing.unscanned > 0 {
                doubts
                    .push(format!("the cluster {name} is not scanned yet; see `countersign rescan --wait`"));
            }
            if let Some(time) = standing
                .last_warned
                .filter(|time| !target.is_scanned && time.duration_until(Timestamp::now()) < QUIET_TIME)
            {
                doubts.push(format!(
                    "the policy is not scanned, and warned in {name} at {time:.0}; wait for 7 quiet days"
                ));
            }
        }
        if target.is_cel && target.is_scanned {
            for standing in self
                .store
                .object_standings()
                .await
                .map_err(errors::database)?
                .into_iter()
                .filter(|standing| target.has(&standing.cluster))
            {
                let late = (standing.revision != Some(target.snapshot.revision))
                    .then(|| "its objects are not scanned yet".to_owned());
                doubts.extend(
                    late.into_iter()
                        .chain(standing.problems.get(target.policy).into_iter().flatten().cloned())
                        .map(|problem| format!("in the cluster {}, {problem}", standing.cluster)),
                );
            }
        }
        Ok(doubts)
    }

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
        let selected: Vec<_> =
            snapshot.clusters.values().filter(|cluster| selector.matches(&cluster.labels)).collect();
        if selected.is_empty() && !selector.0.is_empty() {
            return Err(Status::not_found(format!(
                "no cluster has the labels {clusters}; see `countersign cluster list`"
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

fn exception(
    policy: &str,
    [cluster, namespace, kind, name]: &[&str; 4],
    images: Option<BTreeSet<String>>,
    expires: Timestamp,
) -> Value {
    let namespaces = Some([namespace]).filter(|_| !namespace.is_empty());
    let scope = json!({"policy": policy, "clusters": [cluster], "namespaces": namespaces, "workload": {"kind": kind, "name": name}, "images": images});
    let readable: String = name
        .chars()
        .take(100)
        .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' })
        .collect();
    let name = format!("grandfathered-{readable}-{:.10}", Fingerprint::of(&scope).to_string());
    let scope = scope.as_object().cloned().into_iter().flatten().filter(|(_, value)| !value.is_null());
    let terms = [
        ("reason", json!("It was failing when the policy was promoted")),
        ("expires", json!(format!("{expires:.0}"))),
    ];
    let spec: Value = scope.chain(terms.map(|(field, value)| (field.to_owned(), value))).collect();
    json!({"apiVersion": "countersign.dev/v1", "kind": "Exception", "metadata": {"name": name}, "spec": spec})
}

pub(super) fn unfit(problems: Vec<Problem>) -> Status {
    Status::failed_precondition(
        problems
            .iter()
            .map(|problem| format!("{}: {}", problem.file, problem.message))
            .collect::<Vec<_>>()
            .join("; "),
    )
}
