//! Stores and counts the events that shims report, and lists them.

use std::collections::{BTreeMap, HashSet};

use countersign_proto::v1::event_service_server::EventService;
use countersign_proto::v1::{self, ListEventsRequest, Outcome, ReportRequest};
use countersign_proto::{from_timestamp, to_timestamp};
use countersign_store::{ClusterId, Event, EventFinding, ListedEvent, Store};
use countersign_workload::text::{one_line, shorten};
use futures::stream::{self, BoxStream, StreamExt as _, TryStreamExt as _};
use jiff::{SignedDuration, Timestamp};
use tonic::{Request, Response, Status};

use super::{Api, auth, errors, reports};
use crate::fleet::Snapshot;
use crate::metrics::Metrics;

const PAGE_SIZE: u32 = 500;
const MAX_MESSAGE_LENGTH: usize = 4096;
/// Counts for a policy that no longer exists, so that a shim cannot invent label values.
const DELETED_POLICY: &str = "(deleted)";
/// A report may be this long on its way, so a smaller difference says nothing of the shim's clock.
const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_secs(60);

/// Runs on a task of its own, so that a shim that leaves cannot come between storing and counting.
pub(super) async fn record(api: &Api, cluster: ClusterId, report: ReportRequest) -> Result<(), Status> {
    let (store, snapshot, metrics) = (api.store.clone(), api.fleet.now(), api.metrics.clone());
    let work = async move { store_and_count(&store, &snapshot, &metrics, cluster, &report).await };
    tokio::spawn(work).await.map_err(errors::internal)?
}

async fn store_and_count(
    store: &Store,
    snapshot: &Snapshot,
    metrics: &Metrics,
    cluster: ClusterId,
    report: &ReportRequest,
) -> Result<(), Status> {
    let correction = clock_correction(report);
    let rows: Vec<Event> = report.events.iter().map(|event| to_row(event, correction)).collect();
    let mut new = HashSet::new();
    if !rows.is_empty() {
        new.extend(store.add_events(cluster, &rows).await.map_err(errors::database)?);
    }
    let cluster = snapshot.clusters.get(&cluster).ok_or_else(errors::unknown_token)?;
    let label = |policy: &str| {
        let exists = policy.is_empty() || snapshot.policies.is_scanned(policy).is_some();
        if exists { policy } else { DELETED_POLICY }.to_owned()
    };
    for (event, _) in report.events.iter().zip(&rows).filter(|(_, row)| new.remove(&row.uid)) {
        for (policy, outcome) in outcome_by_policy(event) {
            metrics.admissions(&cluster.name, &label(policy), outcome, 1);
        }
    }
    // This may fail, so it comes after the events, which a retry would not find new.
    crate::counts::record(store, metrics, cluster, report, label).await.map_err(errors::database)
}

/// What to add to a time by the shim's clock to get ours. An earlier version's shim does not say.
fn clock_correction(report: &ReportRequest) -> SignedDuration {
    let Some(sent_at) = report.sent_at.and_then(from_timestamp) else { return SignedDuration::ZERO };
    let difference = sent_at.duration_until(Timestamp::now());
    if difference.abs() > CLOCK_TOLERANCE { difference } else { SignedDuration::ZERO }
}

fn outcome_by_policy(event: &v1::Event) -> BTreeMap<&str, Outcome> {
    let mut outcomes: BTreeMap<_, _> =
        event.passed_policies.iter().map(|name| (name.as_str(), Outcome::Allow)).collect();
    for finding in &event.findings {
        let worst = outcomes.entry(&finding.policy).or_insert(Outcome::Allow);
        *worst = finding.outcome().max(*worst);
    }
    outcomes
}

/// Makes any event storable, since one that Postgres refused would block a shim's spool for good.
fn to_row(event: &v1::Event, clock_correction: SignedDuration) -> Event {
    let name = crate::wire::storable;
    let or = |text: &str, otherwise: &str| name(if text.is_empty() { otherwise } else { text });
    let result = |outcome: Outcome| outcome.max(Outcome::Allow).word().to_owned();
    let finding = |finding: &v1::Finding| EventFinding {
        policy: name(&finding.policy),
        image: name(&finding.image),
        reason: name(&finding.reason),
        message: one_line(&shorten(&finding.message, MAX_MESSAGE_LENGTH)),
        result: result(finding.outcome()),
        container: name(&finding.container),
        exception: name(&finding.exception),
    };
    let now = Timestamp::now();
    let time = event.time.and_then(from_timestamp).and_then(|time| time.checked_add(clock_correction).ok());
    Event {
        uid: name(&event.id),
        time: time.map_or(now, |time| time.clamp(Timestamp::UNIX_EPOCH, now)),
        namespace: name(&event.namespace),
        kind: name(&event.kind),
        name: name(&event.name),
        workload_kind: or(&event.workload_kind, &event.kind),
        workload_name: or(&event.workload_name, &event.name),
        team: or(&event.team, countersign_workload::UNOWNED),
        username: name(&event.user),
        result: result(event.outcome()),
        revision: event.revision,
        degraded: event.degraded,
        findings: event.findings.iter().map(finding).collect(),
    }
}

fn from_row(ListedEvent { cluster, event, .. }: ListedEvent) -> v1::Event {
    let outcome = |word: &str| {
        let mut outcomes = [Outcome::Allow, Outcome::Warn, Outcome::Deny].into_iter();
        outcomes.find(|outcome| outcome.word() == word).unwrap_or_default().into()
    };
    let finding = |EventFinding { policy, image, reason, message, result, container, exception }| {
        v1::Finding { policy, image, reason, message, outcome: outcome(&result), container, exception }
    };
    v1::Event {
        id: event.uid,
        time: Some(to_timestamp(event.time)),
        cluster,
        namespace: event.namespace,
        kind: event.kind,
        name: event.name,
        user: event.username,
        workload_kind: event.workload_kind,
        workload_name: event.workload_name,
        team: event.team,
        outcome: outcome(&event.result),
        findings: event.findings.into_iter().map(finding).collect(),
        passed_policies: Vec::new(),
        revision: event.revision,
        degraded: event.degraded,
    }
}

#[tonic::async_trait]
impl EventService for Api {
    type ListEventsStream = BoxStream<'static, Result<v1::Event, Status>>;

    async fn list_events(
        &self,
        request: Request<ListEventsRequest>,
    ) -> Result<Response<Self::ListEventsStream>, Status> {
        let caller = auth::caller(&request)?;
        let ListEventsRequest { cluster, namespace, team, policy, limit } = request.into_inner();
        let filter = reports::filter([cluster, namespace, team, policy]);
        if let Some(name) = &filter.cluster
            && !self.store.has_had_cluster(name).await.map_err(errors::database)?
        {
            return Err(errors::no_cluster(name));
        }
        let start = (self.store.clone(), filter, None, if limit == 0 { u32::MAX } else { limit });
        let pages = stream::try_unfold(start, |(store, filter, after, left)| async move {
            let page = store.events(&filter, after, left.min(PAGE_SIZE)).await.map_err(errors::database)?;
            let Some(last) = page.last().map(ListedEvent::cursor) else { return Ok::<_, Status>(None) };
            let next = (store, filter, Some(last), left.saturating_sub(PAGE_SIZE));
            Ok(Some((stream::iter(page).map(from_row).map(Ok), next)))
        });
        Ok(Response::new(auth::while_valid(&self.fleet, caller, pages.try_flatten())))
    }
}
