//! `countersign lint`.

use std::path::PathBuf;

use countersign_policy::{Batch, Document, PolicySet, Problem, Severity, stray};
use countersign_workload::text::count;
use serde_json::json;

use super::output::{self, Format, OutputArgs};
use super::{Answer, files};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Files or folders, or - for standard input
    #[arg(short = 'f', long = "filename", required = true, num_args = 1.., value_name = "FILE|DIR")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    output: OutputArgs,
}

pub(super) async fn run(args: &Args) -> anyhow::Result<Answer> {
    let mut batch = Batch::lint(&files::read(&args.files)?);
    batch
        .problems
        .extend(crate::engine::lint(batch.documents.iter().flat_map(Document::prerequisites)).await);
    // Its policy may be in a file that was not given.
    let strays = batch.documents.iter().filter_map(|document| stray(document, batch.documents.iter()));
    batch.problems.extend(strays.map(|problem| Problem { severity: Severity::Warning, ..problem }));
    batch.problems.extend(wide_exceptions(&batch.documents));
    if args.output.format == Format::Table {
        files::show(&batch.problems);
        let errors = batch.problems.iter().filter(|problem| problem.is_error()).count();
        let (valid, warnings) = (count(batch.documents.len(), "document"), batch.problems.len() - errors);
        output::print(format!("{valid}, {}, {}", count(errors, "error"), count(warnings, "warning")))?;
    } else {
        let item = |problem: &Problem| {
            let Problem { file, line, field, message, .. } = problem;
            let severity = if problem.is_error() { "error" } else { "warning" };
            json!({"severity": severity, "file": file, "line": line, "field": field, "message": message})
        };
        args.output.data(&batch.problems.iter().map(item).collect::<Vec<_>>())?;
    }
    Ok(if batch.is_valid() { Answer::Yes } else { Answer::No })
}

/// Only warnings, since the service accepts such an Exception if it has it already.
fn wide_exceptions(documents: &[Document]) -> Vec<Problem> {
    // The files may be alternatives that make no set together. An Exception is then judged by itself.
    let policies = PolicySet::new(documents).unwrap_or_default();
    let warning = |document: &Document| {
        let problem = policies.overreach(document, countersign_manifest::is_cluster_scoped)?;
        let message = format!("{}. `apply` refuses it, unless it is stored already", problem.message);
        Some(Problem { severity: Severity::Warning, message, ..problem })
    };
    documents.iter().filter_map(warning).collect()
}
