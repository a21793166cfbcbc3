//! `rollback`: makes a new revision with the documents of an earlier one.

use countersign_policy::Kind;
use countersign_proto::v1::{Change, EditResponse, RollbackRequest};
use countersign_store::StoredDocument;
use tonic::Status;

use super::Api;
use super::documents::purge;
use super::edit::{Edit, read_owned};
use super::exceptions::{ClusterScopedKinds, still_in_effect};
use crate::wire;

impl Api {
    pub(super) async fn roll_back(
        &self,
        author: &str,
        RollbackRequest { revision, dry_run }: RollbackRequest,
    ) -> Result<EditResponse, Status> {
        let kinds = ClusterScopedKinds::read(self).await?;
        let mut edit = Edit::begin(self).await?;
        if !(0..=edit.revision()).contains(&revision) {
            return Err(Status::not_found(format!(
                "there is no revision {revision}; see `countersign history`"
            )));
        }
        let mut stored = edit.documents_at(revision).await?;
        let purged: Vec<_> = stored.iter().filter_map(StoredDocument::purged_secret).collect();
        stored.retain(|row| row.purged_secret().is_none());
        let warnings = purged.iter().map(purge::not_restored);
        let earlier = read_owned(&stored)?;
        // Going back must not trust a leaked key again.
        edit.after.retain(|id, _| id.kind == Kind::Revocation || purged.contains(id));
        edit.after.extend(earlier.into_iter().filter(|(id, _)| id.kind != Kind::Revocation));
        let policies = match edit.policies() {
            Ok(policies) => policies,
            Err(broken) => return Ok(self.refusal(warnings.chain(broken).collect())),
        };
        let too_wide = edit.after.values().filter_map(|owned| kinds.overreach(&policies, &owned.document));
        let problems = warnings.chain(too_wide.map(still_in_effect)).map(wire::problem).collect();
        let change =
            |id| Change { diff: if dry_run { edit.diff(id) } else { String::new() }, ..edit.change(id) };
        let changes = edit.changed().into_iter().map(change).collect();
        let revision = if dry_run {
            edit.revision()
        } else {
            edit.commit(self, author, &format!("rollback {revision}")).await?
        };
        Ok(EditResponse { revision, changes, problems, ..EditResponse::default() })
    }
}
