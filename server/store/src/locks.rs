//! The order in which writers take locks, and what is done about a lock that is stuck.
//!
//! A transaction that writes several of a cluster's workloads or results first locks that cluster.
//! Scans share those locks, and lock their workloads in order of `id`. Any other writer of workloads
//! passes over the locked ones. The row in `fleet` is never held while waiting for one of these.

use std::time::Duration;

use sqlx::{PgConnection, Postgres, Transaction};

use crate::connections::SILENCE_TIME;
use crate::{ClusterId, Result, Store, in_time};

/// The first key of a cluster's advisory lock. The second is the cluster's id. Migrations have 2, and
/// the SQL function `save_signatures` has 3.
const CLUSTER_LOCKS: i32 = 1;
/// `doctor` takes a lock that is held or waited for this long to be stuck.
const STUCK_TIME: Duration = Duration::from_secs(5);

/// A session that keeps others from a lock.
pub struct StuckLock {
    pub pid: i32,
    pub user: String,
    pub application: String,
    pub seconds: i64,
    /// How many sessions wait for it.
    pub waiting: i64,
}

impl Store {
    /// Begins a transaction that has the cluster's workloads and results to itself.
    pub(crate) async fn lock_cluster(&self, cluster: ClusterId) -> Result<Transaction<'static, Postgres>> {
        let mut transaction = self.pool.begin().await?;
        lock_cluster(&mut transaction, cluster).await?;
        Ok(transaction)
    }

    /// Begins a transaction that has these workloads and their results to itself.
    pub(crate) async fn lock_workloads(&self, ids: &[i64]) -> Result<Transaction<'static, Postgres>> {
        let mut transaction = self.pool.begin().await?;
        let query = sqlx::query!(
            "SELECT pg_advisory_xact_lock_shared($1, cluster_id::int)
             FROM (SELECT DISTINCT cluster_id FROM workloads WHERE id = ANY($2) ORDER BY 1) clusters",
            CLUSTER_LOCKS,
            ids,
        );
        query.execute(&mut *transaction).await?;
        let query =
            sqlx::query!("SELECT FROM workloads WHERE id = ANY($1) ORDER BY id FOR NO KEY UPDATE", ids);
        query.execute(&mut *transaction).await?;
        Ok(transaction)
    }

    /// Ends the sessions of other replicas that hold us up and have gone silent, and returns their pids.
    ///
    /// Postgres does not do so for one that went silent while it was sent rows, nor for a replica of
    /// an earlier version, which sets no time limit and no application name.
    pub async fn end_silent_sessions(&self) -> Result<Vec<i32>> {
        let query = sqlx::query_scalar!(
            r#"WITH silent AS MATERIALIZED (
                   SELECT DISTINCT holder.pid
                   FROM pg_stat_activity waiter, unnest(pg_blocking_pids(waiter.pid)) blocking(pid)
                   JOIN pg_stat_activity holder USING (pid)
                   WHERE waiter.datname = current_database() AND waiter.wait_event_type = 'Lock'
                     AND waiter.application_name = current_setting('application_name')
                     AND holder.usename = session_user AND holder.application_name IN (waiter.application_name, '')
                     AND holder.wait_event_type = 'Client' AND abs(extract(epoch FROM now() - holder.state_change)) > $1::float8
               )
               SELECT pid AS "pid!" FROM silent WHERE pg_terminate_backend(pid)"#,
            SILENCE_TIME.as_secs_f64(),
        );
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// The sessions that others have long waited for, or that have long held the fleet or sat on a
    /// write. One that is itself waiting is not the cause, and is left out.
    pub async fn stuck_locks(&self) -> Result<Vec<StuckLock>> {
        let query = sqlx::query_as!(
            StuckLock,
            r#"WITH waits AS (
                   SELECT unnest(pg_blocking_pids(pid)) AS pid, waitstart AS since, 1 AS waiting
                   FROM pg_locks WHERE NOT granted
               ), holds AS (
                   SELECT pid, xact_start AS since, 0 AS waiting
                   FROM pg_locks l JOIN pg_stat_activity a USING (pid) JOIN pg_class c ON c.oid = l.relation
                   WHERE granted AND mode NOT IN ('AccessShareLock', 'ShareUpdateExclusiveLock')
                     AND c.relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'fleet'::regclass)
                     AND (c.relname = 'fleet' OR a.wait_event_type = 'Client')
               )
               SELECT pid AS "pid!", coalesce(usename::text, '') AS "user!", coalesce(application_name, '') AS "application!",
                      max(abs(extract(epoch FROM now() - since)))::bigint AS "seconds!", sum(waiting) AS "waiting!"
               FROM (TABLE waits UNION ALL TABLE holds) locks JOIN pg_stat_activity USING (pid)
               WHERE datname = current_database() AND cardinality(pg_blocking_pids(pid)) = 0
               GROUP BY 1, 2, 3 HAVING max(abs(extract(epoch FROM now() - since))) > $1::float8 ORDER BY 1"#,
            STUCK_TIME.as_secs_f64(),
        );
        Ok(query.fetch_all(&self.pool).await?)
    }
}

/// Holds the cluster's workloads and results until the transaction ends.
pub(crate) async fn lock_cluster(transaction: &mut PgConnection, cluster: ClusterId) -> Result<()> {
    let query = sqlx::query!("SELECT pg_advisory_xact_lock($1, $2::bigint::int)", CLUSTER_LOCKS, cluster.0);
    query.execute(transaction).await?;
    Ok(())
}

/// Tries again if Postgres ends the work to break a deadlock, as with a replica of an earlier version,
/// which keeps to no order.
pub(crate) async fn past_deadlocks<T, F: Future<Output = Result<T>>>(work: impl Fn() -> F) -> Result<T> {
    const TRIES: usize = 5;
    for _ in 1..TRIES {
        match in_time(work()).await {
            Err(error) if error.is_deadlock() => {}
            settled => return settled,
        }
    }
    in_time(work()).await
}
