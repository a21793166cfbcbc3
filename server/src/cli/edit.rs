//! The flags and the output that `apply`, `delete`, `rollback` and `cluster label` share.

use countersign_policy::Problem;
use countersign_proto::v1::{self, EditResponse, Outcome};
use countersign_workload::text::{count, one_line};
use serde_json::{Value, json};

use super::documents::{show_changes, verb};
use super::message::MessageArgs;
use super::output::{self, Format, OutputArgs};
use super::rollout::Listed;
use super::{Answer, Refusal, files};
use crate::wire;

#[derive(clap::Args)]
pub(super) struct EditArgs {
    /// Say what would change, and change nothing. It exits as the real command would
    #[arg(long)]
    pub dry_run: bool,
    /// Go on even if a running workload would be denied on restart, or that cannot be ruled out
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub message: MessageArgs,
    #[command(flatten)]
    pub output: OutputArgs,
}

impl EditArgs {
    pub fn is_table(&self) -> bool {
        self.output.format == Format::Table
    }

    /// Prints what came of a change. In a table, `headline` stands for a change to no document.
    pub fn show(&self, mut edit: EditResponse, headline: Option<String>) -> anyhow::Result<Answer> {
        // The blockers say the same as the error that ends the problems of a refusal.
        if edit.refused {
            edit.problems.pop();
        }
        let problems: Vec<Problem> = edit.problems.iter().cloned().map(wire::read_problem).collect();
        files::show(&problems);
        let is_invalid = problems.iter().any(Problem::is_error);
        let affected: Vec<Listed> = edit.affected.iter().cloned().map(Listed::from).collect();
        match self.output.format {
            Format::Json | Format::Yaml => self.output.data(&self.as_data(&edit, &problems, &affected))?,
            _ if is_invalid => {}
            Format::Csv => self.output.list(&affected)?,
            Format::Table => self.show_table(&edit, headline, &affected)?,
        }
        if is_invalid {
            return Err(Refusal("nothing was changed".to_owned()).into());
        }

        show_doubts(&edit);
        if edit.refused {
            let verb = if self.dry_run { "would be" } else { "was" };
            return Err(Refusal(format!("the change {verb} refused; --force overrides this")).into());
        }
        Ok(Answer::Yes)
    }

    fn show_table(
        &self,
        edit: &EditResponse,
        headline: Option<String>,
        affected: &[Listed],
    ) -> anyhow::Result<()> {
        let workloads = count(affected.len(), "workload");
        if !affected.is_empty() && !self.dry_run {
            let fate = if edit.refused { "would" } else { "will now" };
            output::print(format!("{workloads} {fate} be denied on restart:"))?;
            self.output.list(affected)?;
        }
        match headline {
            _ if edit.refused && !self.dry_run => {}
            Some(headline) => output::print(headline)?,
            None => show_changes(&edit.changes, edit.revision, self.dry_run)?,
        }
        if !affected.is_empty() && self.dry_run {
            output::print(format!("The verdict on restart would change for {workloads}:"))?;
            self.output.list(affected)?;
        }
        Ok(())
    }

    fn as_data(&self, edit: &EditResponse, problems: &[Problem], affected: &[Listed]) -> Value {
        let change = |change: &v1::Change| {
            let v1::DocumentId { kind, namespace, name } = change.id.clone().unwrap_or_default();
            json!({"kind": kind, "namespace": namespace, "name": name, "action": verb(change), "diff": change.diff})
        };
        let denied =
            affected.iter().zip(&edit.affected).filter(|(_, affected)| affected.after() == Outcome::Deny);
        let is_refused = edit.refused || problems.iter().any(Problem::is_error);
        json!({
            "applied": !is_refused && !self.dry_run,
            "refused": is_refused,
            "revision": edit.revision,
            "changes": Vec::from_iter(edit.changes.iter().map(change)),
            "problems": Vec::from_iter(problems.iter().map(ToString::to_string)),
            "blockers": edit.blockers,
            "warnings": edit.warnings,
            "wouldBeDenied": Vec::from_iter(denied.map(|(listed, _)| listed)),
            "affected": affected,
            "incomplete": edit.affected_incomplete,
        })
    }
}

fn show_doubts(edit: &EditResponse) {
    for warning in &edit.warnings {
        output::note(one_line(&format!("warning: {warning}")));
    }
    for blocker in &edit.blockers {
        output::note(one_line(&format!("{}: {blocker}", if edit.refused { "not safe" } else { "warning" })));
    }
    if edit.refused {
        return;
    }
    if edit.lacking_labels > 0 {
        let workloads = count(edit.lacking_labels.try_into().unwrap_or(usize::MAX), "workload");
        output::note(format!(
            "warning: the labels of {workloads} are not collected yet, so more may be affected; once the policy is applied, see `countersign findings`"
        ));
    } else if edit.affected_incomplete {
        output::note("warning: not every workload could be judged, so more may be affected");
    }
}
