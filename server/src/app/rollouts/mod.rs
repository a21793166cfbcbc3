//! `promote` and `demote`, and the waves that promote by themselves.

mod breakage;
mod demote;
mod grandfather;
mod jobs;
mod pinning;
mod promote;
mod stored;
mod target;
pub mod waves;

use countersign_policy::{Document, DocumentId};
use countersign_store::{Author, Notice};
use jiff::{SignedDuration, Timestamp};

pub use demote::Demote;
pub use promote::Promote;
pub use target::Namespaces;
use target::Target;

use super::documents::{Change, Edit, PROMOTE, WAVES};
use super::preview::{Affected, list_of};
use super::{App, Error, Result};

/// What came of `promote` or `demote`.
#[derive(Default)]
pub struct ModeChange {
    pub revision: i64,
    /// These are the Rollout and any Exceptions, or the Demotion, whether or not they were stored.
    pub documents: Vec<Document>,
    pub changes: Vec<Change>,
    pub is_refused: bool,
    /// Each says why enforcing is not known to be safe.
    pub blockers: Vec<String>,
    pub warnings: Vec<String>,
    pub denied: Vec<Affected>,
    /// These Pods and Jobs ran on one day only, are gone, and would be denied.
    pub one_offs: Vec<Affected>,
}

impl App {
    /// With no `action`, only says what it would change.
    async fn write(
        &self,
        target: &Target<'_>,
        documents: Vec<Document>,
        deleted: &[&DocumentId],
        notices: Vec<Notice>,
        author: &Author,
        action: Option<&str>,
    ) -> Result<ModeChange> {
        let mut edit = Edit::begin(self).await?;
        if edit.revision() != target.snapshot.revision || target.is_relabelled(&edit.clusters().await?) {
            return Err(Error::DocumentsChanged);
        }
        for document in &documents {
            edit.put(document.clone(), Some(if document.progress().is_some() { WAVES } else { PROMOTE }));
        }
        edit.notices = notices;
        edit.after.retain(|id, _| !deleted.contains(&id));
        let changes = edit.changes(documents.iter().map(Document::id).chain(deleted.iter().copied()), false);
        let revision = match action {
            Some(action) => edit.commit(self, author, &format!("{action} {}", target.policy)).await?,
            None => edit.abandon(),
        };
        Ok(ModeChange { revision, documents, changes, ..ModeChange::default() })
    }

    /// Points out where the command has no effect, as with a slip in a team's name.
    async fn warnings_about(&self, target: &Target<'_>) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        let off = target.clusters_where_off();
        if !off.is_empty() {
            warnings
                .push(format!("the policy is off in {}, and stays off; change its Rollout", list_of(off)));
        }
        if !target.region.namespaces.0.is_empty() && !self.has_workloads_in(target).await? {
            warnings.push("no workload is in a namespace with those labels; check the spelling".to_owned());
        }
        Ok(warnings)
    }
}

fn end_after(time: SignedDuration) -> Result<Timestamp> {
    match Timestamp::now().checked_add(time) {
        Ok(expires) if time.is_positive() => Ok(expires),
        _ => Err(Error::input("give a time such as 30d")),
    }
}
