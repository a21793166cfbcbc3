//! `countersign history` and `rollback`.

use countersign_proto::from_timestamp;
use countersign_proto::v1::{ListRevisionsRequest, RollbackRequest};
use jiff::Timestamp;
use serde::Serialize;

use super::documents::{client, describe};
use super::edit::EditArgs;
use super::output::{self, OutputArgs, Tabular};
use super::{Answer, Remote};

const CHANGES_IN_A_ROW: usize = 3;

#[derive(clap::Args)]
pub(super) struct HistoryArgs {
    /// Show at most this many; 0 shows all
    #[arg(long, default_value_t = 100, value_name = "N")]
    limit: u32,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Args)]
pub(super) struct RollbackArgs {
    /// As `countersign history` lists it
    revision: i64,
    #[command(flatten)]
    edit: EditArgs,
}

#[derive(Serialize)]
struct Listed {
    revision: i64,
    time: Option<Timestamp>,
    author: String,
    action: String,
    changes: Vec<String>,
}

pub(super) async fn history(remote: &Remote, args: HistoryArgs) -> anyhow::Result<Answer> {
    let revisions = remote
        .call(client(remote).list_revisions(ListRevisionsRequest { limit: args.limit }))
        .await?
        .revisions;
    let listed = revisions.into_iter().map(|revision| Listed {
        revision: revision.number,
        time: revision.time.and_then(from_timestamp),
        author: revision.author,
        action: revision.action,
        changes: revision.changes.iter().map(describe).collect(),
    });
    args.output.list(&listed.collect::<Vec<_>>())?;
    Ok(Answer::Yes)
}

pub(super) async fn rollback(
    remote: &Remote,
    RollbackArgs { revision, edit }: RollbackArgs,
) -> anyhow::Result<Answer> {
    let request = RollbackRequest { revision, dry_run: edit.dry_run, force: edit.force };
    edit.show(remote.call(client(remote).rollback(request)).await?, None)
}

impl Tabular for Listed {
    const HEADER: &[&str] = &["REVISION", "TIME", "AUTHOR", "ACTION", "CHANGES"];
    const NONE: &str = "Nothing has been applied yet.";

    fn rows(&self) -> Vec<Vec<String>> {
        let (shown, rest) = self.changes.split_at(self.changes.len().min(CHANGES_IN_A_ROW));
        let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        vec![vec![
            self.revision.to_string(),
            output::time(self.time),
            self.author.clone(),
            self.action.clone(),
            shown.join(", ") + &more,
        ]]
    }
}
