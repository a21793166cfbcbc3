//! `apply`: checks a batch, makes its revision, and says whom it affects.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use countersign_decision::Reason;
use countersign_policy::{
    Batch, Document, Kind, Outcome, PolicySet, Problem, Selection, SourceFile, check_name, stray,
};
use countersign_proto::v1::{self, Affected, ApplyRequest, Change, EditResponse};
use tokio::time::Instant;
use tonic::Status;

use super::edit::Edit;
use super::exceptions::ClusterScopedKinds;
use super::{Api, errors};
use crate::fleet::Snapshot;
use crate::scan::Impact;
use crate::wire;

/// A real `apply` has been made by then, so it does not wait long to count.
const COUNT_TIME: Duration = Duration::from_secs(10);

impl Api {
    pub(super) async fn apply_batch(
        &self,
        author: &str,
        request: ApplyRequest,
        due: Instant,
    ) -> Result<EditResponse, Status> {
        let ApplyRequest { files, dry_run, owner, prune } = request;
        let owner = Some(owner.as_str()).filter(|owner| !owner.is_empty());
        match owner {
            Some(owner) => check_name(owner).map_err(|rule| {
                Status::invalid_argument(format!("the owner {owner:?} is not valid: {rule}"))
            })?,
            None if prune => return Err(Status::invalid_argument("pruning needs an owner")),
            None => {}
        }
        let files: Vec<_> =
            files.into_iter().map(|v1::File { name, content }| SourceFile { name, content }).collect();
        let batch =
            tokio::task::spawn_blocking(move || Batch::read(&files)).await.map_err(errors::internal)?;
        let mut problems = batch.problems.clone();
        if batch.is_valid() {
            // Fetching can take a while, so it is done before the fleet's documents are locked.
            problems.extend(self.unmet_prerequisites(&batch.documents).await);
        }
        if problems.iter().any(Problem::is_error) {
            return Ok(self.refusal(problems));
        }

        let kinds = ClusterScopedKinds::needed_for(self, &batch.documents).await?;

        let (snapshot, mut edit) = (self.fleet.now(), Edit::begin(self).await?);
        if prune {
            edit.after.retain(|id, owned| id.kind == Kind::Revocation || Some(owned.owner.as_str()) != owner);
        }
        batch.documents.iter().for_each(|document| edit.put(document.clone(), owner));
        let all = || edit.after.values().map(|owned| &owned.document);
        let strays: Vec<Problem> =
            batch.documents.iter().filter_map(|document| stray(document, all())).collect();
        if !strays.is_empty() {
            return Ok(self.refusal(strays));
        }
        let after = match edit.policies() {
            Ok(after) => after,
            Err(broken) => return Ok(self.refusal(broken)),
        };
        problems.extend(
            batch.documents.iter().filter_map(|document| kinds.overreach_in(&edit, &after, document)),
        );
        if problems.iter().any(Problem::is_error) {
            return Ok(self.refusal(problems));
        }
        problems.extend(
            batch.documents.iter().filter_map(|document| after.caution(document, jiff::Timestamp::now())),
        );
        let changed = edit.changed();
        let pruned = changed.iter().copied().filter(|id| !edit.after.contains_key(id));
        let change =
            |id| Change { diff: if dry_run { edit.diff(id) } else { String::new() }, ..edit.change(id) };
        let changes = batch.documents.iter().map(Document::id).chain(pruned).map(change).collect();
        let is_moot = changed.iter().all(|id| id.kind == Kind::Registry) || !(dry_run || after.can_deny());

        // Either way the lock is given up before the workloads are judged.
        let revision = if dry_run { edit.abandon() } else { edit.commit(self, author, "apply").await? };
        problems.extend(self.unmatched_exceptions(&batch.documents).await);
        let mut response = EditResponse {
            revision,
            changes,
            problems: problems.into_iter().map(wire::problem).collect(),
            ..EditResponse::default()
        };
        if !is_moot {
            let deadline = if dry_run { due } else { due.min(Instant::now() + COUNT_TIME) };
            (response.affected, response.affected_incomplete) =
                self.affected(&snapshot, &after, dry_run, deadline).await;
        }
        Ok(response)
    }

    pub(super) fn refusal(&self, problems: Vec<Problem>) -> EditResponse {
        EditResponse {
            revision: self.fleet.now().revision,
            problems: problems.into_iter().map(wire::problem).collect(),
            ..EditResponse::default()
        }
    }

    /// The workloads whose verdict changes, or only those that come to be denied; and whether there may be more.
    async fn affected(
        &self,
        snapshot: &Snapshot,
        after: &PolicySet,
        all: bool,
        deadline: Instant,
    ) -> (Vec<Affected>, bool) {
        let impact = Impact {
            store: &self.store,
            engine: &self.engine,
            snapshot,
            after,
            selection: Selection::Background,
            is_of_running: false,
            prefilter: None,
            deadline,
        };
        let (clusters, mut ran_out) = (Vec::from_iter(snapshot.clusters.keys().copied()), false);
        let found = impact.collect(&clusters, |shift| {
            let is_late = shift
                .after
                .iter()
                .flat_map(|judged| &judged.verdict.findings)
                .any(|finding| finding.reason == Reason::Timeout);
            ran_out |= is_late;
            let (before, after) = shift.outcomes();
            std::future::ready(
                (!is_late && before != after && (all || after == Outcome::Deny)).then(|| shift.describe()),
            )
        });
        match tokio::time::timeout_at(deadline + Duration::from_millis(250), found).await {
            Ok(Ok(found)) => (found, ran_out),
            _ => (Vec::new(), true),
        }
    }

    /// Only of what the batch changes, so that a source that is down does not block other edits.
    async fn unmet_prerequisites(&self, batch: &[Document]) -> Vec<Problem> {
        let snapshot = self.fleet.now();
        let merged = snapshot
            .documents
            .iter()
            .map(|(document, _)| document)
            .chain(batch)
            .map(|document| (document.id(), document));
        let Ok(after) =
            tokio::task::block_in_place(|| PolicySet::new(merged.collect::<BTreeMap<_, _>>().into_values()))
        else {
            return Vec::new();
        };
        let met: HashSet<_> =
            snapshot.policies.prerequisites().iter().map(|(_, prerequisite)| prerequisite.key()).collect();
        let new: Vec<_> = after
            .prerequisites()
            .iter()
            .map(|(_, prerequisite)| prerequisite)
            .filter(|prerequisite| !met.contains(&prerequisite.key()))
            .collect();
        self.engine.unmet(new.into_iter()).await
    }
}
