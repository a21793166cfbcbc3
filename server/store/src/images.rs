//! Images, and what the scan has made of each in every context that a workload gives it.

use std::time::Duration;

use countersign_policy::Fingerprint;
use countersign_workload::ImageRef;
use jiff::Timestamp;
use sqlx::{Postgres, Transaction};

use crate::time::SqlTime;
use crate::{ClusterId, Result, Store, StoredWorkload};

/// A scan that read a result before it was replaced may still point a workload to it within this time.
const REPLACED_KEPT_FOR: Duration = Duration::from_secs(180);

pub struct StoredImageResult {
    pub id: i64,
    pub context: Vec<u8>,
    pub result: Vec<u8>,
    pub checked_at: Timestamp,
    pub rescan_at: Option<Timestamp>,
}

pub struct CheckedImage {
    pub context: Fingerprint,
    /// It has no digest if its tag was not resolved.
    pub image: Option<ImageRef>,
    pub result: Vec<u8>,
    pub checked_at: Timestamp,
    pub rescan_at: Option<Timestamp>,
    pub attempts: i32,
    pub next_check: Duration,
    /// A result that is as before keeps its place in the queue.
    pub keeps_schedule: bool,
}

/// A result that is due to be checked again.
pub struct Recheck {
    pub context: Vec<u8>,
    pub attempts: i32,
    pub checked_at: Timestamp,
    pub claimed_at: Timestamp,
    /// Any one of the workloads that point to it, which gives it its context.
    pub workload: StoredWorkload,
}

impl Store {
    pub async fn image_results(&self, contexts: &[Fingerprint]) -> Result<Vec<StoredImageResult>> {
        let contexts: Vec<&[u8]> = contexts.iter().map(Fingerprint::as_bytes).collect();
        let query = sqlx::query!(
            r#"SELECT id, context AS "context!", result, checked_at AS "checked_at: SqlTime", rescan_at AS "rescan_at: SqlTime"
               FROM image_results WHERE context = ANY($1) AND greatest(checked_at, rescan_at) <= now()"#,
            contexts as _,
        );
        let query = query.map(|row| StoredImageResult {
            id: row.id,
            context: row.context,
            result: row.result,
            checked_at: row.checked_at.into(),
            rescan_at: row.rescan_at.map(Into::into),
        });
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// Returns the id and the result that stand for the context now, which are another replica's if that began later.
    pub async fn save_image_result(&self, checked: &CheckedImage) -> Result<(i64, Vec<u8>)> {
        let image = checked.image.as_ref().and_then(|image| Some((image.repository(), image.digest()?)));
        let (repository, digest) =
            image.map(|(repository, digest)| (repository.to_string(), digest.to_string())).unzip();
        let query = sqlx::query!(
            "WITH known AS (INSERT INTO images SELECT $2, $3 WHERE $3::text IS NOT NULL ON CONFLICT DO NOTHING)
             UPDATE image_results SET context = NULL, replaced_at = now(), due = now()
             WHERE context = $1 AND result <> $4 AND (checked_at <= $5 OR checked_at > now())",
            checked.context.as_bytes(),
            repository,
            digest,
            checked.result,
            SqlTime(checked.checked_at) as _,
        );
        query.execute(&self.pool).await?;
        let query = sqlx::query!(
            r#"INSERT INTO image_results AS r (context, repository, digest, result, checked_at, attempts, due, rescan_at)
               VALUES ($1, $2, $3, $4, $5, $6, now() + make_interval(secs => $7), $9)
               ON CONFLICT (context) DO UPDATE
               SET checked_at = CASE WHEN r.result = $4 THEN $5 ELSE r.checked_at END,
                   rescan_at = CASE WHEN r.result = $4 THEN coalesce($9, r.rescan_at) ELSE r.rescan_at END,
                   attempts = CASE WHEN r.result <> $4 OR $8 THEN r.attempts ELSE $6 END,
                   due = CASE WHEN r.result <> $4 OR $8 THEN r.due ELSE excluded.due END
               RETURNING id, result"#,
            checked.context.as_bytes(),
            repository,
            digest,
            checked.result,
            SqlTime(checked.checked_at) as _,
            checked.attempts,
            checked.next_check.as_secs_f64(),
            checked.keeps_schedule,
            checked.rescan_at.map(SqlTime) as _,
        );
        Ok(query.map(|row| (row.id, row.result)).fetch_one(&self.pool).await?)
    }

    /// Leases results that have been due for `overdue`, and retires those among them that no workload points to.
    /// Returns how many it took in all, and those that are to be checked.
    pub async fn claim_rechecks(
        &self,
        limit: u32,
        overdue: Duration,
        lease: Duration,
    ) -> Result<(usize, Vec<Recheck>)> {
        // Mostly none is due, and that takes one statement to learn in place of four.
        let query = sqlx::query_scalar!(
            "SELECT min(due) <= now() - make_interval(secs => $1) AS due FROM image_results WHERE context IS NOT NULL",
            overdue.as_secs_f64(),
        );
        if query.fetch_one(&self.pool).await? != Some(true) {
            return Ok((0, Vec::new()));
        }
        let query = sqlx::query!(
            r#"WITH taken AS MATERIALIZED (
                   SELECT id, context, attempts, checked_at FROM image_results
                   WHERE context IS NOT NULL AND due <= now() - make_interval(secs => $2)
                   ORDER BY due LIMIT $1 FOR UPDATE SKIP LOCKED
               ), found AS (
                   SELECT taken.*, w.id AS workload, cluster_id, body FROM taken LEFT JOIN LATERAL (
                       SELECT id, cluster_id, body FROM workloads WHERE image_results @> ARRAY[taken.id] LIMIT 1
                   ) w ON true
               ), leased AS (
                   UPDATE image_results r
                   SET due = now() + make_interval(secs => $3),
                       -- A scan may be about to point to an unused one, so it goes the way of those that are replaced.
                       context = CASE WHEN workload IS NOT NULL THEN r.context END,
                       replaced_at = CASE WHEN workload IS NULL THEN now() END
                   FROM found WHERE r.id = found.id
               )
               SELECT context AS "context!", attempts, checked_at AS "checked_at: SqlTime", now() AS "now!: SqlTime",
                      workload AS "workload?", cluster_id AS "cluster_id?: ClusterId", body AS "body?"
               FROM found"#,
            i64::from(limit),
            overdue.as_secs_f64(),
            lease.as_secs_f64(),
        );
        let mut transaction = self.begin_by_index().await?;
        let rows = query.fetch_all(&mut *transaction).await?;
        transaction.commit().await?;
        let taken = rows.len();
        let mut rechecks = Vec::new();
        for row in rows {
            let (Some(id), Some(cluster_id), Some(body)) = (row.workload, row.cluster_id, row.body) else {
                continue;
            };
            rechecks.push(Recheck {
                context: row.context,
                attempts: row.attempts,
                checked_at: row.checked_at.into(),
                claimed_at: row.now.into(),
                workload: StoredWorkload { id, cluster_id, body },
            });
        }
        Ok((taken, rechecks))
    }

    /// Makes the workloads due that point to a replaced result. It looks again at doubling intervals, so it
    /// needs to wait for no lock, and deletes the result once none is left.
    pub async fn spread_image_results(&self) -> Result<()> {
        let query = sqlx::query_scalar!(
            "UPDATE image_results SET due = now() + least(abs(extract(epoch FROM now() - replaced_at)) + 1, 60) * interval '1 second'
             WHERE id = ANY(ARRAY(
                 SELECT id FROM image_results WHERE context IS NULL AND due <= now() ORDER BY due LIMIT 500 FOR UPDATE SKIP LOCKED
             ))
             RETURNING id",
        );
        let replaced = query.fetch_all(&self.pool).await?;
        if replaced.is_empty() {
            return Ok(());
        }
        let query = sqlx::query!(
            "WITH users AS MATERIALIZED (
                 SELECT r.id AS result, w.id FROM unnest($1::bigint[]) r(id),
                 LATERAL (SELECT id FROM workloads WHERE image_results @> ARRAY[r.id] OFFSET 0) w
             ), told AS (
                 UPDATE workloads SET due = now() WHERE id = ANY(ARRAY(
                     SELECT id FROM workloads WHERE id = ANY(ARRAY(SELECT id FROM users)) AND due > now() FOR NO KEY UPDATE SKIP LOCKED
                 ))
             )
             DELETE FROM image_results
             WHERE id = ANY($1) AND id NOT IN (SELECT result FROM users) AND abs(extract(epoch FROM now() - replaced_at)) > $2::float8",
            &replaced,
            REPLACED_KEPT_FOR.as_secs_f64(),
        );
        let mut transaction = self.begin_by_index().await?;
        query.execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    /// The planner takes each result to be in one workload of 200, and so would read through the table for a match.
    async fn begin_by_index(&self) -> Result<Transaction<'static, Postgres>> {
        let mut transaction = self.pool.begin().await?;
        let query = sqlx::query!("SELECT FROM set_config('enable_seqscan', 'off', true)");
        query.execute(&mut *transaction).await?;
        Ok(transaction)
    }
}
