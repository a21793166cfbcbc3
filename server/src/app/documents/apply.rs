//! `apply`: checks a batch, makes its revision, and says whom it affects.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use countersign_decision::Outcome;
use countersign_policy::{
    Batch, Document, Kind, PolicySet, Problem, Selection, SourceFile, check_name, stray,
};
use futures::TryStreamExt as _;
use jiff::Timestamp;
use tokio::task::{block_in_place, spawn_blocking};
use tokio::time::{Instant, timeout_at};

use super::{Change, Edit, Edited};
use crate::app::exceptions::ClusterScopedKinds;
use crate::app::preview::{Affected, Moment, Preview};
use crate::app::{App, Error, Result};
use crate::fleet::Snapshot;
use crate::workload::Unjudged;

/// A real `apply` has been made by then, so it does not wait long to count.
const COUNT_TIME: Duration = Duration::from_secs(10);
/// After its deadline, a preview has this long for what the cache can answer.
const LISTING_TIME: Duration = Duration::from_millis(250);

pub struct Apply {
    pub files: Vec<SourceFile>,
    pub owner: Option<String>,
    /// Whether to delete the owner's documents that are not in the files.
    pub prune: bool,
    pub dry_run: bool,
}

impl App {
    pub async fn apply(&self, author: &str, request: Apply, due: Instant) -> Result<Edited> {
        let Apply { files, owner, prune, dry_run } = request;
        let owner = owner.as_deref();
        check_owner(owner, prune)?;
        let batch = spawn_blocking(move || Batch::read(&files)).await.map_err(Error::internal)?;
        let documents = &batch.documents;
        let mut problems = batch.problems.clone();
        if batch.is_valid() {
            // Fetching can take a while, so it is done before the fleet's documents are locked.
            problems.extend(self.unmet_prerequisites(documents).await);
        }
        if problems.iter().any(Problem::is_error) {
            return Ok(self.refusal(problems));
        }
        let kinds = ClusterScopedKinds::needed_for(self, documents).await?;

        let snapshot = self.fleet.now();
        let mut edit = Edit::begin(self).await?;
        if prune {
            edit.after.retain(|id, owned| id.kind == Kind::Revocation || Some(owned.owner.as_str()) != owner);
        }
        for document in documents {
            edit.put(document.clone(), owner);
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
        problems.extend(documents.iter().filter_map(|document| kinds.overreach_in(&edit, &after, document)));
        if problems.iter().any(Problem::is_error) {
            return Ok(self.refusal(problems));
        }
        problems.extend(documents.iter().filter_map(|document| after.caution(document, Timestamp::now())));
        let changes = changes(&edit, documents, dry_run);
        let changes_verdicts = edit.changed().iter().any(|id| id.kind != Kind::Registry);

        // Either way the lock is given up before the workloads are judged.
        let revision = if dry_run { edit.abandon() } else { edit.commit(self, author, "apply").await? };
        problems.extend(self.unmatched_exceptions(documents).await);
        let mut edited = Edited { revision, changes, problems, ..Edited::default() };
        if changes_verdicts && (dry_run || after.can_deny()) {
            let deadline = if dry_run { due } else { due.min(Instant::now() + COUNT_TIME) };
            let listing = self.affected(&snapshot, &after, dry_run, deadline);
            match timeout_at(deadline + LISTING_TIME, listing).await {
                Ok(Ok((affected, unjudged))) => {
                    edited.affected = affected;
                    edited.unjudged = unjudged;
                }
                Ok(Err(_)) | Err(_) => edited.unjudged = Unjudged::cut_short(),
            }
        }
        Ok(edited)
    }

    /// A dry run lists each workload whose verdict changes. A real one lists those that come to be denied.
    async fn affected(
        &self,
        snapshot: &Snapshot,
        after: &PolicySet,
        dry_run: bool,
        deadline: Instant,
    ) -> countersign_store::Result<(Vec<Affected>, Unjudged)> {
        let preview = Preview {
            app: self,
            snapshot,
            after,
            selection: Selection::Background,
            moment: Moment::Restart,
            prefilter: None,
            deadline,
        };
        let mut affected = Vec::new();
        let mut unjudged = Unjudged::default();
        let mut comparisons = preview.compare(snapshot.clusters.keys().copied());
        while let Some(comparison) = comparisons.try_next().await? {
            // Any fault but a timeout is what a restart would meet too, so it counts as a verdict.
            let left_open = Unjudged { faulted: 0, ..Unjudged::of(&comparison.after) };
            unjudged += left_open;
            if left_open.timed_out > 0 {
                continue;
            }
            let (before, after) = comparison.outcomes();
            if before != after && (dry_run || after == Outcome::Deny) {
                affected.push(Affected::of(&comparison));
            }
        }
        Ok((affected, unjudged))
    }

    /// Fetches only what the batch newly needs, so that a source that is down does not block other edits.
    async fn unmet_prerequisites(&self, batch: &[Document]) -> Vec<Problem> {
        let snapshot = self.fleet.now();
        let stored = snapshot.documents.iter().map(|(document, _)| document);
        let merged: BTreeMap<_, _> = stored.chain(batch).map(|document| (document.id(), document)).collect();
        let Ok(after) = block_in_place(|| PolicySet::new(merged.into_values())) else {
            return Vec::new();
        };
        let met: HashSet<_> =
            snapshot.policies.prerequisites().iter().map(|(_, prerequisite)| prerequisite.key()).collect();
        let needed = after.prerequisites().iter().map(|(_, prerequisite)| prerequisite);
        let new: Vec<_> = needed.filter(|prerequisite| !met.contains(&prerequisite.key())).collect();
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
fn changes(edit: &Edit, batch: &[Document], dry_run: bool) -> Vec<Change> {
    let pruned = edit.changed().into_iter().filter(|id| !edit.after.contains_key(id));
    edit.changes(batch.iter().map(Document::id).chain(pruned), dry_run)
}
