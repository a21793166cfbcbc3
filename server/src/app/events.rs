//! Stores and counts the events that shims report, and lists them.

use std::collections::{BTreeMap, HashSet};

use countersign_proto::v1::{self, Outcome, ReportRequest};
use countersign_proto::{ProtoTime, from_timestamp};
use countersign_store::{ClusterId, Event, EventFilter, EventFinding, ListedEvent, Sighting, Store, in_time};
use countersign_workload::text::{one_line, shorten};
use futures::stream::{self, BoxStream, StreamExt as _, TryStreamExt as _};
use jiff::{SignedDuration, Timestamp};

use super::{App, Error, Result, View};
use crate::fleet::Snapshot;
use crate::metrics::Metrics;
use crate::record::sighting_of;

/// Events can be listed by any of these. One of break glass is a warning too.
pub const RESULTS: [&str; 4] = ["allow", "warn", "deny", "break-glass"];
const PAGE_SIZE: u32 = 500;
const MAX_MESSAGE_LENGTH: usize = 4096;
/// Counts for a policy that no longer exists, so that a shim cannot invent label values.
const DELETED_POLICY: &str = "(deleted)";
/// A report may be this long on its way, so a smaller difference says nothing of the shim's clock.
const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_secs(60);

impl App {
    /// Runs on a task of its own, so that a shim that leaves cannot come between storing and counting.
    pub async fn record_events(&self, cluster: ClusterId, report: ReportRequest) -> Result<()> {
        if let Some(check) = &report.call_check {
            let failure = Some(crate::wire::storable(&check.failure)).filter(|failure| !failure.is_empty());
            self.store.record_call_check(cluster, failure.as_deref()).await?;
        }
        let store = self.store.clone();
        let snapshot = self.fleet.now();
        let metrics = self.metrics.clone();
        let work = async move { store_and_count(&store, &snapshot, &metrics, cluster, &report).await };
        tokio::spawn(work).await.map_err(Error::internal)?
    }
}

impl View<'_> {
    /// The events are read a page at a time, as the caller takes them.
    pub async fn list_events(
        &self,
        filter: EventFilter,
        limit: Option<u32>,
    ) -> Result<BoxStream<'static, Result<ListedEvent>>> {
        self.require_past_cluster(filter.place.cluster.as_deref()).await?;
        let filter = EventFilter { place: self.narrow(&filter.place), ..filter };
        let start = (self.store.clone(), filter, None, limit.unwrap_or(u32::MAX));
        let pages = stream::try_unfold(start, |(store, filter, after, left)| async move {
            let page = store.events(&filter, after, left.min(PAGE_SIZE)).await?;
            let Some(last) = page.last().map(ListedEvent::cursor) else { return Result::Ok(None) };
            let next = (store, filter, Some(last), left.saturating_sub(PAGE_SIZE));
            Ok(Some((stream::iter(page).map(Ok), next)))
        });
        Ok(pages.try_flatten().boxed())
    }
}

async fn store_and_count(
    store: &Store,
    snapshot: &Snapshot,
    metrics: &Metrics,
    cluster: ClusterId,
    report: &ReportRequest,
) -> Result<()> {
    let correction = clock_correction(report);
    let rows: Vec<Event> = report.events.iter().map(|event| to_row(event, correction)).collect();
    // These come first, since a retry may store them again and must find the events new.
    let sightings = sightings(cluster, report, correction);
    if !sightings.is_empty() {
        in_time(store.add_sightings(&sightings)).await?;
    }
    let mut new = HashSet::new();
    if !rows.is_empty() {
        new.extend(store.add_events(cluster, &rows).await?);
    }
    let cluster = snapshot.clusters.get(&cluster).ok_or(Error::UnknownToken)?;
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
    Ok(crate::counts::record(store, metrics, cluster, report, label).await?)
}

/// What to add to a time by the shim's clock to get ours. An earlier version's shim does not say.
fn clock_correction(report: &ReportRequest) -> SignedDuration {
    let Some(sent_at) = report.sent_at.and_then(from_timestamp) else { return SignedDuration::ZERO };
    let difference = sent_at.duration_until(Timestamp::now());
    if difference.abs() > CLOCK_TOLERANCE { difference } else { SignedDuration::ZERO }
}

/// No time lies ahead of ours.
fn corrected(time: Option<ProtoTime>, clock_correction: SignedDuration) -> Timestamp {
    let now = Timestamp::now();
    let time = time.and_then(from_timestamp).and_then(|time| time.checked_add(clock_correction).ok());
    time.map_or(now, |time| time.clamp(Timestamp::UNIX_EPOCH, now))
}

fn sightings(cluster: ClusterId, report: &ReportRequest, clock_correction: SignedDuration) -> Vec<Sighting> {
    let admissions =
        report.events.iter().filter_map(|event| event.admission.as_ref()).chain(&report.admissions);
    admissions
        .map(|admission| sighting_of(cluster, admission, corrected(admission.time, clock_correction)))
        .collect()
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
    Event {
        uid: name(&event.id),
        time: corrected(event.time, clock_correction),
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
