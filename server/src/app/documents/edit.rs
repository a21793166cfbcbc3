//! One change to the fleet's documents. Every command that makes a revision goes through here.

use std::cmp::Ordering;
use std::sync::Arc;

use countersign_policy::{CLUSTER_NAME_LABEL, Document, DocumentId, PolicySet, Problem};
use countersign_store::{
    AuditedChange, Author, Cluster, DocumentEdit, Notice, RequestAnswer, StoredDocument,
};
use itertools::{EitherOrBoth, Itertools as _};
use tokio::task::block_in_place;

use crate::app::clusters::with_labels;
use crate::app::{App, Error, Result, notices};
use crate::fleet::{self, Documents, Owned, with_name_label};

/// The owner of what `promote` and `demote` make. No `--owner` can have this name.
pub const PROMOTE: &str = "(promote)";
/// The owner of each RolloutProgress.
pub const WAVES: &str = "(waves)";

/// What an edit does to one document.
pub struct Change {
    pub id: DocumentId,
    pub action: Action,
    /// The diff is empty except in a dry run.
    pub diff: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Created,
    Configured,
    Unchanged,
    Deleted,
}

pub struct Edit {
    lock: DocumentEdit,
    pub(super) before: Arc<Documents>,
    pub after: Documents,
    /// This cluster gets the labels that it has here.
    pub relabelled: Option<Cluster>,
    /// Channels hear of these if the edit is committed.
    pub notices: Vec<Notice>,
}

/// Pairs the documents that have one id. It is much quicker than looking each one up.
fn side_by_side<'a>(
    before: &'a Documents,
    after: &'a Documents,
) -> impl Iterator<Item = EitherOrBoth<(&'a DocumentId, &'a Owned)>> {
    before.iter().merge_join_by(after, |(old_id, old), (new_id, new)| {
        if Arc::ptr_eq(&old.document, &new.document) { Ordering::Equal } else { old_id.cmp(new_id) }
    })
}

/// A unified diff of a document as `get` shows it.
pub(super) fn diff(before: Option<&Document>, after: Option<&Document>) -> String {
    let yaml = |document: Option<&Document>| {
        document.and_then(|document| serde_saphyr::to_string(&document.shown()).ok()).unwrap_or_default()
    };
    similar::TextDiff::from_lines(&yaml(before), &yaml(after)).unified_diff().to_string()
}

impl Edit {
    /// Holds off other edits until it is committed or dropped. Meanwhile, read through it and not through
    /// the store, and wait for nothing else: Postgres ends an edit that stays silent.
    pub async fn begin(app: &App) -> Result<Self> {
        let snapshot = app.fleet.now();
        let (lock, update) = app.store.edit_documents(snapshot.documents_version).await?;
        let (before, after) = block_in_place(|| {
            let before = fleet::updated(&snapshot.stored, &update).map_err(Error::internal)?;
            let after = Documents::clone(&before);
            Result::Ok((before, after))
        })?;
        Ok(Self { lock, before, after, relabelled: None, notices: Vec::new() })
    }

    pub fn revision(&self) -> i64 {
        self.lock.revision
    }

    /// Returns the documents of an earlier revision.
    pub async fn documents_at(&mut self, revision: i64) -> Result<Vec<StoredDocument>> {
        Ok(self.lock.documents_at(revision).await?)
    }

    /// Each has its name among its labels.
    pub async fn clusters(&mut self) -> Result<Vec<Cluster>> {
        Ok(self.lock.clusters().await?.into_iter().map(with_name_label).collect())
    }

    /// With no `owner`, a document keeps the one it has. So does one of `promote`'s, until it is changed.
    pub fn put(&mut self, document: Document, owner: Option<&str>) {
        let old = self.before.get(document.id());
        let is_promoted =
            old.is_some_and(|old| old.owner == PROMOTE && old.document.body() == document.body());
        let old_owner = old.map(|old| old.owner.as_str());
        let owner = if is_promoted { old_owner } else { owner.or(old_owner) };
        let owner = owner.unwrap_or_default().to_owned();
        let since = self.revision() + 1;
        self.after.insert(document.id().clone(), Owned { document: Arc::new(document), owner, since });
    }

    /// Returns the documents as the edit would leave them.
    pub fn documents(&self) -> impl Iterator<Item = &Document> + Clone {
        self.after.values().map(|owned| owned.document.as_ref())
    }

    pub fn policies(&self) -> std::result::Result<PolicySet, Vec<Problem>> {
        let policies = block_in_place(|| PolicySet::new(self.documents()))?;
        let mut conflicts: Vec<Problem> =
            self.documents().filter_map(|document| policies.conflict(document)).collect();
        conflicts.extend(self.gaps_in_delivery(&policies));
        if conflicts.is_empty() { Ok(policies) } else { Err(conflicts) }
    }

    /// Returns the document as it was when the edit began.
    pub fn stored(&self, id: &DocumentId) -> Option<&Document> {
        self.before.get(id).map(|owned| owned.document.as_ref())
    }

    pub fn change(&self, id: &DocumentId) -> Change {
        Change { id: id.clone(), action: self.action(id), diff: String::new() }
    }

    /// In a dry run, each change has its diff.
    pub fn changes<'a>(&self, ids: impl IntoIterator<Item = &'a DocumentId>, dry_run: bool) -> Vec<Change> {
        let mut changes = Vec::new();
        for id in ids {
            let diff = if dry_run { self.diff(id) } else { String::new() };
            changes.push(Change { diff, ..self.change(id) });
        }
        changes
    }

    /// Lists the documents that are created, configured or deleted.
    pub fn changed(&self) -> Vec<&DocumentId> {
        let mut written = Vec::new();
        let mut deleted = Vec::new();
        for pair in side_by_side(&self.before, &self.after) {
            match pair {
                EitherOrBoth::Both((_, old), (_, new)) if old.has_body_of(new) => {}
                EitherOrBoth::Both(_, (id, _)) | EitherOrBoth::Right((id, _)) => written.push(id),
                EitherOrBoth::Left((id, _)) => deleted.push(id),
            }
        }
        [written, deleted].concat()
    }

    fn diff(&self, id: &DocumentId) -> String {
        diff(self.stored(id), self.after.get(id).map(|owned| owned.document.as_ref()))
    }

    /// Returns false if the request waits no longer.
    pub async fn answer_request(&mut self, answer: &RequestAnswer<'_>) -> Result<bool> {
        Ok(self.lock.answer_request(answer).await?)
    }

    /// Records a change that makes no revision.
    pub async fn record(&mut self, change: AuditedChange<'_>) -> Result<()> {
        Ok(self.lock.record(change).await?)
    }

    /// Gives up the lock and changes nothing. Returns the fleet's revision.
    pub fn abandon(self) -> i64 {
        self.revision()
    }

    /// Returns the fleet's revision.
    pub async fn commit(mut self, app: &App, author: &Author, action: &str) -> Result<i64> {
        let was = self.revision();
        self.fit_progress_to_plans()?;
        let revocations = notices::revocations(&self, author);
        self.notices.extend(revocations);
        self.lock.add_notices(&self.notices).await?;
        if let Some(Cluster { id, name, mut labels, .. }) = self.relabelled.take() {
            labels.remove(CLUSTER_NAME_LABEL);
            self.lock.label_cluster(id, &labels).await?;
            self.lock.record(AuditedChange { author, action, subject: &with_labels(&name, &labels) }).await?;
        }
        let mut written = Vec::new();
        let mut deleted = Vec::new();
        let mut handed_over = Vec::new();
        for pair in side_by_side(&self.before, &self.after) {
            match pair {
                EitherOrBoth::Both((_, old), (id, new)) if old.has_body_of(new) => {
                    if old.owner != new.owner {
                        handed_over.push((id, &new.owner));
                    }
                }
                EitherOrBoth::Both(_, (_, new)) | EitherOrBoth::Right((_, new)) => {
                    written.push((new.document.as_ref(), new.owner.as_str()));
                }
                EitherOrBoth::Left((id, _)) => deleted.push(id),
            }
        }
        for (id, owner) in handed_over {
            self.lock.set_owner(id, owner).await?;
            let subject = &format!("{id} ({owner})");
            self.lock.record(AuditedChange { author, action: "set owner", subject }).await?;
        }
        let revision = self.lock.commit(author, action, &written, &deleted).await?;
        if revision != was {
            tracing::info!(
                author = author.name,
                action,
                written = written.len(),
                deleted = deleted.len(),
                "made revision {revision}"
            );
        }
        app.fleet.catch_up().await;
        Ok(revision)
    }

    fn gaps_in_delivery(&self, after: &PolicySet) -> Vec<Problem> {
        let is_native = |document: &Document| document.rollout().is_some_and(|rollout| rollout.is_native);
        let going_native: Vec<_> = self
            .documents()
            .filter(|document| is_native(document) && !self.stored(document.id()).is_some_and(is_native))
            .collect();
        if going_native.is_empty() {
            return Vec::new();
        }
        let before =
            block_in_place(|| PolicySet::new(self.before.values().map(|owned| owned.document.as_ref())));
        let Ok(before) = before else { return Vec::new() };
        going_native.into_iter().filter_map(|rollout| after.gap_in_delivery(&before, rollout)).collect()
    }

    pub(super) fn action(&self, id: &DocumentId) -> Action {
        match (self.before.get(id), self.after.get(id)) {
            (None, _) => Action::Created,
            (_, None) => Action::Deleted,
            (Some(old), Some(new)) if old.has_body_of(new) => Action::Unchanged,
            _ => Action::Configured,
        }
    }
}
