//! `delete secret --purge`, and what `rollback` says of a Secret that it cannot bring back.

use countersign_policy::{DocumentId, Kind, Problem, Severity, check_name};
use countersign_proto::v1::{self, EditResponse};
use tonic::Status;

use super::find;
use crate::grpc::edit::Edit;
use crate::grpc::{Api, errors};

impl Api {
    /// Deletes the Secret if it is in force, and then erases it. If it stops between the two, it can be run again.
    pub(super) async fn purge_secret(
        &self,
        author: &str,
        named: &v1::DocumentId,
    ) -> Result<EditResponse, Status> {
        let v1::DocumentId { kind, namespace, name } = named;
        if kind.parse() != Ok(Kind::Secret) {
            return Err(Status::invalid_argument("only a Secret can be purged; leave out --purge"));
        }
        check_name(name).map_err(|rule| errors::invalid(name, rule))?;
        let stored = self.store.stored_secrets(name).await.map_err(errors::database)?;
        if stored.is_empty() {
            return Err(Status::not_found(format!("no version of a Secret named {name:?} is stored")));
        }
        let id = find(stored.iter(), kind, namespace, name)?;

        let edit = Edit::begin(self).await?;
        let mut response = EditResponse::default();
        if edit.after.contains_key(&id) {
            response = self.delete_document(edit, author, &id).await?;
        } else {
            edit.abandon();
        }
        (response.revision, response.purged_versions) =
            self.store.purge_secret(author, &id).await.map_err(errors::database)?;
        tracing::info!(author, versions = response.purged_versions, "purged {id}");
        self.fleet.catch_up().await;
        Ok(response)
    }
}

pub(in crate::grpc) fn not_restored(id: &DocumentId) -> Problem {
    Problem {
        severity: Severity::Warning,
        file: id.to_string(),
        line: 0,
        field: String::new(),
        message:
            "that revision's version was purged, so the Secret stays as it is now; apply it from its own file"
                .to_owned(),
    }
}
