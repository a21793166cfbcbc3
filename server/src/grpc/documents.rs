//! The calls that apply, delete, list and restore documents.

use countersign_proto::to_timestamp;
use countersign_proto::v1::change::Action;
use countersign_proto::v1::document_service_server::DocumentService;
use countersign_proto::v1::{
    self, ApplyRequest, DeleteRequest, EditResponse, ListDocumentsRequest, ListDocumentsResponse,
    ListRevisionsRequest, ListRevisionsResponse, RollbackRequest,
};
use countersign_store::{Revision, RevisionChange};
use tonic::{Request, Response, Status};

use super::{Api, auth, convert, deadline};
use crate::app::Error;
use crate::app::documents::{Apply, DocumentName, EditOptions, Edited, ListedDocument, Listing};
use crate::app::preview::Impact;
use crate::wire;

#[tonic::async_trait]
impl DocumentService for Api {
    async fn apply(&self, request: Request<ApplyRequest>) -> Result<Response<EditResponse>, Status> {
        let caller = auth::caller(&request)?;
        let due = deadline::of(&request);
        let ApplyRequest { files, dry_run, owner, prune, force } = request.into_inner();
        let request = Apply { files: convert::files(files), owner: convert::given(owner), prune };
        let edited = self.app.apply(&caller, request, EditOptions { dry_run, force, due }).await?;
        Ok(Response::new(edit_response(edited)))
    }

    async fn rollback(&self, request: Request<RollbackRequest>) -> Result<Response<EditResponse>, Status> {
        let caller = auth::caller(&request)?;
        let due = deadline::of(&request);
        let RollbackRequest { revision, dry_run, force } = request.into_inner();
        let edited = self.app.roll_back(&caller, revision, EditOptions { dry_run, force, due }).await?;
        Ok(Response::new(edit_response(edited)))
    }

    async fn delete(&self, request: Request<DeleteRequest>) -> Result<Response<EditResponse>, Status> {
        let caller = auth::caller(&request)?;
        let due = deadline::of(&request);
        let DeleteRequest { id, purge, dry_run, force } = request.into_inner();
        let options = EditOptions { dry_run, force, due };
        let v1::DocumentId { kind, namespace, name } = id.unwrap_or_default();
        let named = DocumentName { kind, namespace, name };
        let edited = if purge {
            self.app.purge_secret(&caller, &named, options).await?
        } else {
            self.app.delete(&caller, &named, options).await?
        };
        Ok(Response::new(edit_response(edited)))
    }

    async fn list_documents(
        &self,
        request: Request<ListDocumentsRequest>,
    ) -> Result<Response<ListDocumentsResponse>, Status> {
        let view = self.view(&request)?;
        let ListDocumentsRequest { kind, name } = request.into_inner();
        let Listing { revision, documents } = view.list_documents(&kind, &name).await?;
        let documents = documents.into_iter().map(document).collect();
        Ok(Response::new(ListDocumentsResponse { revision, documents }))
    }

    async fn list_revisions(
        &self,
        request: Request<ListRevisionsRequest>,
    ) -> Result<Response<ListRevisionsResponse>, Status> {
        let view = self.view(&request)?;
        let ListRevisionsRequest { limit, revision: only } = request.into_inner();
        let revisions = match only {
            Some(number) => vec![with_diffs(view.show_revision(number).await?)],
            None => view.list_revisions(convert::limit(limit)).await?.into_iter().map(revision).collect(),
        };
        Ok(Response::new(ListRevisionsResponse { revisions }))
    }
}

pub(super) fn edit_response(edited: Edited) -> EditResponse {
    let Edited { revision, changes, problems, impact, is_refused, purged_versions } = edited;
    let Impact { affected, unjudged, blockers, warnings } = impact;
    let mut problems: Vec<_> = problems.into_iter().map(wire::problem).collect();
    // A caller takes a response with no error among its problems for a change that was made.
    if is_refused {
        let message = Error::Unsafe(blockers.clone()).to_string();
        problems.push(v1::Problem {
            is_error: true,
            file: "preview".to_owned(),
            message,
            ..v1::Problem::default()
        });
    }
    EditResponse {
        revision,
        changes: changes.into_iter().map(convert::change).collect(),
        problems,
        affected: affected.into_iter().map(convert::affected).collect(),
        affected_incomplete: !unjudged.is_nothing(),
        lacking_labels: unjudged.lacking_labels as u64,
        purged_versions,
        refused: is_refused,
        blockers,
        warnings,
    }
}

fn document(
    ListedDocument { id, body, revision, has_rollout, delivery, problems }: ListedDocument,
) -> v1::Document {
    v1::Document {
        id: Some(wire::document_id(&id)),
        json: body.to_string(),
        revision,
        delivery: delivery.unwrap_or_default(),
        problems,
        has_rollout,
    }
}

fn revision(Revision { number, made_at, author, action, message, changes }: Revision) -> v1::Revision {
    let changes = changes.into_iter().map(revision_change).collect();
    v1::Revision { number, time: Some(to_timestamp(made_at)), author, action, message, changes }
}

fn with_diffs((shown, diffs): (Revision, Vec<String>)) -> v1::Revision {
    let mut shown = revision(shown);
    for (change, diff) in shown.changes.iter_mut().zip(diffs) {
        change.diff = diff;
    }
    shown
}

fn revision_change(RevisionChange { kind, namespace, name, existed, exists }: RevisionChange) -> v1::Change {
    let action = if !exists {
        Action::Deleted
    } else if existed {
        Action::Configured
    } else {
        Action::Created
    };
    v1::Change {
        id: Some(v1::DocumentId { kind, namespace, name }),
        action: action.into(),
        diff: String::new(),
    }
}
