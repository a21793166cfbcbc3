//! `countersign history` and `rollback`.

use countersign_proto::from_timestamp;
use countersign_proto::v1::{ListRevisionsRequest, Revision, RollbackRequest};
use countersign_workload::text::one_line;
use jiff::Timestamp;
use serde::Serialize;

use super::documents::{client, describe, show_change};
use super::edit::EditArgs;
use super::output::{self, Format, OutputArgs, Tabular};
use super::{Answer, Remote};

const CHANGES_IN_A_ROW: usize = 3;

#[derive(clap::Args)]
pub(super) struct HistoryArgs {
    /// Show what this one changed
    #[arg(conflicts_with = "limit")]
    revision: Option<i64>,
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
    message: String,
    /// There is one for each change, where one revision is shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    diffs: Option<Vec<String>>,
}

pub(super) async fn history(remote: &Remote, args: HistoryArgs) -> anyhow::Result<Answer> {
    let HistoryArgs { revision, limit, output } = args;
    if revision.is_some() {
        remote.require_support_for("a revision").await?;
    }
    let revisions =
        remote.call(client(remote).list_revisions(ListRevisionsRequest { limit, revision })).await?.revisions;
    match (revision, revisions.as_slice()) {
        (Some(_), [only]) => show_revision(only, &output)?,
        _ => output.list(&Vec::from_iter(revisions.iter().map(Listed::from)))?,
    }
    Ok(Answer::Yes)
}

fn show_revision(revision: &Revision, output: &OutputArgs) -> anyhow::Result<()> {
    if output.format != Format::Table {
        let diffs = Some(revision.changes.iter().map(|change| change.diff.clone()).collect());
        return output.data(&Listed { diffs, ..revision.into() });
    }
    let Revision { number, time, author, action, message, changes } = revision;
    output::print(one_line(&format!("Revision {number}: {action} by {author} at {}", output::stamp(*time))))?;
    message.lines().try_for_each(|line| output::print(format!("  {}", one_line(line))))?;
    changes.iter().try_for_each(|change| show_change(change, ""))
}

pub(super) async fn rollback(
    remote: &Remote,
    RollbackArgs { revision, edit }: RollbackArgs,
) -> anyhow::Result<Answer> {
    let request = RollbackRequest { revision, dry_run: edit.dry_run, force: edit.force };
    let request = edit.message.attach(remote, request).await?;
    edit.show(remote.call(client(remote).rollback(request)).await?, None)
}

impl From<&Revision> for Listed {
    fn from(revision: &Revision) -> Self {
        Self {
            revision: revision.number,
            time: revision.time.and_then(from_timestamp),
            author: revision.author.clone(),
            action: revision.action.clone(),
            changes: revision.changes.iter().map(describe).collect(),
            message: revision.message.clone(),
            diffs: None,
        }
    }
}

impl Tabular for Listed {
    const HEADER: &[&str] = &["REVISION", "TIME", "AUTHOR", "ACTION", "CHANGES", "MESSAGE"];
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
            self.message.clone(),
        ]]
    }
}
