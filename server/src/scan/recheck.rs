//! Checks each image again when its own time has come, which resolves its tag again too. Its workloads are
//! scanned only if the result is another.

use std::time::Duration;

use countersign_store::{Recheck, Result, in_time};
use futures::{StreamExt as _, stream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::image::{Check, LastCheck};
use super::summary::Contexts;
use super::{BATCH_TIME, Health, PARALLEL, Scanner};
use crate::fleet::Snapshot;
use crate::workload::Item;

const BATCH_SIZE: u32 = 64;
const LEASE_TIME: Duration = Duration::from_secs(90);
const IDLE_TIME: Duration = Duration::from_secs(1);

impl Scanner {
    pub(super) async fn keep_rechecking(&self, busy_until: &watch::Sender<Instant>) {
        let recheck = async {
            let mut health = Health::default();
            loop {
                let is_busy = Instant::now() < *busy_until.borrow();
                let overdue = if is_busy { self.patience() } else { Duration::ZERO };
                if health.note("check images again", self.recheck_batch(overdue).await).unwrap_or(0) == 0 {
                    sleep(IDLE_TIME).await;
                }
            }
        };
        let spread = async {
            let mut health = Health::default();
            loop {
                health
                    .note("pass on new results of images", in_time(self.store.spread_image_results()).await);
                sleep(IDLE_TIME).await;
            }
        };
        tokio::join!(recheck, spread);
    }

    /// Returns how many results it took.
    async fn recheck_batch(&self, overdue: Duration) -> Result<usize> {
        let (taken, rechecks) = in_time(self.store.claim_rechecks(BATCH_SIZE, overdue, LEASE_TIME)).await?;
        let snapshot = self.fleet.now();
        let deadline = Instant::now() + BATCH_TIME;
        let checks: Vec<_> =
            rechecks.iter().map(|recheck| self.recheck(&snapshot, recheck, deadline)).collect();
        stream::iter(checks).buffer_unordered(PARALLEL).count().await;
        Ok(taken)
    }

    /// Where the workload has changed since its scan, or time has run out, the lease runs out too.
    async fn recheck(&self, snapshot: &Snapshot, recheck: &Recheck, deadline: Instant) {
        let Some(item) = Item::read(snapshot, &recheck.workload).filter(|_| Instant::now() < deadline) else {
            return;
        };
        let contexts = Contexts::of(&item, &snapshot.policies);
        let running = item.reported.running.iter().zip(contexts.running);
        let containers = running.chain(item.reported.on_restart.iter().zip(contexts.restart));
        let mut candidates = containers.flat_map(|(container, shared)| {
            [(container, shared, false), (container, item.with_own_login(shared), true)]
        });
        let found = candidates.find(|(_, context, _)| context.as_bytes() == recheck.context);
        let Some((container, context, is_private)) = found else { return };
        let check = Check {
            snapshot,
            item: &item,
            container,
            context,
            is_private,
            began: recheck.claimed_at,
            deadline,
            rescan_at: None,
            last_check: Some(LastCheck { began: recheck.checked_at, attempts: recheck.attempts }),
        };
        self.check_image(check).await;
    }
}
