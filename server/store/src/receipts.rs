//! Receipts for the counts that shims send, by which the replicas agree on who counts them.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::oneshot;

use crate::{ClusterId, Result, Store, in_time};

/// Stands for the counts in one report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Receipt {
    pub cluster: ClusterId,
    /// One run of one shim.
    pub sender: i64,
    pub number: i64,
}

/// The receipts that are not written yet, each with whoever waits to hear whether it is new.
pub(crate) type ReceiptQueue = Arc<Mutex<Vec<(Receipt, oneshot::Sender<bool>)>>>;

impl Store {
    /// Writes the receipt and, if it is new, adds to the cluster's lost events. Returns whether it is new.
    pub async fn count_dropped_once(&self, receipt: Receipt, events: i64) -> Result<bool> {
        let new = self.write_receipts(&[receipt], events).await?;
        Ok(new.contains(&receipt))
    }

    /// Whether the receipt is new. The answer comes with the next [`Self::write_queued_receipts`], so
    /// that the number of statements does not grow with the number of admissions.
    pub async fn queue_receipt(&self, receipt: Receipt) -> bool {
        let (answer, is_new) = oneshot::channel();
        self.receipts.lock().unwrap_or_else(PoisonError::into_inner).push((receipt, answer));
        is_new.await.unwrap_or(true)
    }

    /// If this fails, the receipts are taken to be new, so that counting goes on without Postgres.
    pub async fn write_queued_receipts(&self) -> Result<()> {
        let queued = std::mem::take(&mut *self.receipts.lock().unwrap_or_else(PoisonError::into_inner));
        let receipts: Vec<Receipt> = queued.iter().map(|(receipt, _)| *receipt).collect();
        let (mut new, result) = match in_time(self.write_receipts(&receipts, 0)).await {
            Ok(new) => (new, Ok(())),
            Err(error) => (receipts.into_iter().collect(), Err(error)),
        };
        for (receipt, answer) in queued {
            // A receipt that was queued twice is new only the first time.
            answer.send(new.remove(&receipt)).ok();
        }
        result
    }

    /// Forgets the shims that have sent no counts for a month.
    pub async fn prune_receipts(&self) -> Result<()> {
        let query = sqlx::query!(
            "DELETE FROM receipts WHERE ctid = ANY(ARRAY(
                 SELECT ctid FROM receipts WHERE written_at < now() - interval '30 days' FOR UPDATE SKIP LOCKED
             ))",
        );
        query.execute(&self.pool).await?;
        Ok(())
    }

    /// Returns those that are new, and adds `dropped` to the lost events of their clusters.
    async fn write_receipts(&self, receipts: &[Receipt], dropped: i64) -> Result<HashSet<Receipt>> {
        let clusters: Vec<i64> = receipts.iter().map(|receipt| receipt.cluster.0).collect();
        let senders: Vec<i64> = receipts.iter().map(|receipt| receipt.sender).collect();
        let numbers: Vec<i64> = receipts.iter().map(|receipt| receipt.number).collect();
        let query = sqlx::query_as!(
            Receipt,
            r#"WITH given AS (
                   SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) g(cluster_id, sender, number)
               ), written AS (
                   INSERT INTO receipts AS r (cluster_id, sender, numbers, added)
                   SELECT cluster_id, sender, numbers, numbers FROM (
                       SELECT cluster_id, sender, range_agg(int8range(number, number, '[]')) AS numbers
                       FROM given GROUP BY 1, 2
                   ) senders ORDER BY 1, 2
                   ON CONFLICT (cluster_id, sender) DO UPDATE
                   SET numbers = r.numbers + excluded.numbers, added = excluded.numbers - r.numbers, written_at = now()
                   RETURNING cluster_id, sender, added
               ), fresh AS (
                   SELECT cluster_id AS cluster, sender, number
                   FROM given JOIN written USING (cluster_id, sender) WHERE added @> number
               ), counted AS (
                   UPDATE clusters SET events_dropped = events_dropped + $4::bigint
                   WHERE $4::bigint > 0 AND id IN (SELECT cluster FROM fresh)
               )
               SELECT cluster AS "cluster!: ClusterId", sender AS "sender!", number AS "number!" FROM fresh"#,
            &clusters,
            &senders,
            &numbers,
            dropped,
        );
        Ok(query.fetch_all(&self.pool).await?.into_iter().collect())
    }
}
