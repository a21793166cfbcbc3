//! What a change would do to the images of the workloads that run.

use std::time::Duration;

use countersign_decision::{Class, Finding, Mode};
use countersign_workload::text::count;
use futures::TryStreamExt as _;
use tokio::time::{Instant, timeout_at};

use super::impact::Tightenings;
use super::touched::Touched;
use super::{Affected, Comparison, Impact, Moment, Preview, Subjects, Trial};
use crate::app::{App, Result};
use crate::workload::{self, Judged, Unjudged};

/// After its deadline, a preview has this long for what the cache can answer.
const LISTING_TIME: Duration = Duration::from_millis(250);

impl App {
    pub(super) async fn impact_on_images(
        &self,
        trial: &Trial<'_>,
        tightenings: &Tightenings<'_>,
    ) -> Result<Impact> {
        let preview = Preview {
            app: self,
            snapshot: trial.snapshot,
            before: &trial.proposal.before,
            after: &trial.proposal.after,
            relabelled: trial.proposal.relabelled.as_ref(),
            subjects: Subjects::Touched(Touched::new(&trial.proposal.before, &trial.proposal.after)),
            moment: Moment::Restart,
            deadline: trial.deadline,
        };
        let mut impact = Impact::default();
        let give_up = trial.deadline + LISTING_TIME;
        // This counts only what may be newly denied.
        let mut doubtful = Unjudged::default();
        // The clusters that can stand in the way come first, in case time runs out.
        for is_tightened in [true, false].into_iter().filter(|is_tightened| *is_tightened || trial.lists_all)
        {
            let clusters = tightenings.iter().filter(|(_, tightening)| tightening.of_images == is_tightened);
            let mut comparisons =
                preview.compare(clusters.map(|(cluster, _)| cluster.id).collect::<Vec<_>>());
            loop {
                // What the cache answers never waits, and so would never meet a timeout alone.
                let next = timeout_at(give_up, comparisons.try_next()).await.ok();
                let Some(next) = next.filter(|_| Instant::now() < give_up) else {
                    impact.unjudged.is_cut_short = true;
                    doubtful.is_cut_short |= is_tightened;
                    break;
                };
                let Some(comparison) = next? else { break };
                impact.note(&comparison);
                if is_tightened {
                    doubtful += doubts_about(&comparison);
                }
            }
        }
        impact.blockers = unfinished(doubtful);
        Ok(impact)
    }
}

impl Impact {
    fn note(&mut self, comparison: &Comparison<'_>) {
        // Any fault but a timeout is what a restart would meet too, so it counts as a verdict.
        let left_open = Unjudged { faulted: 0, ..Unjudged::of(&comparison.after) };
        self.unjudged += left_open;
        let (before, after) = comparison.outcomes();
        let is_newly_denied = is_surely_denied(&comparison.after) && !is_surely_denied(&comparison.before);
        if is_newly_denied || (before != after && left_open.timed_out == 0) {
            self.affected.push(Affected::of(comparison));
        }
    }
}

/// What is denied only for an outage may still restart, by a remembered pass or once the outage is over.
fn is_surely_denied(judged: &[Judged]) -> bool {
    workload::findings(judged).any(|finding| finding.denies() && !is_outage(finding))
}

fn is_outage(finding: &Finding) -> bool {
    finding.reason.class() == Class::Outage
}

/// Counts the workload if it is not known whether the change denies it.
fn doubts_about(Comparison { before, after, .. }: &Comparison<'_>) -> Unjudged {
    if is_surely_denied(before) || is_surely_denied(after) {
        return Unjudged::default();
    }
    let mut undecided = after.iter().flat_map(|judged| &judged.undecided);
    Unjudged {
        faulted: workload::findings(after).any(Finding::denies).into(),
        lacking_labels: undecided.any(|undecided| undecided.mode == Mode::Enforce).into(),
        ..Unjudged::default()
    }
}

fn unfinished(doubtful: Unjudged) -> Vec<String> {
    let mut blockers = Vec::new();
    if doubtful.faulted > 0 {
        let workloads = count(doubtful.faulted, "workload");
        blockers.push(format!("the images of {workloads} could not be checked; run the command again when their registry answers"));
    }
    if doubtful.lacking_labels > 0 {
        let workloads = count(doubtful.lacking_labels, "workload");
        blockers.push(format!(
            "the labels of {workloads} are not collected yet; apply the policy with mode: warn first"
        ));
    }
    if doubtful.is_cut_short {
        blockers.push("there was no time to judge every workload; run the command again".to_owned());
    }
    blockers
}
