//! Enforcing begins to pin tags. That can send a controller that compares images into a loop.

use countersign_workload::text::count;

use crate::app::preview::Comparison;
use crate::workload::Judged;

/// The rest are counted, so that the list does not bury the command's answer.
const MAX_NAMED: usize = 50;

/// The workloads whose own controller makes Pods by a tag that would be pinned from now on.
#[derive(Default)]
pub(super) struct NewlyPinned(Vec<String>);

impl NewlyPinned {
    pub fn note(&mut self, comparison: &Comparison<'_>) {
        let is_pinned = |judged: &&Judged| judged.verdict.pinned.is_some() && !judged.verdict.may_keep_tag;
        if !comparison.item.reported.has_own_controller
            || comparison.before.iter().any(|judged| is_pinned(&judged))
        {
            return;
        }
        if let Some(judged) = comparison.after.iter().find(is_pinned) {
            let [cluster, namespace, kind, name] = comparison.item.scope();
            self.0.push(format!(
                "{kind}/{name} in {cluster}/{namespace} makes its own Pods, by the tag {}",
                judged.written
            ));
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut warnings: Vec<String> = self.0.iter().take(MAX_NAMED).cloned().collect();
        if self.0.len() > MAX_NAMED {
            warnings.push(format!("and so do {}", count(self.0.len() - MAX_NAMED, "more workload")));
        }
        if !warnings.is_empty() {
            warnings.push(
                "enforcing pins such Pods to a digest, and a controller that compares images then replaces them \
                 without end; a digest in its resource avoids any loop"
                    .to_owned(),
            );
        }
        warnings
    }
}
