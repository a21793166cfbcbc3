//! `rollback`: makes a new revision with the documents of an earlier one.

use countersign_policy::{DocumentId, Kind, Problem, Severity};
use countersign_store::StoredDocument;

use super::Edited;
use super::edit::{Edit, read_owned};
use crate::app::exceptions::{ClusterScopedKinds, still_in_effect};
use crate::app::{App, Error, Result};

impl App {
    pub async fn roll_back(&self, author: &str, to: i64, dry_run: bool) -> Result<Edited> {
        let kinds = ClusterScopedKinds::read(self).await?;
        let mut edit = Edit::begin(self).await?;
        if !(0..=edit.revision()).contains(&to) {
            return Err(Error::NoRevision(to));
        }
        let mut stored = edit.documents_at(to).await?;
        let purged: Vec<_> = stored.iter().filter_map(StoredDocument::purged_secret).collect();
        stored.retain(|row| row.purged_secret().is_none());
        let earlier = read_owned(&stored)?;
        // Going back must not trust a leaked key again.
        edit.after.retain(|id, _| id.kind == Kind::Revocation || purged.contains(id));
        edit.after.extend(earlier.into_iter().filter(|(id, _)| id.kind != Kind::Revocation));

        let mut problems: Vec<_> = purged.iter().map(not_restored).collect();
        let policies = match edit.policies() {
            Ok(policies) => policies,
            Err(broken) => {
                problems.extend(broken);
                return Ok(self.refusal(problems));
            }
        };
        let too_wide = edit.documents().filter_map(|document| kinds.overreach(&policies, document));
        problems.extend(too_wide.map(still_in_effect));
        let changes = edit.changes(edit.changed(), dry_run);
        let revision = if dry_run {
            edit.abandon()
        } else {
            edit.commit(self, author, &format!("rollback {to}")).await?
        };
        Ok(Edited { revision, changes, problems, ..Edited::default() })
    }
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
