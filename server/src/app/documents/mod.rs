//! Applies, deletes, lists and restores documents.

pub(super) mod purge;

use std::collections::BTreeSet;

use countersign_policy::{DocumentId, Kind};
use countersign_proto::to_timestamp;
use countersign_proto::v1::change::Action;
use countersign_proto::v1::document_service_server::DocumentService;
use countersign_proto::v1::{
    self, ApplyRequest, Change, DeleteRequest, EditResponse, ListDocumentsRequest, ListDocumentsResponse,
    ListRevisionsRequest, ListRevisionsResponse, RollbackRequest,
};
use countersign_store::{Revision, RevisionChange};
use tonic::{Request, Response, Status};

use super::delivery::{delivery, problems};
use super::edit::Edit;
use super::{Api, auth, deadline, errors};
use crate::wire;

#[tonic::async_trait]
impl DocumentService for Api {
    async fn apply(&self, request: Request<ApplyRequest>) -> Result<Response<EditResponse>, Status> {
        let (author, due) = (auth::admin(&request)?, deadline::of(&request));
        self.apply_batch(&author, request.into_inner(), due).await.map(Response::new)
    }

    async fn rollback(&self, request: Request<RollbackRequest>) -> Result<Response<EditResponse>, Status> {
        let author = auth::admin(&request)?;
        self.roll_back(&author, request.into_inner()).await.map(Response::new)
    }

    async fn list_revisions(
        &self,
        request: Request<ListRevisionsRequest>,
    ) -> Result<Response<ListRevisionsResponse>, Status> {
        let change = |RevisionChange { kind, namespace, name, existed, exists }| {
            let action = if !exists {
                Action::Deleted
            } else if existed {
                Action::Configured
            } else {
                Action::Created
            };
            Change {
                id: Some(v1::DocumentId { kind, namespace, name }),
                action: action.into(),
                diff: String::new(),
            }
        };
        let revision = |Revision { number, made_at, author, action, changes }| v1::Revision {
            number,
            time: Some(to_timestamp(made_at)),
            author,
            action,
            changes: changes.into_iter().map(change).collect(),
        };
        let revisions = self
            .store
            .revisions(Some(request.get_ref().limit).filter(|limit| *limit > 0))
            .await
            .map_err(errors::database)?;
        Ok(Response::new(ListRevisionsResponse { revisions: revisions.into_iter().map(revision).collect() }))
    }

    async fn delete(&self, request: Request<DeleteRequest>) -> Result<Response<EditResponse>, Status> {
        let author = auth::admin(&request)?;
        let DeleteRequest { id, purge } = request.into_inner();
        let named = id.unwrap_or_default();
        if purge {
            return self.purge_secret(&author, &named).await.map(Response::new);
        }
        let edit = Edit::begin(self).await?;
        let id = find(edit.after.keys(), &named.kind, &named.namespace, &named.name)?;
        self.delete_document(edit, &author, &id).await.map(Response::new)
    }

    async fn list_documents(
        &self,
        request: Request<ListDocumentsRequest>,
    ) -> Result<Response<ListDocumentsResponse>, Status> {
        let ListDocumentsRequest { kind, name } = request.into_inner();
        let wanted = |id: &DocumentId| {
            (kind.is_empty() || id.is_of(&kind))
                && (name.is_empty() || name == id.name || name == format!("{}/{}", id.namespace, id.name))
        };
        let snapshot = self.fleet.now();
        let has_cel = snapshot.policies.cel_policies().next().is_some();
        let standings =
            if has_cel { self.store.object_standings().await.unwrap_or_default() } else { Vec::new() };
        let bound = |id: &DocumentId| {
            snapshot
                .policies
                .cel_policies()
                .find(|bound| id.kind == Kind::ValidatingAdmissionPolicy && bound.policy.name == id.name)
        };
        let documents = snapshot.documents.iter().filter(|(document, _)| wanted(document.id()));
        let documents: Vec<_> = documents
            .map(|(document, revision)| v1::Document {
                id: Some(wire::document_id(document.id())),
                json: document.shown().to_string(),
                revision: *revision,
                delivery: bound(document.id()).map(|bound| delivery(bound, &standings)).unwrap_or_default(),
                problems: bound(document.id()).map(|bound| problems(bound, &standings)).unwrap_or_default(),
                has_rollout: document.id().kind.is_policy()
                    && snapshot.policies.rollout(&document.id().name).changes_anything(),
            })
            .collect();
        if documents.is_empty() && !kind.is_empty() && (!name.is_empty() || kind.parse::<Kind>().is_err()) {
            return Err(not_found(&kind, &name));
        }
        Ok(Response::new(ListDocumentsResponse { revision: snapshot.revision, documents }))
    }
}

impl Api {
    async fn delete_document(
        &self,
        mut edit: Edit,
        author: &str,
        id: &DocumentId,
    ) -> Result<EditResponse, Status> {
        edit.after.remove(id);
        if let Err(broken) = edit.policies() {
            let users: BTreeSet<String> = broken.into_iter().map(|problem| problem.file).collect();
            return Err(Status::failed_precondition(format!(
                "{id} is needed by {}; change or delete that first",
                Vec::from_iter(users).join(", ")
            )));
        }
        let changes = vec![edit.change(id)];
        let revision = edit.commit(self, author, "delete").await?;
        Ok(EditResponse { revision, changes, ..EditResponse::default() })
    }
}

/// The namespace may be left out where only one has the name.
fn find<'a>(
    ids: impl Iterator<Item = &'a DocumentId>,
    kind: &str,
    namespace: &str,
    name: &str,
) -> Result<DocumentId, Status> {
    let named: Vec<_> = ids.filter(|id| id.is_of(kind) && id.name == name).collect();
    match (named.iter().find(|id| id.namespace == namespace), named.as_slice(), namespace) {
        (Some(&found), ..) | (None, &[found], "") => Ok(found.clone()),
        (None, [_, _, ..], "") => {
            Err(Status::invalid_argument(format!("several namespaces have {name}; write NAMESPACE/NAME")))
        }
        _ => Err(not_found(kind, name)),
    }
}

fn not_found(kind: &str, name: &str) -> Status {
    match kind.parse::<Kind>() {
        Ok(kind) => Status::not_found(format!("no {kind} is named {name:?}; see `countersign get {kind}`")),
        Err(advice) => Status::invalid_argument(advice),
    }
}
