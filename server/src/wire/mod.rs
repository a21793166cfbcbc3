//! Converts between the policy crate's types and protobuf's.

mod explanation;

use countersign_client::{to_finding, to_verdict};
use countersign_policy::{Assessment, DocumentId, Problem, Reviewed, Severity};
use countersign_proto::v1;
use countersign_workload::Credential;
use countersign_workload::text::{one_line, shorten};

pub use explanation::explanation;

const MAX_NAME_LENGTH: usize = 512;
/// Each is tried against the registry.
const MAX_LOGINS: usize = 8;

/// Text from outside, in a form that Postgres can store and index.
pub fn storable(text: &str) -> String {
    let mut text = one_line(&shorten(text, MAX_NAME_LENGTH));
    text.truncate(text.floor_char_boundary(MAX_NAME_LENGTH));
    text
}

pub fn verdict(assessment: &Assessment) -> v1::ImageVerdict {
    v1::ImageVerdict { wants_login: assessment.wants_login(), ..to_verdict(&assessment.verdict()) }
}

/// For the logins of one image.
pub fn credentials<'a>(logins: impl IntoIterator<Item = &'a v1::Login>) -> Vec<Credential> {
    let credential = |login: &v1::Login| match login.user.as_str() {
        "" => Credential::RefreshToken(login.secret.clone()),
        user => Credential::Password { user: user.to_owned(), password: login.secret.clone() },
    };
    logins.into_iter().take(MAX_LOGINS).map(credential).collect()
}

pub fn failures(reviewed: &Reviewed) -> impl Iterator<Item = v1::Finding> {
    reviewed.findings().map(|finding| to_finding(&finding))
}

pub fn document_id(id: &DocumentId) -> v1::DocumentId {
    v1::DocumentId { kind: id.kind_name().to_owned(), namespace: id.namespace.clone(), name: id.name.clone() }
}

pub fn problem(problem: Problem) -> v1::Problem {
    let is_error = problem.is_error();
    let Problem { file, line, field, message, .. } = problem;
    v1::Problem { is_error, file, line, field, message }
}

pub fn read_problem(problem: v1::Problem) -> Problem {
    let v1::Problem { is_error, file, line, field, message } = problem;
    Problem {
        severity: if is_error { Severity::Error } else { Severity::Warning },
        file,
        line,
        field,
        message,
    }
}

/// A request's uid, cut to what a log line should carry.
pub fn uid(given: &str) -> String {
    const MAX_LENGTH: usize = 64;
    countersign_workload::text::shorten(given, MAX_LENGTH)
}
