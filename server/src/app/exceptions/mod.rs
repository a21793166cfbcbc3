//! Lists Exceptions, and checks them against the fleet: for one that anyone could use, and for one that nothing can.

mod holders;
mod list;
mod requests;
mod share;
mod unmatched;

use countersign_policy::{Document, PolicySet, Problem, Severity};

pub use list::{EndedException, ListedException};
pub use requests::{ExceptionRequest, ListedRequest, Requested};

use super::documents::Edit;
use super::{App, Result};

/// Tells the kinds of object that have no namespace, whose Exceptions need none either.
#[derive(Default)]
pub(super) struct ClusterScopedKinds {
    /// Scans have found these kinds, beside the built-in ones.
    found: Vec<String>,
}

impl ClusterScopedKinds {
    /// Asks the database only if one of the documents needs it.
    pub async fn needed_for<'a>(
        app: &App,
        documents: impl IntoIterator<Item = &'a Document>,
    ) -> Result<Self> {
        let mut scopes = documents.into_iter().filter_map(|document| Some(&document.exception()?.scope));
        if !scopes.any(|scope| scope.workload.is_some() && scope.is_in_any_namespace()) {
            return Ok(Self::default());
        }
        Self::read(app).await
    }

    pub async fn read(app: &App) -> Result<Self> {
        Ok(Self { found: app.store.cluster_scoped_kinds().await? })
    }

    pub fn overreach(&self, policies: &PolicySet, document: &Document) -> Option<Problem> {
        policies.overreach(document, |kind| {
            countersign_manifest::is_cluster_scoped(kind) || self.found.iter().any(|found| found == kind)
        })
    }

    /// An Exception that anyone could use is an error if it is new or changed, and otherwise a warning.
    pub fn overreach_in(&self, edit: &Edit, policies: &PolicySet, document: &Document) -> Option<Problem> {
        let problem = self.overreach(policies, document)?;
        let spec = |document: &Document| document.body().get("spec").cloned();
        let is_as_stored = edit.stored(document.id()).is_some_and(|stored| spec(stored) == spec(document));
        Some(if is_as_stored { still_in_effect(problem) } else { problem })
    }
}

/// The warning for an Exception that would be refused if it were new.
pub(super) fn still_in_effect(problem: Problem) -> Problem {
    let message = format!("{}. It stays in effect, but a new one like it is refused", problem.message);
    Problem { severity: Severity::Warning, message, ..problem }
}
