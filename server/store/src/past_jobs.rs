//! The Pods and Jobs with no lasting owner that have run lately, which previews remember.

use std::time::Duration;

use countersign_workload::Labels;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;

use crate::{ClusterId, Result, Stamp, Store};

/// The last Pod or Job that a namespace has run from a repository.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PastJob {
    pub cluster_id: ClusterId,
    pub namespace: String,
    pub repository: String,
    /// This is the image as it was written.
    pub reference: String,
    pub digest: Option<String>,
    pub kind: String,
    pub name: String,
    pub uid: String,
    /// The run before had another name.
    pub is_renamed: bool,
    pub team: String,
    pub namespace_labels: Option<Labels>,
    pub last_start: Timestamp,
    /// This is the last start on a day before that.
    pub earlier_start: Option<Timestamp>,
}

pub struct RememberedJob {
    pub job: PastJob,
    pub standing: JobStanding,
    /// This is any workload of its namespace, which has the namespace's labels as they are now.
    pub neighbour: Option<Vec<u8>>,
}

/// What the background has made of a job.
#[derive(Debug, Deserialize)]
pub struct JobStanding {
    pub id: i64,
    pub version: i64,
    /// It has begun on two or more days.
    pub is_recurring: bool,
    /// These are the policies under which its next run would be denied.
    pub blocks: Vec<String>,
    /// This stands for what that was judged by. None once its time to be judged again has come.
    pub basis: Option<String>,
}

impl Store {
    /// Lists those that recur, and the others that are gone.
    pub async fn remembered_jobs(&self, clusters: &[ClusterId]) -> Result<Vec<RememberedJob>> {
        let query = sqlx::query!(
            r#"SELECT to_json(j) AS "job!: Json<PastJob>", to_json(j) AS "standing!: Json<JobStanding>", (
                   SELECT body FROM workloads WHERE (cluster_id, namespace) = (j.cluster_id, j.namespace) AND body IS NOT NULL LIMIT 1
               ) AS neighbour
               FROM remembered_jobs j WHERE cluster_id = ANY($1) AND (is_recurring OR NOT EXISTS (
                   SELECT FROM workloads WHERE (cluster_id, namespace, kind, name) = (j.cluster_id, j.namespace, j.kind, j.name)
               ))
               ORDER BY cluster_id, namespace, repository"#,
            clusters as &[ClusterId],
        );
        let query = query.map(|row| RememberedJob {
            job: row.job.0,
            standing: row.standing.0,
            neighbour: row.neighbour,
        });
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// Leases recurring jobs that are to be judged, unless the fleet has moved on from `stamp`.
    pub async fn claim_recurring_jobs(
        &self,
        stamp: &Stamp,
        limit: u32,
        lease: Duration,
    ) -> Result<Vec<RememberedJob>> {
        let query = sqlx::query!(
            r#"UPDATE past_jobs j SET leased_until = now() + make_interval(secs => $3) WHERE id = ANY(ARRAY(
                   SELECT id FROM recurring_jobs WHERE (is_behind OR due <= now()) AND $1 = (SELECT stamp::text FROM fleet)
                     AND leased_until NOT BETWEEN now() AND now() + make_interval(secs => 2 * $3::float8)
                   LIMIT $2 FOR UPDATE SKIP LOCKED
               ))
               RETURNING to_json(j) AS "job!: Json<PastJob>", json_build_object(
                   'id', id, 'version', version, 'is_recurring', true, 'blocks', blocks, 'basis', CASE WHEN due > now() THEN basis END
               ) AS "standing!: Json<JobStanding>", (
                   SELECT body FROM workloads WHERE (cluster_id, namespace) = (j.cluster_id, j.namespace) AND body IS NOT NULL LIMIT 1
               ) AS neighbour"#,
            stamp.0,
            i64::from(limit),
            lease.as_secs_f64(),
        );
        let query = query.map(|row| RememberedJob {
            job: row.job.0,
            standing: row.standing.0,
            neighbour: row.neighbour,
        });
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// With no `next`, it keeps its time to be judged again. One that has run meanwhile stays due.
    pub async fn save_job_standing(
        &self,
        stamp: &Stamp,
        standing: &JobStanding,
        next: Option<Duration>,
    ) -> Result<()> {
        let query = sqlx::query!(
            "UPDATE past_jobs SET blocks = $3, basis = $4, leased_until = '-infinity',
                 stamp = CASE WHEN version = $2 THEN $5 ELSE stamp END,
                 due = CASE WHEN version = $2 THEN coalesce(now() + make_interval(secs => $6), due) ELSE due END
             WHERE id = $1",
            standing.id,
            standing.version,
            &standing.blocks,
            standing.basis,
            stamp.0,
            next.map(|time| time.as_secs_f64()),
        );
        query.execute(&self.pool).await?;
        Ok(())
    }

    /// Has those judged again that have one of these ids, and this repository. Readiness waits for that.
    pub async fn mark_jobs_behind(&self, ids: Option<&[i64]>, repository: Option<&str>) -> Result<()> {
        let query = sqlx::query!(
            "UPDATE past_jobs SET due = now(), stamp = NULL, version = version + 1 WHERE id = ANY(ARRAY(
                 SELECT id FROM recurring_jobs WHERE $1::bigint[] IS NULL OR id = ANY($1) FOR UPDATE SKIP LOCKED
             )) AND ($2::text IS NULL OR repository = $2)",
            ids,
            repository,
        );
        query.execute(&self.pool).await?;
        Ok(())
    }
}
