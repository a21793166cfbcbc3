//! What other edits mean for the progress of waves.

use countersign_policy::{Document, DocumentId, Kind, Progress, Wave};
use jiff::Timestamp;

use super::edit::{Edit, WAVES};
use crate::app::Result;
use crate::app::rollouts::waves::progress_document;
use crate::fleet::Documents;

impl Edit {
    /// Progress that its plan has left behind would count again for a later wave of the same name.
    pub(super) fn fit_progress_to_plans(&mut self) -> Result<()> {
        let ids = Vec::from_iter(self.after.keys().filter(|id| id.kind == Kind::RolloutProgress).cloned());
        for id in ids {
            let waves = waves_of(&self.after, &id.name);
            let Some(mut progress) =
                progress_of(&self.after, &id.name).filter(|_| !waves.is_empty()).cloned()
            else {
                self.after.remove(&id);
                continue;
            };
            progress.follow_plan(waves_of(&self.before, &id.name), waves);
            self.put(progress_document(&progress, &id.name)?, Some(WAVES));
        }
        Ok(())
    }

    /// After a rollback, waves that it has taken back must not begin again at once.
    pub(super) fn pause_changed_progress(&mut self, by: &str) -> Result<()> {
        let policies =
            Vec::from_iter(self.after.keys().filter(|id| id.kind == Kind::Rollout).map(|id| id.name.clone()));
        for policy in policies {
            let restored = progress_of(&self.after, &policy);
            if !waves_of(&self.after, &policy).is_empty() && restored != progress_of(&self.before, &policy) {
                let mut progress = restored.cloned().unwrap_or_else(|| Progress::new(Timestamp::now()));
                progress.paused_by = Some(by.to_owned());
                self.put(progress_document(&progress, &policy)?, Some(WAVES));
            }
        }
        Ok(())
    }

    /// Returns a policy's waves and their progress, as the edit would leave them.
    pub fn plan(&self, policy: &str) -> (&[Wave], Option<&Progress>) {
        (waves_of(&self.after, policy), progress_of(&self.after, policy))
    }
}

fn waves_of<'a>(documents: &'a Documents, policy: &str) -> &'a [Wave] {
    find(documents, Kind::Rollout, policy).and_then(Document::rollout).map_or(&[], |rollout| &rollout.waves)
}

fn progress_of<'a>(documents: &'a Documents, policy: &str) -> Option<&'a Progress> {
    find(documents, Kind::RolloutProgress, policy).and_then(Document::progress)
}

fn find<'a>(documents: &'a Documents, kind: Kind, name: &str) -> Option<&'a Document> {
    let id = DocumentId { kind, param_kind: String::new(), namespace: String::new(), name: name.to_owned() };
    documents.get(&id).map(|owned| owned.document.as_ref())
}
