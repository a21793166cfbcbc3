//! Reads several files as one batch of documents.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use crate::documents::{Document, DocumentId, Library};
use crate::read::{self, Problem, Report, Severity};

const MAX_DOCUMENT_BYTES: usize = 3 << 20;

pub struct SourceFile {
    pub name: String,
    pub content: Vec<u8>,
}

/// The valid documents of some files, and the problems of all of them.
#[derive(Default)]
pub struct Batch {
    pub documents: Vec<Document>,
    pub problems: Vec<Problem>,
}

struct FirstSeen {
    file: String,
    line: u64,
    body: serde_json::Value,
}

impl Batch {
    /// Reads files that are to be used together.
    pub fn read(files: &[SourceFile]) -> Self {
        Self::read_with(files, Severity::Error)
    }

    /// Reads files that may be alternatives, such as one folder per environment.
    pub fn lint(files: &[SourceFile]) -> Self {
        Self::read_with(files, Severity::Warning)
    }

    pub fn is_valid(&self) -> bool {
        !self.problems.iter().any(Problem::is_error)
    }

    fn read_with(files: &[SourceFile], clash_between_files: Severity) -> Self {
        let mut batch = Self::default();
        let mut seen = BTreeMap::<DocumentId, FirstSeen>::new();
        for file in files {
            let report = Report::new(&file.name);
            for node in read::parse(&file.content, &report) {
                let node = Arc::new(node);
                let Some(document) = Document::read(Arc::clone(&node), &report, Library::default()) else {
                    continue;
                };
                if document.body().to_string().len() > MAX_DOCUMENT_BYTES {
                    report.add(
                        Severity::Error,
                        node.line,
                        "",
                        format!(
                            "{} is over 3 MiB, which no Kubernetes object may be; split it",
                            document.id()
                        ),
                    );
                    continue;
                }
                match seen.entry(document.id().clone()) {
                    Entry::Vacant(entry) => {
                        let body = document.body().clone();
                        entry.insert(FirstSeen { file: file.name.clone(), line: node.line, body });
                        batch.documents.push(document);
                    }
                    Entry::Occupied(entry) if &entry.get().body == document.body() => {}
                    Entry::Occupied(entry) => {
                        let FirstSeen { file: first, line, .. } = entry.get();
                        let severity =
                            if first == report.file() { Severity::Error } else { clash_between_files };
                        let message =
                            format!("{} is also defined at {first}:{line}; rename one", entry.key());
                        report.add(severity, node.line, "metadata.name", message);
                    }
                }
            }
            batch.problems.extend(report.into_problems());
        }
        if batch.documents.is_empty() && batch.problems.is_empty() {
            let report = Report::new(files.first().map_or("input", |file| &file.name));
            report.add(
                Severity::Error,
                0,
                "",
                "no documents found; give a file with a policy in it".to_owned(),
            );
            batch.problems = report.into_problems();
        }
        batch
    }
}
