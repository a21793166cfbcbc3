//! Keeps a change from denying a running workload's restart, unless its author has said to go on.
//!
//! A preview takes too long to hold the fleet's lock. So a command prepares its edit, the guard gives up the
//! lock and previews, and the command prepares the edit again. If the fleet is as it was, that one is made.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use countersign_policy::{DocumentId, PolicySet};
use countersign_store::{Author, ClusterId};
use countersign_workload::Labels;
use tokio::time::Instant;

use super::planning::withheld_preview;
use super::proposals::Proposals;
use super::{Change, Edit, Edited};
use crate::app::access::Caller;
use crate::app::notices;
use crate::app::preview::{Affected, Impact, Proposal, Trial};
use crate::app::{App, Error, Result};
use crate::fleet::Snapshot;
use crate::workload::Unjudged;

/// A forced change has been made by then, so it does not wait long to list what it denies.
const LISTING_TIME: Duration = Duration::from_secs(10);
/// A preview leaves this long for making the change.
const COMMIT_TIME: Duration = Duration::from_secs(2);

/// How a command wants its change made.
#[derive(Clone, Copy)]
pub struct EditOptions {
    pub dry_run: bool,
    pub force: bool,
    /// The answer is due by then.
    pub due: Instant,
}

pub(in crate::app) struct Guard<'a> {
    app: &'a App,
    author: Author,
    is_admin: bool,
    action: &'a str,
    options: EditOptions,
    /// This is a preview that found nothing in the way, with the fleet that it was of.
    cleared: Option<(FleetState, Impact)>,
    /// These Revocations were stored ahead of the rest.
    revoked: Vec<Change>,
}

#[derive(PartialEq, Eq)]
struct FleetState {
    revision: i64,
    /// These are the clusters in which something may be newly denied, with their labels.
    tightened: HashMap<ClusterId, Labels>,
}

pub(in crate::app) enum Submitted {
    Done(Edited),
    /// The lock was given up, so the caller prepares the edit once more and submits that.
    PrepareAgain,
}

impl FleetState {
    fn of(edit: &Edit, proposals: &Proposals) -> Self {
        let mut tightened = HashMap::new();
        for proposal in [&proposals.now].into_iter().chain(&proposals.after_demotions) {
            for (cluster, tightening) in proposal.tightenings() {
                if !tightening.is_nothing() {
                    tightened.insert(cluster.id, cluster.labels.clone());
                }
            }
        }
        Self { revision: edit.revision(), tightened }
    }
}

impl<'a> Guard<'a> {
    pub fn new(app: &'a App, caller: &Caller, action: &'a str, options: EditOptions) -> Result<Self> {
        let author = caller.author_of_change(options.dry_run)?;
        Ok(Self {
            app,
            author,
            is_admin: caller.is_admin(),
            action,
            options,
            cleared: None,
            revoked: Vec::new(),
        })
    }

    /// Makes the edit, refuses it, or in a dry run only previews it. `after` has its policies.
    pub async fn submit(
        &mut self,
        mut edit: Edit,
        after: PolicySet,
        changes: Vec<Change>,
    ) -> Result<Submitted> {
        let EditOptions { dry_run, force, due } = self.options;
        let mut proposals = edit.proposals(self.app, after).await?;
        let state = FleetState::of(&edit, &proposals);
        let may_deny = !state.tightened.is_empty();
        let cleared = self.cleared.take().filter(|(previewed, _)| *previewed == state);

        if !self.is_admin
            && let Some(impact) = withheld_preview(&proposals.now, may_deny)
        {
            let is_refused = !force && !impact.blockers.is_empty();
            return Ok(Submitted::Done(Edited {
                is_refused,
                ..self.outcome(edit.abandon(), changes, &proposals.now, impact)
            }));
        }

        if !dry_run && (!may_deny || force || cleared.is_some()) {
            let snapshot = self.app.fleet.now();
            edit.notices.extend(notices::enforcement_ended(&proposals.now, &self.author, self.action));
            let revision = edit.commit(self.app, &self.author, self.action).await?;
            let impact = match cleared {
                Some((_, impact)) => impact,
                None if may_deny => self.list_denials(&proposals, &snapshot).await,
                None => Impact::default(),
            };
            return Ok(Submitted::Done(self.outcome(revision, changes, &proposals.now, impact)));
        }

        // A Revocation is neither held up nor refused, and what it denies is not held against the rest.
        let revocations = edit.new_revocations();
        let mut once_revoked = None;
        if may_deny && !revocations.is_empty() {
            if !dry_run {
                self.revoke_first(edit, &revocations).await?;
                return Ok(Submitted::PrepareAgain);
            }
            once_revoked = Some(edit.policies_with_only(&revocations)?);
        }

        let revision = edit.abandon();
        let impact = match once_revoked {
            Some(policies) => self.preview_with_revocations(&mut proposals, policies).await?,
            None => self.preview(&proposals).await?,
        };
        let is_refused = !force && !impact.blockers.is_empty();
        if dry_run || is_refused {
            return Ok(Submitted::Done(Edited {
                is_refused,
                ..self.outcome(revision, changes, &proposals.now, impact)
            }));
        }
        if Instant::now() >= due {
            return Err(Error::DocumentsChanged);
        }
        self.cleared = Some((state, impact));
        Ok(Submitted::PrepareAgain)
    }

    async fn revoke_first(&mut self, mut edit: Edit, revocations: &[DocumentId]) -> Result<()> {
        self.revoked.extend(edit.changes(revocations, false));
        edit.keep_only(revocations);
        edit.commit(self.app, &self.author, self.action).await?;
        Ok(())
    }

    async fn preview(&self, proposals: &Proposals) -> Result<Impact> {
        let EditOptions { dry_run, due, .. } = self.options;
        let deadline = due - COMMIT_TIME.min((due - Instant::now()) / 4);
        self.app.fleet.catch_up().await;
        let snapshot = &self.app.fleet.now();
        let trial =
            Trial { proposal: &proposals.now, snapshot, asks_shims: true, lists_all: dry_run, deadline };
        self.try_out(trial, proposals).await
    }

    /// Lists all that the batch denies, but is held up only by what the rest of it adds to its Revocations.
    async fn preview_with_revocations(
        &self,
        proposals: &mut Proposals,
        once_revoked: PolicySet,
    ) -> Result<Impact> {
        let in_force = std::mem::replace(&mut proposals.now.before, Arc::new(once_revoked));
        let blockers = self.preview(proposals).await?.blockers;
        proposals.now.before = in_force;
        Ok(Impact { blockers, ..self.preview(proposals).await? })
    }

    /// The change is made, so a list that cannot be made is no failure.
    async fn list_denials(&self, proposals: &Proposals, snapshot: &Snapshot) -> Impact {
        let deadline = self.options.due.min(Instant::now() + LISTING_TIME);
        let trial =
            Trial { proposal: &proposals.now, snapshot, asks_shims: false, lists_all: false, deadline };
        let cut_short = || Impact { unjudged: Unjudged::cut_short(), ..Impact::default() };
        self.try_out(trial, proposals).await.unwrap_or_else(|_| cut_short())
    }

    /// Nobody is asked when a Demotion ends, so what would be denied then counts now.
    async fn try_out(&self, trial: Trial<'_>, proposals: &Proposals) -> Result<Impact> {
        let mut impact = self.app.try_out(&trial).await?;
        let Some(proposal) = &proposals.after_demotions else { return Ok(impact) };
        let mut later = self.app.try_out(&Trial { proposal, lists_all: false, ..trial }).await?;
        later.blockers.retain(|blocker| !impact.blockers.contains(blocker));
        impact.blockers.extend(
            later.blockers.iter().map(|blocker| format!("once every `demote --for` has ended, {blocker}")),
        );
        impact.affected = Affected::merged(impact.affected.into_iter().chain(later.affected));
        impact.unjudged += later.unjudged;
        Ok(impact)
    }

    fn outcome(
        &mut self,
        revision: i64,
        mut changes: Vec<Change>,
        proposal: &Proposal,
        mut impact: Impact,
    ) -> Edited {
        impact.warnings.extend(proposal.endings());
        for revoked in self.revoked.drain(..) {
            impact.warnings.push(format!("{} took effect first, whatever becomes of the rest", revoked.id));
            if let Some(change) = changes.iter_mut().find(|change| change.id == revoked.id) {
                *change = revoked;
            }
        }
        Edited { revision, changes, impact, ..Edited::default() }
    }
}
