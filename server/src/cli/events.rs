//! `countersign events`.

use countersign_decision::{Reason, Waiver};
use countersign_proto::v1::event_service_client::EventServiceClient;
use countersign_proto::v1::{self, ListEventsRequest};
use countersign_proto::{MAX_MESSAGE_BYTES, from_timestamp, to_timestamp};
use countersign_workload::text::brief;
use jiff::Timestamp;
use serde::Serialize;

use super::listing::ListArgs;
use super::output::{self, Tabular};
use super::{Answer, Remote, times};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only from this day or time on, or of this age, such as 2027-03-01 or 24h
    #[arg(long, value_name = "TIME", value_parser = times::parse_since)]
    since: Option<Timestamp>,
    /// Only up to this time, or to the end of this day
    #[arg(long, value_name = "TIME", value_parser = times::parse_until)]
    until: Option<Timestamp>,
    /// Only with this result
    #[arg(long, value_parser = crate::app::events::RESULTS)]
    result: Option<String>,
    /// Only with a finding for this reason, such as no-signature
    #[arg(long, value_name = "CODE")]
    reason: Option<String>,
    /// Only with this text in the name of the object or of its workload
    #[arg(long, value_name = "TEXT")]
    name: Option<String>,
    /// Only with a finding that has this text in its image
    #[arg(long, value_name = "TEXT")]
    image: Option<String>,
    #[command(flatten)]
    list: ListArgs,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Event {
    id: String,
    time: Option<Timestamp>,
    cluster: String,
    namespace: String,
    kind: String,
    name: String,
    workload: String,
    team: String,
    user: String,
    result: &'static str,
    /// Break glass has let the request through.
    break_glass: bool,
    revision: i64,
    degraded: bool,
    findings: Vec<Finding>,
}

#[derive(Serialize)]
pub(super) struct Finding {
    pub policy: String,
    pub image: String,
    container: String,
    pub reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub exception: String,
    pub message: String,
    pub result: &'static str,
}

pub(super) async fn run(remote: &Remote, args: Args) -> anyhow::Result<Answer> {
    let Args { list, since, until, result, reason, name, image } = args;
    let mut request = ListEventsRequest {
        since: since.map(to_timestamp),
        until: until.map(to_timestamp),
        result: result.unwrap_or_default(),
        reason: reason.unwrap_or_default(),
        name: name.unwrap_or_default(),
        image: image.unwrap_or_default(),
        ..ListEventsRequest::default()
    };
    if request != ListEventsRequest::default() {
        remote.require_support_for("these filters").await?;
    }
    if !request.reason.is_empty() && Reason::from_code(&request.reason) == Reason::Unrecognised {
        output::note(format!("warning: {:?} is no reason that this version knows", request.reason));
    }
    [request.cluster, request.namespace, request.team, request.policy] = list.filter();
    request.limit = list.page.limit_to_ask();
    let mut client =
        EventServiceClient::new(remote.connection()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let events = remote.collect(client.list_events(request)).await?;
    list.show(remote, events.into_iter().map(Event::from).collect(), "newest").await
}

impl From<v1::Event> for Event {
    fn from(event: v1::Event) -> Self {
        let has_break_glass = event.findings.iter().any(|finding| finding.exception == Waiver::BREAK_GLASS);
        Self {
            result: event.outcome().word(),
            break_glass: has_break_glass && event.outcome() != v1::Outcome::Deny,
            id: event.id,
            time: event.time.and_then(from_timestamp),
            cluster: event.cluster,
            namespace: event.namespace,
            kind: event.kind,
            name: event.name,
            workload: format!("{}/{}", event.workload_kind, event.workload_name),
            team: event.team,
            user: event.user,
            revision: event.revision,
            degraded: event.degraded,
            findings: event.findings.into_iter().map(Finding::from).collect(),
        }
    }
}

impl Finding {
    /// One field of each, without repeats.
    pub fn join(findings: &[Self], field: fn(&Self) -> String) -> String {
        let values: std::collections::BTreeSet<String> =
            findings.iter().map(field).filter(|value| !value.is_empty()).collect();
        Vec::from_iter(values).join(",")
    }

    pub fn is_fault(&self) -> bool {
        Reason::from_code(&self.reason).is_fault()
    }
}

impl From<v1::Finding> for Finding {
    fn from(finding: v1::Finding) -> Self {
        let result = finding.outcome().word();
        let v1::Finding { policy, image, reason, message, container, exception, .. } = finding;
        Self { policy, image, reason, message, container, exception, result }
    }
}

impl Tabular for Event {
    const HEADER: &[&str] =
        &["TIME", "CLUSTER", "NAMESPACE", "OBJECT", "RESULT", "POLICY", "REASON", "IMAGE"];
    const NONE: &str = "No events.";
    const CSV_HEADER: &[&str] = &[
        "id",
        "time",
        "cluster",
        "namespace",
        "kind",
        "name",
        "workload",
        "team",
        "user",
        "result",
        "policy",
        "container",
        "image",
        "reason",
        "message",
        "exception",
    ];

    fn records(&self) -> Vec<Vec<String>> {
        let Self { id, cluster, namespace, kind, name, workload, team, user, result, .. } = self;
        let own =
            [id, &output::time(self.time), cluster, namespace, kind, name, workload, team, user, *result]
                .map(str::to_owned);
        let fields: [fn(&Finding) -> String; 6] = [
            |finding| finding.policy.clone(),
            |finding| finding.container.clone(),
            |finding| finding.image.clone(),
            |finding| finding.reason.clone(),
            |finding| finding.message.clone(),
            |finding| finding.exception.clone(),
        ];
        vec![own.into_iter().chain(fields.map(|field| Finding::join(&self.findings, field))).collect()]
    }

    fn rows(&self) -> Vec<Vec<String>> {
        let joined = |field| Finding::join(&self.findings, field);
        vec![vec![
            output::time(self.time),
            self.cluster.clone(),
            self.namespace.clone(),
            format!("{}/{}", self.kind, self.name),
            if self.break_glass { Waiver::BREAK_GLASS } else { self.result }.to_owned(),
            joined(|finding| finding.policy.clone()),
            joined(|finding| finding.reason.clone()),
            joined(|finding| brief(&finding.image)),
        ]]
    }
}
