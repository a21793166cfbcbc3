//! `history`: the revisions, and what one of them changed.

use countersign_policy::Document;
use countersign_store::{Revision, RevisionChange, RevisionVersion};

use super::edit::diff;
use crate::app::{Error, Result, View};

impl View<'_> {
    /// Newest first.
    pub async fn list_revisions(&self, limit: Option<u32>) -> Result<Vec<Revision>> {
        self.require_whole_fleet()?;
        Ok(self.store.revisions(None, limit).await?)
    }

    /// Returns the revision with a diff for each of its changes. No diff shows a Secret's values.
    pub async fn show_revision(&self, number: i64) -> Result<(Revision, Vec<String>)> {
        self.require_whole_fleet()?;
        let revision =
            self.store.revisions(Some(number), None).await?.pop().ok_or(Error::NoRevision(number))?;
        let versions = self.store.revision_versions(number).await?;
        let diffs = tokio::task::block_in_place(|| {
            let by_name: std::collections::HashMap<_, _> = versions
                .iter()
                .map(|version| {
                    ((&version.kind, &version.namespace, &version.name, version.is_written), version)
                })
                .collect();
            let diff_of = |RevisionChange { kind, namespace, name, .. }: &RevisionChange| {
                let version = |is_written| {
                    by_name.get(&(kind, namespace, name, is_written)).and_then(|found| read(found))
                };
                diff(version(false).as_ref(), version(true).as_ref())
            };
            revision.changes.iter().map(diff_of).collect()
        });
        Ok((revision, diffs))
    }
}

/// None for a Secret that has been purged.
fn read(version: &RevisionVersion) -> Option<Document> {
    Document::from_body(version.body.as_ref()?).ok()
}
