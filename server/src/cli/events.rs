//! `countersign events`.

use countersign_policy::Reason;
use countersign_proto::v1::event_service_client::EventServiceClient;
use countersign_proto::v1::{self, ListEventsRequest};
use countersign_proto::{MAX_MESSAGE_BYTES, from_timestamp};
use countersign_workload::text::brief;
use jiff::Timestamp;
use serde::Serialize;

use super::output::{self, OutputArgs, Tabular};
use super::{Answer, Remote};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only events in this cluster
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Only events in this namespace
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Only events with a finding of this policy
    #[arg(long, value_name = "NAME")]
    policy: Option<String>,
    /// Show at most this many; 0 shows all
    #[arg(long, default_value_t = 100, value_name = "N")]
    limit: u32,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Serialize)]
struct Event {
    id: String,
    time: Option<Timestamp>,
    cluster: String,
    namespace: String,
    kind: String,
    name: String,
    user: String,
    result: &'static str,
    revision: i64,
    degraded: bool,
    findings: Vec<Finding>,
}

#[derive(Serialize)]
pub(super) struct Finding {
    policy: String,
    image: String,
    reason: String,
    pub message: String,
    pub result: &'static str,
}

pub(super) async fn run(remote: &Remote, args: Args) -> anyhow::Result<Answer> {
    let request = ListEventsRequest {
        cluster: args.cluster.unwrap_or_default(),
        namespace: args.namespace.unwrap_or_default(),
        policy: args.policy.unwrap_or_default(),
        // One more than is shown tells whether there are more.
        limit: if args.limit == 0 { 0 } else { args.limit.saturating_add(1) },
    };
    let mut client =
        EventServiceClient::new(remote.connection()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let mut stream = remote.call(client.list_events(request)).await?;
    let mut events = Vec::new();
    while let Some(event) = stream.message().await.map_err(|status| remote.explain(&status))? {
        events.push(Event::from(event));
    }
    let cut_short = args.limit > 0 && events.len() > args.limit as usize && events.pop().is_some();
    args.output.list(&events)?;
    if cut_short {
        output::note(format!("These are the newest {}. Use --limit 0 for all.", args.limit));
    }
    Ok(Answer::Yes)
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
            user: event.user,
            revision: event.revision,
            degraded: event.degraded,
            findings: event.findings.into_iter().map(Finding::from).collect(),
        }
    }
}

impl Finding {
    pub fn is_fault(&self) -> bool {
        Reason::from_code(&self.reason).is_some_and(Reason::is_fault)
    }
}

impl From<v1::Finding> for Finding {
    fn from(finding: v1::Finding) -> Self {
        let result = finding.outcome().word();
        let v1::Finding { policy, image, reason, message, .. } = finding;
        Self { policy, image, reason, message, result }
    }
}

impl Tabular for Event {
    const HEADER: &[&str] =
        &["TIME", "CLUSTER", "NAMESPACE", "OBJECT", "RESULT", "POLICY", "REASON", "IMAGE"];
    const NONE: &str = "No events.";

    fn rows(&self) -> Vec<Vec<String>> {
        let joined = |field: fn(&Finding) -> String| {
            let mut values: Vec<String> =
                self.findings.iter().map(field).filter(|value| !value.is_empty()).collect();
            values.sort();
            values.dedup();
            values.join(",")
        };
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
