//! `rollback`: makes a new revision with the documents of an earlier one.

use countersign_policy::{DocumentId, Kind, Problem, Severity};
use countersign_store::StoredDocument;
use jiff::Timestamp;

use super::edit::Edit;
use super::{EditOptions, Edited, Guard, Submitted};
use crate::app::access::Caller;
use crate::app::exceptions::{ClusterScopedKinds, still_in_effect};
use crate::app::{App, Error, Result};
use crate::fleet::read_stored;

impl App {
    pub async fn roll_back(&self, caller: &Caller, to: i64, options: EditOptions) -> Result<Edited> {
        let action = format!("rollback {to}");
        let mut guard = Guard::new(self, caller, &action, options)?;
        let kinds = ClusterScopedKinds::read(self).await?;
        loop {
            let mut edit = Edit::begin(self).await?;
            let mut problems = restore(&mut edit, to).await?;
            edit.pause_changed_progress("a rollback")?;
            let policies = match edit.policies() {
                Ok(policies) => policies,
                Err(broken) => {
                    problems.extend(broken);
                    return Ok(self.refusal(problems));
                }
            };
            let too_wide = edit.documents().filter_map(|document| kinds.overreach(&policies, document));
            problems.extend(too_wide.map(still_in_effect));
            let changes = edit.changes(edit.changed(), options.dry_run);
            if let Submitted::Done(edited) = guard.submit(edit, policies, changes).await? {
                return Ok(Edited { problems, ..edited });
            }
        }
    }
}

/// Gives the edit the documents of a revision. Returns a warning for each Secret that cannot be brought back.
async fn restore(edit: &mut Edit, revision: i64) -> Result<Vec<Problem>> {
    if !(0..=edit.revision()).contains(&revision) {
        return Err(Error::NoRevision(revision));
    }
    let mut stored = edit.documents_at(revision).await?;
    let purged: Vec<_> = stored.iter().filter_map(StoredDocument::purged_secret).collect();
    stored.retain(|row| row.purged_secret().is_none());
    let mut earlier = tokio::task::block_in_place(|| read_stored(&stored)).map_err(Error::internal)?;
    earlier.retain(|_, owned| {
        !owned.document.demotion().is_some_and(|demotion| demotion.has_ended(Timestamp::now()))
    });
    // Going back must not trust a leaked key again.
    edit.after.retain(|id, _| id.kind == Kind::Revocation || purged.contains(id));
    edit.after.extend(earlier.into_iter().filter(|(id, _)| id.kind != Kind::Revocation));
    Ok(purged.iter().map(not_restored).collect())
}

fn not_restored(id: &DocumentId) -> Problem {
    Problem {
        severity: Severity::Warning,
        file: id.to_string(),
        line: 0,
        field: String::new(),
        message:
            "that revision's version was purged, so the Secret stays as it is now; apply it from its own file"
                .to_owned(),
    }
}
