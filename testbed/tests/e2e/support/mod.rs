//! What the tests say their sentences with.

mod answer;
mod attachments;
mod bytes;
mod cel;
mod check;
mod documents;
mod doors;
mod fleet;
mod member;
mod pair;
mod receiver;
mod reporter;
mod reports;
mod sign_on;
mod sigstore;
mod stand_in;
mod tenant;
mod traces;
mod tuf;
mod webhook_port;

use std::path::PathBuf;
use std::sync::LazyLock;

pub use self::bytes::*;
pub use answer::Answer;
pub use attachments::Attached;
pub use cel::*;
pub use check::*;
pub use countersign_testbed::Format::{Bundle, Legacy};
pub use countersign_testbed::*;
pub use documents::*;
pub use doors::*;
pub use fleet::{Fleet, Store};
pub use member::Member;
pub use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM};
pub use pair::*;
pub use receiver::*;
pub use reporter::*;
pub use reports::names;
pub use serde_json::{Value, json};
pub use sign_on::*;
pub use sigstore::*;
pub use stand_in::*;
pub use tenant::Tenant;
pub use traces::Collector;
pub use tuf::Tuf;
pub use webhook_port::*;

pub const RESULTS: &str = "policy.sigstore.dev/policy-controller-results";

/// The key that the tests' policies trust, and one that they do not.
pub static RELEASE: LazyLock<Signer> = LazyLock::new(|| Signer::new().unwrap());
pub static STRANGER: LazyLock<Signer> = LazyLock::new(|| Signer::new().unwrap());
pub static PATH_WITH_CUE: LazyLock<std::ffi::OsString> =
    LazyLock::new(|| tools::path_with(tools::find("cue").unwrap().parent()).unwrap());
pub static POSTGRES: LazyLock<Postgres> = LazyLock::new(|| Postgres::start().unwrap());

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(())).unwrap();
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

pub fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error} in:\n{text}"))
}

/// Third-party test data, which is kept beside the repository. A test that reads it must be ignored
/// under `not(has_shared_data)`, which `build.rs` decides.
#[track_caller]
pub fn shared_data(path: &str) -> PathBuf {
    let path = tools::repository_root().join("../shared/data").join(path);
    assert!(path.exists(), "{} is absent", path.display());
    path
}
