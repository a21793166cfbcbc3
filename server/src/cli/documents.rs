//! `countersign apply`, `get` and `delete`.

use std::path::PathBuf;

use countersign_client::Connection;
use countersign_proto::v1::change::Action;
use countersign_proto::v1::document_service_client::DocumentServiceClient;
use countersign_proto::v1::{self, ApplyRequest, DeleteRequest, ListDocumentsRequest};
use countersign_workload::text::{count, one_line};
use serde::Serialize;
use serde_json::Value;

use super::edit::EditArgs;
use super::output::{self, Format, OutputArgs, Tabular};
use super::{Answer, Remote, files};

#[derive(clap::Args)]
pub(super) struct ApplyArgs {
    /// Files or folders, or - for standard input
    #[arg(short = 'f', long = "filename", required = true, num_args = 1.., value_name = "FILE|DIR")]
    files: Vec<PathBuf>,
    /// Mark the documents as this owner's, such as a Git repository's
    #[arg(long, value_name = "NAME")]
    owner: Option<String>,
    /// Delete the owner's documents that are not in these files
    #[arg(long, requires = "owner")]
    prune: bool,
    #[command(flatten)]
    edit: EditArgs,
}

#[derive(clap::Args)]
pub(super) struct GetArgs {
    /// Such as ClusterImagePolicy (cip, policies) or ClusterSettings (settings) [default: all kinds]
    kind: Option<String>,
    name: Option<String>,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Args)]
pub(super) struct DeleteArgs {
    /// Such as ClusterImagePolicy (cip, policy) or ClusterSettings (settings)
    kind: String,
    /// For a Secret or ConfigMap, also NAMESPACE/NAME
    name: String,
    /// Also erase every stored version of a Secret, even of one that was deleted before
    #[arg(long)]
    purge: bool,
    #[command(flatten)]
    edit: EditArgs,
}

#[derive(Serialize)]
#[serde(transparent)]
struct Listed {
    body: Value,
    #[serde(skip)]
    id: v1::DocumentId,
    #[serde(skip)]
    revision: i64,
    #[serde(skip)]
    has_rollout: bool,
    #[serde(skip)]
    delivery: String,
}

pub(super) async fn apply(remote: &Remote, args: ApplyArgs) -> anyhow::Result<Answer> {
    let files =
        files::read(&args.files)?.into_iter().map(|file| v1::File { name: file.name, content: file.content });
    let request = ApplyRequest {
        files: files.collect(),
        dry_run: args.edit.dry_run,
        force: args.edit.force,
        owner: args.owner.unwrap_or_default(),
        prune: args.prune,
    };
    let request = args.edit.message.attach(remote, request).await?;
    args.edit.show(remote.call(client(remote).apply(request)).await?, None)
}

pub(super) async fn delete(remote: &Remote, args: DeleteArgs) -> anyhow::Result<Answer> {
    let (namespace, name) = args.name.split_once('/').unwrap_or(("", &args.name));
    let id = v1::DocumentId { kind: args.kind, namespace: namespace.to_owned(), name: name.to_owned() };
    let EditArgs { dry_run, force, .. } = args.edit;
    if dry_run {
        remote.require_support_for("--dry-run").await?;
    }
    let request = DeleteRequest { id: Some(id), purge: args.purge, dry_run, force };
    let request = args.edit.message.attach(remote, request).await?;
    let edit = remote.call(client(remote).delete(request)).await?;
    if args.purge && !dry_run && !edit.refused {
        // An older service ignores the flag.
        anyhow::ensure!(
            edit.purged_versions > 0,
            "it is deleted, but no version was erased; upgrade the service, and run this again"
        );
        let versions = count(edit.purged_versions.try_into()?, "stored version");
        let erased = format!("Erased {versions} of {}.", args.name);
        if args.edit.is_table() { output::print(erased)? } else { output::note(erased) }
    }
    args.edit.show(edit, None)
}

pub(super) async fn get(remote: &Remote, args: GetArgs) -> anyhow::Result<Answer> {
    let request = ListDocumentsRequest {
        kind: args.kind.unwrap_or_default(),
        name: args.name.clone().unwrap_or_default(),
    };
    let read = |document: v1::Document| {
        let mut body: Value = serde_json::from_str(&document.json)?;
        if let Some(fields) = body.as_object_mut().filter(|_| !document.delivery.is_empty()) {
            fields.insert(
                "status".to_owned(),
                serde_json::json!({"delivery": document.delivery, "problems": document.problems}),
            );
        }
        Ok(Listed {
            body,
            id: document.id.unwrap_or_default(),
            revision: document.revision,
            has_rollout: document.has_rollout,
            delivery: document.delivery,
        })
    };
    let documents = remote.call(client(remote).list_documents(request)).await?.documents;
    let documents = documents.into_iter().map(read).collect::<anyhow::Result<Vec<_>>>()?;
    match documents.as_slice() {
        [named] if args.name.is_some() && matches!(args.output.format, Format::Json | Format::Yaml) => {
            args.output.data(named)?
        }
        all => args.output.list(all)?,
    }
    for document in documents.iter().filter(|_| args.output.format == Format::Table) {
        let problems =
            document.body.pointer("/status/problems").and_then(Value::as_array).into_iter().flatten();
        problems.filter_map(Value::as_str).for_each(|problem| {
            output::note(one_line(&format!("warning: {} in {problem}", document.id.name)))
        });
    }
    Ok(Answer::Yes)
}

pub(super) fn client(remote: &Remote) -> DocumentServiceClient<Connection> {
    DocumentServiceClient::new(remote.connection()).max_decoding_message_size(usize::MAX)
}

pub(super) fn show_changes(changes: &[v1::Change], revision: i64, dry_run: bool) -> anyhow::Result<()> {
    for change in changes {
        show_change(change, if dry_run { " (dry run)" } else { "" })?;
    }
    output::print(format!("The fleet is at revision {revision}."))
}

pub(super) fn show_change(change: &v1::Change, remark: &str) -> anyhow::Result<()> {
    output::print(format!("{}{remark}", describe(change)))?;
    change.diff.lines().try_for_each(|line| output::print(format!("  {}", one_line(line))))
}

pub(super) fn describe(change: &v1::Change) -> String {
    let id = change.id.clone().unwrap_or_default();
    format!("{}/{} {}", id.kind, full_name(&id), verb(change))
}

pub(super) fn verb(change: &v1::Change) -> &'static str {
    match change.action() {
        Action::Created => "created",
        Action::Configured | Action::Unspecified => "configured",
        Action::Unchanged => "unchanged",
        Action::Deleted => "deleted",
    }
}

fn full_name(id: &v1::DocumentId) -> String {
    if id.namespace.is_empty() { id.name.clone() } else { format!("{}/{}", id.namespace, id.name) }
}

impl Tabular for Listed {
    const HEADER: &[&str] = &["KIND", "NAME", "MODE", "IMAGES", "REVISION"];
    const NONE: &str = "No documents. Add some with `countersign apply -f FILE`.";

    fn rows(&self) -> Vec<Vec<String>> {
        let images = self.body.pointer("/spec/images").and_then(Value::as_array).into_iter().flatten();
        let globs: Vec<&str> = images.filter_map(|image| image.get("glob")?.as_str()).collect();
        let default_mode = if globs.is_empty() { "" } else { "enforce" };
        let mode = self.body.pointer("/spec/mode").and_then(Value::as_str).unwrap_or(default_mode);
        vec![vec![
            self.id.kind.clone(),
            full_name(&self.id),
            if self.has_rollout { "by Rollout" } else { mode }.to_owned(),
            if self.delivery.is_empty() { globs.join(",") } else { format!("({})", self.delivery) },
            self.revision.to_string(),
        ]]
    }
}
