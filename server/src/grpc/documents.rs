//! Applies, deletes and lists documents.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use countersign_policy::{Batch, Document, DocumentId, Kind, PolicySet, Problem, SourceFile};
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
        let mut problems = batch.problems.clone();
        if batch.is_valid() {
            // Fetching can take a while, so it is done before the fleet's documents are locked.
            problems.extend(self.unmet_demands(&batch.documents).await);
        }
        if problems.iter().any(Problem::is_error) {
            return Ok(self.refusal(problems));
        }

        let (edit, current) = self.begin_edit().await?;
        if let Err(broken) =
            tokio::task::block_in_place(|| PolicySet::new(merged(current.values(), &batch.documents)))
        {
            return Ok(self.refusal(broken));
        }
        let problems = problems.into_iter().map(wire::problem).collect();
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
        let kind = kind.parse().map_err(Status::invalid_argument)?;
        let (edit, mut current) = self.begin_edit().await?;
        let id = find(current.keys(), DocumentId { kind, namespace, name })?;
        current.remove(&id);
        if let Err(broken) = tokio::task::block_in_place(|| PolicySet::new(current.values())) {
            let users: BTreeSet<String> = broken.into_iter().map(|problem| problem.file).collect();
            return Err(Status::failed_precondition(format!(
                "{id} is needed by {}; change or delete that first",
                Vec::from_iter(users).join(", ")
            )));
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
        let wanted = |id: &DocumentId| {
            kind.is_none_or(|kind| kind == id.kind)
                && (name.is_empty() || name == id.name || name == format!("{}/{}", id.namespace, id.name))
        };
        let snapshot = self.fleet.now();
        let documents = snapshot.documents.iter().filter(|(document, _)| wanted(document.id()));
        let documents: Vec<_> = documents
            .map(|(document, revision)| v1::Document {
                id: Some(wire::document_id(document.id())),
                json: document.shown().to_string(),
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
    /// Only of what the batch changes, so that a source that is down does not block other edits.
    async fn unmet_demands(&self, batch: &[Document]) -> Vec<Problem> {
        let snapshot = self.fleet.now();
        let current = snapshot.documents.iter().map(|(document, _)| document);
        let Ok(after) = tokio::task::block_in_place(|| PolicySet::new(merged(current, batch))) else {
            return Vec::new();
        };
        let met: HashSet<_> = snapshot.policies.demands().iter().map(|(_, demand)| demand.key()).collect();
        self.engine
            .unmet(
                after
                    .demands()
                    .iter()
                    .map(|(_, demand)| demand)
                    .filter(|demand| !met.contains(&demand.key())),
            )
            .await
    }

    fn refusal(&self, problems: Vec<Problem>) -> Response<EditResponse> {
        let problems = problems.into_iter().map(wire::problem).collect();
        Response::new(EditResponse { revision: self.fleet.now().revision, changes: Vec::new(), problems })
    }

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

fn merged<'a>(
    current: impl Iterator<Item = &'a Document>,
    batch: &'a [Document],
) -> impl Iterator<Item = &'a Document> {
    current.chain(batch).map(|document| (document.id(), document)).collect::<BTreeMap<_, _>>().into_values()
}

/// The namespace may be left out where only one has the name.
fn find<'a>(ids: impl Iterator<Item = &'a DocumentId>, wanted: DocumentId) -> Result<DocumentId, Status> {
    let named: Vec<_> = ids.filter(|id| id.kind == wanted.kind && id.name == wanted.name).collect();
    match (named.as_slice(), wanted.namespace.is_empty()) {
        _ if named.contains(&&wanted) => Ok(wanted),
        (&[only], true) => Ok(only.clone()),
        ([_, _, ..], true) => {
            Err(Status::invalid_argument(format!("several namespaces have {wanted}; write NAMESPACE/NAME")))
        }
        _ => Err(not_found(wanted.kind, &wanted.name)),
    }
}

fn change(id: &DocumentId, action: Action) -> Change {
    Change { id: Some(wire::document_id(id)), action: action.into() }
}

fn not_found(kind: Kind, name: &str) -> Status {
    Status::not_found(format!("no {kind} is named {name:?}; see `countersign get {kind}`"))
}
