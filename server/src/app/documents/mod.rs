//! Applies, deletes, lists and restores documents.

mod apply;
mod delete;
mod delivery;
mod edit;
mod guard;
mod history;
mod list;
mod planning;
mod progress;
mod proposals;
mod rollback;

use countersign_policy::{Kind, Problem};

pub use apply::Apply;
pub use delete::DocumentName;
pub use edit::{Action, Change};
pub(super) use edit::{Edit, PROMOTE, WAVES};
pub use guard::EditOptions;
pub(super) use guard::{Guard, Submitted};
pub use list::{ListedDocument, Listing};

use super::preview::Impact;
use super::{App, Error};

/// What came of `apply`, `delete`, `rollback` or `cluster label`.
#[derive(Default)]
pub struct Edited {
    /// This is the fleet's revision afterwards.
    pub revision: i64,
    pub changes: Vec<Change>,
    /// If any problem is an error, nothing was changed.
    pub problems: Vec<Problem>,
    pub impact: Impact,
    /// The impact's blockers have kept the change from being made.
    pub is_refused: bool,
    pub purged_versions: u64,
}

impl App {
    fn refusal(&self, problems: Vec<Problem>) -> Edited {
        Edited { revision: self.fleet.now().revision, problems, ..Edited::default() }
    }
}

fn not_found(kind: &str, name: &str) -> Error {
    match kind.parse::<Kind>() {
        Ok(kind) => Error::NoDocument { kind, name: name.to_owned() },
        Err(advice) => Error::input(advice),
    }
}
