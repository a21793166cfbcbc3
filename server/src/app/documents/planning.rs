//! What a planner's dry run leaves out, so that it fetches no address of the planner's choosing and
//! gives no secret away.

use countersign_policy::{Document, Kind, Problem, Severity};

use crate::app::preview::{Impact, Proposal};
use crate::fleet::Snapshot;
use crate::workload::Unjudged;

/// Returns what to say instead of a preview, if only an admin may have this one made.
pub(super) fn withheld_preview(proposal: &Proposal, may_deny: bool) -> Option<Impact> {
    let privileges = Vec::from_iter(proposal.after.new_privileges(&proposal.before));
    if privileges.is_empty() {
        return None;
    }
    let why = vec![format!("only an admin's dry run can try this on workloads: {}", privileges.join("; "))];
    let (blockers, warnings) = if may_deny { (why, Vec::new()) } else { (Vec::new(), why) };
    Some(Impact { affected: Vec::new(), unjudged: Unjudged::cut_short(), blockers, warnings })
}

/// Whether a Secret is "unchanged" would confirm a guess at its values. So each stored Secret takes the
/// place of the batch's, with a warning.
pub(super) fn keep_stored_secrets(batch: &mut [Document], snapshot: &Snapshot) -> Vec<Problem> {
    let mut warnings = Vec::new();
    for document in batch.iter_mut().filter(|document| document.id().kind == Kind::Secret) {
        let Some(stored) = snapshot.stored.get(document.id()) else { continue };
        let message =
            format!("a planner's dry run goes by the stored {}, whatever values this has", document.id());
        warnings.push(Problem { severity: Severity::Warning, ..document.problem("", message) });
        *document = Document::clone(&stored.document);
    }
    warnings
}
