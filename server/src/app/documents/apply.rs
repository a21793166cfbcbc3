//! `apply`: checks a batch, makes its revision, and says whom it affects.

use std::collections::{BTreeMap, HashSet};

use countersign_policy::{Batch, Document, Kind, PolicySet, Problem, SourceFile, check_name, stray};
use jiff::Timestamp;
use tokio::task::{block_in_place, spawn_blocking};

use super::planning::keep_stored_secrets;
use super::{Change, Edit, EditOptions, Edited, Guard, Submitted};
use crate::app::access::Caller;
use crate::app::exceptions::ClusterScopedKinds;
use crate::app::{App, Error, Result};

pub struct Apply {
    pub files: Vec<SourceFile>,
    pub owner: Option<String>,
    /// Whether to delete the owner's documents that are not in the files.
    pub prune: bool,
}

impl App {
    pub async fn apply(&self, caller: &Caller, request: Apply, options: EditOptions) -> Result<Edited> {
        let mut guard = Guard::new(self, caller, "apply", options)?;
        let Apply { files, owner, prune } = request;
        let owner = owner.as_deref();
        check_owner(owner, prune)?;
        let mut batch = spawn_blocking(move || Batch::read(&files)).await.map_err(Error::internal)?;
        let mut problems = batch.problems.clone();
        if !caller.is_admin() {
            self.fleet.catch_up().await;
            problems.extend(keep_stored_secrets(&mut batch.documents, &self.fleet.now()));
        }
        let documents = &batch.documents;
        if batch.is_valid() {
            // Fetching can take a while, so it is done before the fleet's documents are locked.
            problems.extend(self.unmet_prerequisites(documents, caller.is_admin()).await);
        }
        if problems.iter().any(Problem::is_error) {
            return Ok(self.refusal(problems));
        }
        let kinds = ClusterScopedKinds::needed_for(self, documents).await?;

        loop {
            let mut edit = Edit::begin(self).await?;
            if prune {
                edit.after
                    .retain(|id, owned| id.kind == Kind::Revocation || Some(owned.owner.as_str()) != owner);
            }
            let now = Timestamp::now();
            // A Demotion that has ended would hide from the preview what is denied a moment later.
            let has_ended =
                |document: &Document| document.demotion().is_some_and(|demotion| demotion.has_ended(now));
            let stored: Vec<&Document> = documents
                .iter()
                .filter(|document| !has_ended(document) && document.progress().is_none())
                .collect();
            for document in &stored {
                edit.put((*document).clone(), owner);
            }

            let strays: Vec<_> =
                documents.iter().filter_map(|document| stray(document, edit.documents())).collect();
            if !strays.is_empty() {
                return Ok(self.refusal(strays));
            }
            let after = match edit.policies() {
                Ok(after) => after,
                Err(broken) => return Ok(self.refusal(broken)),
            };
            let mut problems = problems.clone();
            problems
                .extend(documents.iter().filter_map(|document| kinds.overreach_in(&edit, &after, document)));
            if problems.iter().any(Problem::is_error) {
                return Ok(self.refusal(problems));
            }
            problems.extend(documents.iter().filter_map(|document| after.caution(document, now)));
            let changes = changes(&edit, &stored, options.dry_run);
            if let Submitted::Done(edited) = guard.submit(edit, after, changes).await? {
                problems.extend(self.unmatched_exceptions(documents).await);
                return Ok(Edited { problems, ..edited });
            }
        }
    }

    /// Fetches only what the batch newly needs, so that a source that is down does not block other edits.
    async fn unmet_prerequisites(&self, batch: &[Document], may_fetch: bool) -> Vec<Problem> {
        let snapshot = self.fleet.now();
        // Exceptions need nothing, and are most of a large fleet's documents.
        let stored = snapshot.documents().filter(|document| document.exception().is_none());
        let merged: BTreeMap<_, _> = stored.chain(batch).map(|document| (document.id(), document)).collect();
        let Ok(after) = block_in_place(|| PolicySet::new(merged.into_values())) else {
            return Vec::new();
        };
        let met: HashSet<_> =
            snapshot.policies.prerequisites().iter().map(|(_, prerequisite)| prerequisite.key()).collect();
        let needed = after.prerequisites().iter().map(|(_, prerequisite)| prerequisite);
        let mut new: Vec<_> = needed.filter(|prerequisite| !met.contains(&prerequisite.key())).collect();
        new.retain(|prerequisite| may_fetch || prerequisite.source().is_none());
        self.engine.unmet(new.into_iter()).await
    }
}

fn check_owner(owner: Option<&str>, prune: bool) -> Result<()> {
    match owner {
        Some(owner) => check_name(owner)
            .map_err(|rule| Error::input(format!("the owner {owner:?} is not valid: {rule}"))),
        None if prune => Err(Error::input("pruning needs an owner")),
        None => Ok(()),
    }
}

/// Lists each document of the batch, changed or not, and then those that are pruned.
fn changes(edit: &Edit, batch: &[&Document], dry_run: bool) -> Vec<Change> {
    let pruned = edit.changed().into_iter().filter(|id| !edit.after.contains_key(id));
    edit.changes(batch.iter().map(|document| document.id()).chain(pruned), dry_run)
}
