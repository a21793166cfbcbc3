//! `countersign audit`.

use countersign_client::Connection;
use countersign_proto::to_timestamp;
use countersign_proto::v1::audit_service_client::AuditServiceClient;
use countersign_proto::v1::{AuditEntry, ListAuditRequest};
use countersign_workload::text::shorten;
use jiff::Timestamp;

use super::listing::PageArgs;
use super::output::{self, Tabular};
use super::{Answer, Remote, times};

/// A table shows this much of a subject, which may name many documents.
const SUBJECT_LENGTH: usize = 100;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only from this day or time on, or of this age, such as 2027-03-01 or 7d
    #[arg(long, value_name = "TIME", value_parser = times::parse_since)]
    since: Option<Timestamp>,
    #[command(flatten)]
    page: PageArgs,
}

pub(super) async fn run(remote: &Remote, Args { since, page }: Args) -> anyhow::Result<Answer> {
    let request = ListAuditRequest { since: since.map(to_timestamp), limit: page.limit_to_ask() };
    page.show(remote.collect(client(remote).list_audit(request)).await?, "newest")
}

pub(super) fn client(remote: &Remote) -> AuditServiceClient<Connection> {
    AuditServiceClient::new(remote.connection()).max_decoding_message_size(usize::MAX)
}

impl Tabular for AuditEntry {
    const HEADER: &[&str] = &["TIME", "ACTOR", "ACTION", "SUBJECT", "MESSAGE", "REVISION"];
    const NONE: &str = "Nothing was changed.";

    fn rows(&self) -> Vec<Vec<String>> {
        vec![cells(self, shorten(&self.subject, SUBJECT_LENGTH))]
    }

    fn records(&self) -> Vec<Vec<String>> {
        vec![cells(self, self.subject.clone())]
    }
}

fn cells(entry: &AuditEntry, subject: String) -> Vec<String> {
    let revision = entry.revision.map(|revision| revision.to_string()).unwrap_or_default();
    vec![
        output::stamp(entry.time),
        entry.actor.clone(),
        entry.action.clone(),
        subject,
        entry.message.clone(),
        revision,
    ]
}
