//! What is wrong with a file, and where.

use std::cell::RefCell;
use std::fmt;

use countersign_workload::text::one_line;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub severity: Severity,
    pub file: String,
    /// Counted from 1; 0 where the problem has no line.
    pub line: u64,
    /// A path such as `spec.authorities[0].key`; empty where the problem has no field.
    pub field: String,
    pub message: String,
}

impl Problem {
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = if self.line == 0 { String::new() } else { format!(":{}", self.line) };
        let severity = if self.is_error() { "error" } else { "warning" };
        let field = if self.field.is_empty() { String::new() } else { format!("{}: ", self.field) };
        f.write_str(&one_line(&format!("{}{line}: {severity}: {field}{}", self.file, self.message)))
    }
}

/// Collects the problems of one file.
pub(crate) struct Report {
    file: String,
    problems: RefCell<Vec<Problem>>,
}

impl Report {
    pub fn new(file: &str) -> Self {
        Self { file: file.to_owned(), problems: RefCell::default() }
    }

    pub fn file(&self) -> &str {
        &self.file
    }

    pub fn add(&self, severity: Severity, line: u64, field: &str, message: String) {
        let problem = Problem { severity, file: self.file.clone(), line, field: field.to_owned(), message };
        self.problems.borrow_mut().push(problem);
    }

    pub fn error_count(&self) -> usize {
        self.problems.borrow().iter().filter(|problem| problem.is_error()).count()
    }

    pub fn into_problems(self) -> Vec<Problem> {
        let mut problems = self.problems.into_inner();
        problems.sort_by_key(|problem| problem.line);
        problems
    }
}
