//! Folds the rows that triggers append to the running totals. It changes no figure, and only keeps reading cheap.

use crate::{Result, Store};

impl Store {
    /// If another replica is doing so, leaves it to that.
    pub async fn fold_tallies(&self) -> Result<()> {
        let mut transaction = self.pool.begin().await?;
        // The tables' statistics are never current, and their indexes are always the way.
        let lock = sqlx::query_scalar!(
            r#"SELECT pg_try_advisory_xact_lock('tallies'::regclass::bigint) AS "is_locked!"
               FROM set_config('enable_seqscan', 'off', true)"#,
        );
        if lock.fetch_one(&mut *transaction).await? {
            let query = sqlx::query!(
                "WITH gone AS (
                     DELETE FROM tallies WHERE ctid = ANY(ARRAY(
                         SELECT same.ctid FROM (SELECT DISTINCT dimension, cluster_id, name FROM tallies WHERE NOT folded) k,
                         LATERAL (SELECT ctid FROM tallies WHERE (dimension, cluster_id, name) = (k.dimension, k.cluster_id, k.name) OFFSET 0) same
                     )) RETURNING *
                 )
                 INSERT INTO tallies SELECT cluster_id, dimension, name, mode, state, sum(workloads), true
                 FROM gone GROUP BY 1, 2, 3, 4, 5 HAVING sum(workloads) <> 0",
            );
            query.execute(&mut *transaction).await?;
            let query = sqlx::query!(
                "WITH gone AS (
                     DELETE FROM event_totals WHERE ctid = ANY(ARRAY(
                         SELECT same.ctid FROM (SELECT DISTINCT cluster_id, day FROM event_totals WHERE NOT folded) k,
                         LATERAL (SELECT ctid FROM event_totals WHERE (cluster_id, day) = (k.cluster_id, k.day) OFFSET 0) same
                     )) RETURNING *
                 )
                 INSERT INTO event_totals SELECT day, cluster_id, policy, result, exception, sum(events), sum(workloads), max(last_time), true
                 FROM gone GROUP BY 1, 2, 3, 4, 5",
            );
            query.execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }
}
