//! Counts a shim's plain passes and lost events once, however often and to whichever replica it sends them.

use countersign_proto::v1::{Outcome, ReportRequest, Tally};
use countersign_store::{Cluster, Receipt, Result, Store, in_time};

use crate::metrics::Metrics;

/// Lost events are stored before this returns. Plain passes may be counted a moment later, since they
/// must cost no statement of their own. `label` gives the name that a policy has in the metrics.
pub async fn record(
    store: &Store,
    metrics: &Metrics,
    cluster: &Cluster,
    report: &ReportRequest,
    label: impl Fn(&str) -> String,
) -> Result<()> {
    let labelled = |tally: &Tally| Tally { policy: label(&tally.policy), admitted: tally.admitted };
    let passes =
        Passes { cluster: cluster.name.clone(), tallies: report.tallies.iter().map(labelled).collect() };
    let dropped = i64::from(report.dropped);

    let Some(id) = report.counts_id else {
        // An earlier version's shim does not name its counts.
        if dropped > 0 {
            in_time(store.count_dropped(cluster.id, dropped)).await?;
        }
        passes.count(metrics);
        return Ok(());
    };
    let receipt = Receipt { cluster: cluster.id, sender: id.sender, number: id.number.into() };
    if dropped == 0 {
        tokio::spawn(count_if_new(store.clone(), metrics.clone(), receipt, passes));
    } else if in_time(store.count_dropped_once(receipt, dropped)).await? {
        passes.count(metrics);
    }
    Ok(())
}

async fn count_if_new(store: Store, metrics: Metrics, receipt: Receipt, passes: Passes) {
    if store.queue_receipt(receipt).await {
        passes.count(&metrics);
    }
}

/// The requests that one cluster admitted with no event.
struct Passes {
    cluster: String,
    tallies: Vec<Tally>,
}

impl Passes {
    fn count(&self, metrics: &Metrics) {
        for tally in &self.tallies {
            metrics.admissions(&self.cluster, &tally.policy, Outcome::Allow, tally.admitted);
        }
    }
}
