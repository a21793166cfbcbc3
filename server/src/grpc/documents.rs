//! Applies, deletes and lists documents.

use std::collections::BTreeMap;

use countersign_policy::{Batch, Document, DocumentId, Kind, SourceFile};
use countersign_proto::v1::change::Action;
use countersign_proto::v1::document_service_server::DocumentService;
use countersign_proto::v1::{
    self, ApplyRequest, Change, DeleteRequest, EditResponse, ListDocumentsRequest, ListDocumentsResponse,
};
use countersign_store::DocumentEdit;
use tonic::{Request, Response, Status};

use super::{Api, auth, errors, wire};
use crate::fleet::read_stored;

#[tonic::async_trait]
impl DocumentService for Api {
    async fn apply(&self, request: Request<ApplyRequest>) -> Result<Response<EditResponse>, Status> {
        let author = auth::admin(&request)?;
        let ApplyRequest { files, dry_run } = request.into_inner();
        let files: Vec<_> =
            files.into_iter().map(|v1::File { name, content }| SourceFile { name, content }).collect();
        let batch =
            tokio::task::spawn_blocking(move || Batch::read(&files)).await.map_err(errors::internal)?;
        let problems = batch.problems.iter().cloned().map(wire::problem).collect();
        if !batch.is_valid() {
            return Ok(Response::new(EditResponse {
                revision: self.fleet.now().revision,
                changes: Vec::new(),
                problems,
            }));
        }

        let (edit, current) = self.begin_edit().await?;
        let action = |document: &Document| match current.get(document.id()) {
            None => Action::Created,
            Some(stored) if stored.body() == document.body() => Action::Unchanged,
            Some(_) => Action::Configured,
        };
        let changes =
            batch.documents.iter().map(|document| change(document.id(), action(document))).collect();
        let written: Vec<_> =
            batch.documents.iter().filter(|document| action(document) != Action::Unchanged).collect();
        let revision =
            if dry_run { edit.revision } else { self.commit(edit, &author, &written, &[]).await? };
        Ok(Response::new(EditResponse { revision, changes, problems }))
    }

    async fn delete(&self, request: Request<DeleteRequest>) -> Result<Response<EditResponse>, Status> {
        let author = auth::admin(&request)?;
        let v1::DocumentId { kind, namespace, name } = request.into_inner().id.unwrap_or_default();
        let id = DocumentId { kind: kind.parse().map_err(Status::invalid_argument)?, namespace, name };
        let (edit, current) = self.begin_edit().await?;
        if !current.contains_key(&id) {
            return Err(not_found(id.kind, &id.name));
        }
        let revision = self.commit(edit, &author, &[], &[&id]).await?;
        Ok(Response::new(EditResponse {
            revision,
            changes: vec![change(&id, Action::Deleted)],
            problems: Vec::new(),
        }))
    }

    async fn list_documents(
        &self,
        request: Request<ListDocumentsRequest>,
    ) -> Result<Response<ListDocumentsResponse>, Status> {
        let ListDocumentsRequest { kind, name } = request.into_inner();
        let kind =
            (!kind.is_empty()).then(|| kind.parse::<Kind>()).transpose().map_err(Status::invalid_argument)?;
        let wanted =
            |id: &DocumentId| kind.is_none_or(|kind| kind == id.kind) && (name.is_empty() || name == id.name);
        let snapshot = self.fleet.now();
        let documents = snapshot.documents.iter().filter(|(document, _)| wanted(document.id()));
        let documents: Vec<_> = documents
            .map(|(document, revision)| v1::Document {
                id: Some(wire::document_id(document.id())),
                json: document.body().to_string(),
                revision: *revision,
            })
            .collect();
        match kind {
            Some(kind) if documents.is_empty() && !name.is_empty() => Err(not_found(kind, &name)),
            _ => Ok(Response::new(ListDocumentsResponse { revision: snapshot.revision, documents })),
        }
    }
}

impl Api {
    async fn begin_edit(&self) -> Result<(DocumentEdit, BTreeMap<DocumentId, Document>), Status> {
        let edit = self.store.edit_documents().await.map_err(errors::database)?;
        let current =
            tokio::task::block_in_place(|| read_stored(&edit.documents)).map_err(errors::internal)?;
        Ok((edit, current.into_iter().map(|document| (document.id().clone(), document)).collect()))
    }

    async fn commit(
        &self,
        edit: DocumentEdit,
        author: &str,
        written: &[&Document],
        deleted: &[&DocumentId],
    ) -> Result<i64, Status> {
        let before = edit.revision;
        let revision = edit.commit(author, written, deleted).await.map_err(errors::database)?;
        if revision != before {
            tracing::info!(
                author,
                written = written.len(),
                deleted = deleted.len(),
                "made revision {revision}"
            );
        }
        self.fleet.catch_up().await;
        Ok(revision)
    }
}

fn change(id: &DocumentId, action: Action) -> Change {
    Change { id: Some(wire::document_id(id)), action: action.into() }
}

fn not_found(kind: Kind, name: &str) -> Status {
    Status::not_found(format!("no {kind} is named {name:?}; see `countersign get {kind}`"))
}
