//! Turns an edit into what is previewed of it.

use std::sync::Arc;

use countersign_policy::{DocumentId, Kind, PolicySet};
use tokio::task::block_in_place;

use super::edit::{Action, Edit};
use crate::app::preview::Proposal;
use crate::app::{App, Error, Result};
use crate::fleet::{Documents, Owned};

/// An edit as it takes effect now, and as it will once the Demotions that outlast it have ended by themselves.
pub(super) struct Proposals {
    pub now: Proposal,
    pub after_demotions: Option<Proposal>,
}

impl Edit {
    /// `after` has the edit's policies.
    pub(super) async fn proposals(&mut self, app: &App, after: PolicySet) -> Result<Proposals> {
        let snapshot = app.fleet.now();
        let is_loaded = snapshot.revision == self.revision();
        let before =
            if is_loaded { Arc::clone(&snapshot.policies) } else { Arc::new(policies_of(&self.before)?) };
        let mut clusters = self.clusters().await?;
        clusters
            .retain(|cluster| self.relabelled.as_ref().is_none_or(|relabelled| relabelled.id == cluster.id));
        let propose = |before: Arc<PolicySet>, after: PolicySet, documents: &Documents| {
            let read = documents
                .values()
                .map(|owned| owned.document.as_ref())
                .filter(|document| after.is_read_by_cel(document));
            let cel_documents = read.map(|document| document.body().clone()).collect();
            Proposal {
                before,
                after,
                cel_documents,
                clusters: clusters.clone(),
                relabelled: self.relabelled.clone(),
            }
        };
        let now = propose(before, after, &self.after);
        if !self.after.values().any(is_timed_demotion) {
            return Ok(Proposals { now, after_demotions: None });
        }
        let later = |documents: &Documents| {
            let mut documents = documents.clone();
            documents.retain(|_, owned| !is_timed_demotion(owned));
            documents
        };
        let (before, after) = (later(&self.before), later(&self.after));
        let after_demotions = Some(propose(Arc::new(policies_of(&before)?), policies_of(&after)?, &after));
        Ok(Proposals { now, after_demotions })
    }

    /// Lists the Revocations that are created or configured.
    pub(super) fn new_revocations(&self) -> Vec<DocumentId> {
        let revocations = self.after.keys().filter(|id| id.kind == Kind::Revocation);
        revocations.filter(|id| self.action(id) != Action::Unchanged).cloned().collect()
    }

    /// Takes back every change but those to these documents.
    pub(super) fn keep_only(&mut self, kept: &[DocumentId]) {
        self.after = self.with_only(kept);
    }

    /// Returns the policies as they would be if only these documents changed.
    pub(in crate::app) fn policies_with_only(&self, changed: &[DocumentId]) -> Result<PolicySet> {
        policies_of(&self.with_only(changed))
    }

    fn with_only(&self, changed: &[DocumentId]) -> Documents {
        let mut documents = Documents::clone(&self.before);
        documents.extend(changed.iter().filter_map(|id| Some((id.clone(), self.after.get(id)?.clone()))));
        documents
    }
}

fn is_timed_demotion(owned: &Owned) -> bool {
    owned.document.demotion().is_some_and(|demotion| demotion.expires.is_some())
}

fn policies_of(documents: &Documents) -> Result<PolicySet> {
    block_in_place(|| PolicySet::new(documents.values().map(|owned| owned.document.as_ref())))
        .map_err(Error::UnfitDocuments)
}
