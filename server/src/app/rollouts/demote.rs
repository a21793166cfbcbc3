//! `demote`, and the end of a Demotion whose time is up.

use std::sync::Arc;

use countersign_decision::Mode;
use countersign_policy::{Demotion, Document};
use countersign_store::Author;
use jiff::{SignedDuration, Timestamp};

use super::waves::{Plan, progress_document};
use super::{ModeChange, Namespaces, Target, end_after};
use crate::app::access::Caller;
use crate::app::documents::Edit;
use crate::app::preview::Proposal;
use crate::app::{App, Error, Result, notices};

/// It is used in an incident, so another change at the same moment must not turn it away.
const TRIES: usize = 10;

pub struct Demote {
    pub policy: String,
    /// This is a label selector, as the user wrote it.
    pub clusters: String,
    pub namespaces: Namespaces,
    pub duration: Option<SignedDuration>,
    pub dry_run: bool,
}

impl App {
    pub async fn demote(&self, caller: &Caller, request: &Demote) -> Result<ModeChange> {
        let author = &caller.author_of_change(request.dry_run)?;
        for _ in 1..TRIES {
            match self.demote_once(author, request).await {
                Err(Error::DocumentsChanged) => {}
                settled => return settled,
            }
        }
        self.demote_once(author, request).await
    }

    /// Deletes the Demotions whose time is up. Of several replicas, the first does it.
    pub async fn end_demotions(&self) -> Result<()> {
        let now = Timestamp::now();
        let has_ended =
            |document: &Document| document.demotion().is_some_and(|demotion| demotion.has_ended(now));
        if self.fleet.now().documents().any(has_ended) {
            let mut edit = Edit::begin(self).await?;
            edit.after.retain(|_, owned| !has_ended(&owned.document));
            edit.commit(self, &Author::service(), "end of demote").await?;
        }
        Ok(())
    }

    async fn demote_once(&self, author: &Author, request: &Demote) -> Result<ModeChange> {
        self.fleet.catch_up().await;
        let snapshot = self.fleet.now();
        let target = Target::find(&snapshot, &request.policy, &request.clusters, &request.namespaces)?;
        let expires = request.duration.map(end_after).transpose()?;
        // A Rollout with waves is Git's, whose next apply would undo a change to it.
        let plan = Plan::of(&snapshot, &request.policy);
        let document = match (&request.namespaces, expires) {
            (Namespaces::All, None) if plan.is_none() => target.rollout(Mode::Warn)?,
            _ => {
                let demotion =
                    Demotion { policy: request.policy.clone(), region: target.region.clone(), expires };
                Document::from_body(&demotion.to_json()).map_err(Error::UnfitDocuments)?
            }
        };
        let proposal = Proposal {
            before: Arc::clone(&snapshot.policies),
            after: snapshot.policies_with(&document).map_err(Error::UnfitDocuments)?,
            clusters: target.clusters.iter().map(|cluster| (*cluster).clone()).collect(),
            cel_documents: Vec::new(),
            relabelled: None,
        };
        let action = if request.dry_run { None } else { Some("demote") };
        let notices = notices::enforcement_ended(&proposal, author, "demote");
        let mut documents = vec![document];
        let mut warnings = proposal.endings();
        if let Some(paused) = plan.and_then(|plan| plan.paused_by(&author.name)) {
            documents.push(progress_document(&paused, target.policy)?);
            warnings.push(format!(
                "this pauses the waves; `countersign rollout resume {}` goes on",
                target.policy
            ));
        }
        let written = self.write(&target, documents, &[], notices, author, action).await?;

        if let Some(expires) = expires {
            let policy = target.policy;
            warnings.push(format!("this ends at {expires:.0}; `countersign readiness {policy}` shows what would then not restart"));
        }
        // The change is made, so a warning that cannot be looked up is no failure.
        warnings.extend(self.warnings_about(&target).await.unwrap_or_default());
        Ok(ModeChange { warnings, ..written })
    }
}
