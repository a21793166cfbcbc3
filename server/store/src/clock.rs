//! The database's clock, and the repair of times that it wrote before it stepped back.

use std::time::Duration;

use jiff::Timestamp;

use crate::time::SqlTime;
use crate::{Result, Store};

impl Store {
    pub async fn now(&self) -> Result<Timestamp> {
        let query = sqlx::query_scalar!(r#"SELECT now() AS "now!: SqlTime""#);
        Ok(query.fetch_one(&self.pool).await?.into())
    }

    /// Makes every scan due now that is due later than `horizon` from now.
    pub async fn bring_scans_forward(&self, horizon: Duration) -> Result<()> {
        let query = sqlx::query!(
            "UPDATE image_results SET due = now() WHERE id = ANY(ARRAY(
                 SELECT id FROM image_results WHERE context IS NOT NULL AND due > now() + make_interval(secs => $1)
                 FOR NO KEY UPDATE SKIP LOCKED
             ))",
            horizon.as_secs_f64(),
        );
        query.execute(&self.pool).await?;
        loop {
            let query = sqlx::query!(
                "UPDATE workloads SET due = now() WHERE id = ANY(ARRAY(
                     SELECT id FROM workloads WHERE due > now() + make_interval(secs => $1)
                     ORDER BY due LIMIT 5000 FOR NO KEY UPDATE SKIP LOCKED
                 ))",
                horizon.as_secs_f64(),
            );
            if query.execute(&self.pool).await?.rows_affected() == 0 {
                return Ok(());
            }
        }
    }

    /// Has the workloads scanned that only the last release has judged. One of its replicas may take them
    /// again during an upgrade, so each try waits a minute.
    pub async fn schedule_scans_left_behind(&self) -> Result<()> {
        let query = sqlx::query!(
            "UPDATE workloads SET due = now() + interval '1 minute' WHERE id = ANY(ARRAY(
                 SELECT id FROM workloads WHERE is_behind AND revision >= 0 AND due > now() + interval '1 minute'
                 LIMIT 20000 FOR NO KEY UPDATE SKIP LOCKED
             ))",
        );
        query.execute(&self.pool).await?;
        Ok(())
    }

    /// Brings back each time that lies ahead, which would make a silent cluster look alive.
    pub async fn repair_contact_times(&self) -> Result<()> {
        let repairs = [
            sqlx::query!(
                "UPDATE inventories SET whole_at = now() WHERE cluster_id IN (
                     SELECT cluster_id FROM inventories WHERE whole_at > now() + interval '5 seconds' FOR NO KEY UPDATE SKIP LOCKED)",
            ),
            sqlx::query!(
                "UPDATE clusters SET last_seen = now() WHERE id IN (
                     SELECT id FROM clusters WHERE last_seen > now() + interval '5 seconds' FOR NO KEY UPDATE SKIP LOCKED)",
            ),
            sqlx::query!(
                "UPDATE shims SET last_seen = now() WHERE (cluster_id, name) IN (
                     SELECT cluster_id, name FROM shims WHERE last_seen > now() + interval '5 seconds' FOR NO KEY UPDATE SKIP LOCKED)",
            ),
        ];
        for repair in repairs {
            repair.execute(&self.pool).await?;
        }
        Ok(())
    }
}
