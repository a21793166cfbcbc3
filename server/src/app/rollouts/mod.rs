//! `promote` and `demote`.

mod breakage;
mod doubts;
mod grandfather;
mod pinning;
mod target;

use countersign_decision::Mode;
use countersign_policy::Document;
use jiff::SignedDuration;
use tokio::time::Instant;

use target::Target;

use super::documents::{Change, Edit, PROMOTE};
use super::preview::Affected;
use super::{App, Error, Result};

pub struct Promote {
    pub policy: String,
    /// This is a label selector, as the user wrote it.
    pub clusters: String,
    /// What fails today gets an exception for this long.
    pub grandfather: Option<SignedDuration>,
    pub dry_run: bool,
    pub force: bool,
}

/// What came of `promote` or `demote`.
#[derive(Default)]
pub struct ModeChange {
    pub revision: i64,
    /// These are the Rollout and any Exceptions, whether or not they were stored.
    pub documents: Vec<Document>,
    pub changes: Vec<Change>,
    pub is_refused: bool,
    /// Each says why enforcing is not known to be safe.
    pub blockers: Vec<String>,
    pub warnings: Vec<String>,
    pub denied: Vec<Affected>,
}

impl App {
    pub async fn promote(&self, author: &str, request: &Promote, due: Instant) -> Result<ModeChange> {
        self.fleet.catch_up().await;
        let snapshot = self.fleet.now();
        let target = Target::find(&snapshot, &request.policy, &request.clusters)?;
        let expires = request.grandfather.map(grandfather::expiry).transpose()?;
        let rollout = target.rollout(Mode::Enforce)?;
        let after = snapshot.policies_with(&rollout).map_err(Error::UnfitDocuments)?;

        // Doubts come first. A scan that ended between the two steps would otherwise leave no doubt
        // about a list that was made without its results.
        let mut blockers = self.doubts(&target).await?;
        let breakage = if target.is_cel {
            self.failing_objects(&target, expires).await?
        } else {
            self.would_break(&target, &after, expires, due).await?
        };
        blockers.extend(breakage.blockers(expires.is_some()));

        let mut documents = vec![rollout];
        for exception in &breakage.exceptions {
            documents.push(Document::from_body(exception).map_err(Error::UnfitDocuments)?);
        }
        let is_refused = !request.force && !blockers.is_empty();
        let action = if request.dry_run || is_refused { None } else { Some("promote") };
        let written = self.write(&target, documents, author, action).await?;
        let warnings = breakage.newly_pinned.warnings();
        Ok(ModeChange { is_refused, blockers, warnings, denied: breakage.denied, ..written })
    }

    pub async fn demote(
        &self,
        author: &str,
        policy: &str,
        clusters: &str,
        dry_run: bool,
    ) -> Result<ModeChange> {
        self.fleet.catch_up().await;
        let snapshot = self.fleet.now();
        let target = Target::find(&snapshot, policy, clusters)?;
        let rollout = target.rollout(Mode::Warn)?;
        let action = if dry_run { None } else { Some("demote") };
        self.write(&target, vec![rollout], author, action).await
    }

    /// With no `action`, only says what it would change.
    async fn write(
        &self,
        target: &Target<'_>,
        documents: Vec<Document>,
        author: &str,
        action: Option<&str>,
    ) -> Result<ModeChange> {
        let mut edit = Edit::begin(self).await?;
        if edit.revision() != target.snapshot.revision {
            return Err(Error::DocumentsChanged);
        }
        for document in &documents {
            edit.put(document.clone(), Some(PROMOTE));
        }
        let changes = documents.iter().map(|document| edit.change(document.id())).collect();
        let revision = match action {
            Some(action) => edit.commit(self, author, &format!("{action} {}", target.policy)).await?,
            None => edit.abandon(),
        };
        Ok(ModeChange { revision, documents, changes, ..ModeChange::default() })
    }
}
