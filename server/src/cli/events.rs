//! `countersign events`.

use countersign_decision::Reason;
use countersign_proto::v1::event_service_client::EventServiceClient;
use countersign_proto::v1::{self, ListEventsRequest};
use countersign_proto::{MAX_MESSAGE_BYTES, from_timestamp};
use countersign_workload::text::brief;
use jiff::Timestamp;
use serde::Serialize;

use super::listing::ListArgs;
use super::output::{self, Tabular};
use super::{Answer, Remote};

#[derive(Serialize)]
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
    revision: i64,
    degraded: bool,
    findings: Vec<Finding>,
}

#[derive(Serialize)]
pub(super) struct Finding {
    policy: String,
    pub image: String,
    container: String,
    pub reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub exception: String,
    pub message: String,
    pub result: &'static str,
}

pub(super) async fn run(remote: &Remote, list: ListArgs) -> anyhow::Result<Answer> {
    let [cluster, namespace, team, policy] = list.filter();
    let request = ListEventsRequest { cluster, namespace, team, policy, limit: list.limit_to_ask() };
    let mut client =
        EventServiceClient::new(remote.connection()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let events = remote.collect(client.list_events(request)).await?;
    list.show(remote, events.into_iter().map(Event::from).collect(), "newest").await
}

impl From<v1::Event> for Event {
    fn from(event: v1::Event) -> Self {
        Self {
            result: event.outcome().word(),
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
            self.result.to_owned(),
            joined(|finding| finding.policy.clone()),
            joined(|finding| finding.reason.clone()),
            joined(|finding| brief(&finding.image)),
        ]]
    }
}
