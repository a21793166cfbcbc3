//! The queue of workloads to scan, which replicas share, and what scans find.

use std::time::Duration;

use serde::Serialize;
use sqlx::types::Json;

use crate::locks::past_deadlocks;
use crate::time::SqlTime;
use crate::{ClusterId, Result, Store, StoredWorkload, in_time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Passing,
    Excepted,
    Unknown,
    Failing,
}

pub struct ScanJob {
    pub workload: StoredWorkload,
    pub version: i64,
    pub attempts: i32,
    /// Where a `rescan` asked for it: when, in microseconds, and how many seconds ago.
    pub rescan_at: Option<i64>,
    pub rescan_age: Option<f64>,
}

#[derive(Serialize)]
pub struct Scanned {
    pub id: i64,
    pub version: i64,
    pub attempts: i32,
    pub seconds_to_next: f64,
    pub repositories: Vec<String>,
    pub digests: Vec<String>,
    pub results: Vec<PolicyOutcome>,
    /// For the shim, in base64.
    pub running: String,
}

/// What one policy makes of one workload, whether it judges images or objects.
#[derive(Serialize)]
pub struct PolicyOutcome {
    /// None for findings that come from no policy, as a revoked digest does.
    pub policy: Option<String>,
    pub mode: &'static str,
    pub state: State,
    pub findings: Vec<ScanFinding>,
}

#[derive(Serialize)]
pub struct ScanFinding {
    pub image: String,
    pub container: String,
    pub reason: String,
    pub message: String,
    pub state: State,
    pub exception: String,
}

impl Store {
    /// Leases workloads that were judged by a revision before `revision`, and then those that are due.
    /// A lease that ends later than any could is from before the clock stepped back, and is not held.
    pub async fn claim_scans(&self, revision: i64, limit: u32, lease: Duration) -> Result<Vec<ScanJob>> {
        let query = sqlx::query!(
            r#"WITH behind AS MATERIALIZED (
                   SELECT id FROM workloads WHERE revision < $1 AND $1 = (SELECT revision FROM fleet)
                     AND (leased_until < now() OR leased_until > now() + make_interval(secs => 2 * $3::float8))
                   ORDER BY revision LIMIT $2 FOR UPDATE SKIP LOCKED
               ), due AS MATERIALIZED (
                   SELECT id FROM workloads WHERE due <= now() AND $1 = (SELECT revision FROM fleet)
                     AND (leased_until < now() OR leased_until > now() + make_interval(secs => 2 * $3))
                   ORDER BY due LIMIT $2 - (SELECT count(*) FROM behind) FOR UPDATE SKIP LOCKED
               )
               UPDATE workloads SET leased_until = now() + make_interval(secs => $3)
               WHERE id = ANY(ARRAY(TABLE behind UNION TABLE due))
               RETURNING id, cluster_id AS "cluster_id: ClusterId", body AS "body!", version, attempts,
                         (extract(epoch FROM rescan_at) * 1e6)::bigint AS "rescan_at?",
                         extract(epoch FROM now() - rescan_at)::float8 AS "rescan_age?""#,
            revision,
            i64::from(limit),
            lease.as_secs_f64(),
        );
        let query = query.map(|row| ScanJob {
            workload: StoredWorkload { id: row.id, cluster_id: row.cluster_id, body: row.body },
            version: row.version,
            attempts: row.attempts,
            rescan_at: row.rescan_at,
            rescan_age: row.rescan_age,
        });
        Ok(query.fetch_all(&self.pool).await?)
    }

    pub async fn extend_scan_leases(&self, ids: &[i64], lease: Duration) -> Result<()> {
        let query = sqlx::query!(
            "UPDATE workloads SET leased_until = now() + make_interval(secs => $2) WHERE id = ANY(ARRAY(
                 SELECT id FROM workloads WHERE id = ANY($1) AND leased_until > now() FOR NO KEY UPDATE SKIP LOCKED
             ))",
            ids,
            lease.as_secs_f64(),
        );
        query.execute(&self.pool).await?;
        Ok(())
    }

    /// A workload that changed while it was scanned gets these results, and stays due.
    pub async fn save_scans(&self, revision: i64, scanned: &[Scanned]) -> Result<()> {
        let changed = past_deadlocks(|| self.save_results(revision, scanned)).await?;
        // Apart from the above, since a report to an earlier version takes these locks in the other order.
        let query = sqlx::query!(
            "UPDATE inventories SET findings_version = gen_random_uuid() WHERE cluster_id = ANY(ARRAY(
                 SELECT cluster_id FROM inventories WHERE cluster_id = ANY($1) ORDER BY 1 FOR NO KEY UPDATE
             ))",
            &changed as &[ClusterId],
        );
        query.execute(&self.pool).await?;
        Ok(())
    }

    /// Returns the clusters whose findings have changed.
    async fn save_results(&self, revision: i64, scanned: &[Scanned]) -> Result<Vec<ClusterId>> {
        let ids: Vec<i64> = scanned.iter().map(|workload| workload.id).collect();
        let mut transaction = self.lock_workloads(&ids).await?;
        let query = sqlx::query_scalar!(
            r#"WITH scanned AS (
                   SELECT s.*, sha256(convert_to(s.running || s.results::text, 'UTF8')) AS outcome, w.outcome AS before
                   FROM jsonb_to_recordset($2) s(id bigint, version bigint, attempts int, seconds_to_next float8,
                                                 repositories text[], digests text[], results jsonb, running text)
                   JOIN workloads w USING (id)
               ), saved AS (
                   UPDATE workloads w
                   SET revision = $1, leased_until = '-infinity', outcome = s.outcome, attempts = s.attempts,
                       repositories = s.repositories, digests = s.digests, running = decode(s.running, 'base64'),
                       due = CASE WHEN w.version = s.version THEN now() + make_interval(secs => s.seconds_to_next) ELSE w.due END,
                       rescan_at = CASE WHEN w.version <> s.version THEN w.rescan_at END
                   FROM scanned s WHERE w.id = s.id
                   RETURNING w.id, w.cluster_id, s.results, s.outcome <> s.before AS is_changed
               ), found AS (
                   SELECT id, r.* FROM saved, jsonb_to_recordset(results) r(policy text, mode text, state state, findings jsonb)
                   WHERE is_changed
               ), closed AS (
                   DELETE FROM results r WHERE workload_id = ANY(ARRAY(SELECT id FROM saved WHERE is_changed))
                   AND scan IS NULL
                   AND NOT EXISTS (SELECT FROM found f WHERE f.id = r.workload_id AND f.policy IS NOT DISTINCT FROM r.policy)
               ), written AS (
                   INSERT INTO results AS r (workload_id, policy, mode, state, findings, since)
                   SELECT *, CASE WHEN state IN ('failing', 'excepted') THEN now() END FROM found
                   ON CONFLICT (workload_id, policy) DO UPDATE
                   SET mode = excluded.mode, state = excluded.state, findings = excluded.findings, scan = NULL,
                       since = CASE WHEN (r.state, excluded.state) = ('excepted', 'failing') THEN now()
                                    WHEN excluded.state <> 'passing' THEN coalesce(r.since, excluded.since) END
                   WHERE (r.mode, r.state, r.findings, r.scan IS NULL) <> (excluded.mode, excluded.state, excluded.findings, true)
               )
               SELECT DISTINCT cluster_id AS "cluster_id: ClusterId" FROM saved WHERE is_changed"#,
            revision,
            Json(scanned) as _,
        );
        let changed = query.fetch_all(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(changed)
    }

    /// What each of the cluster's workloads was last found to run.
    pub async fn running_images(&self, cluster: ClusterId) -> Result<Vec<Vec<u8>>> {
        let query = sqlx::query_scalar!(
            "SELECT DISTINCT running FROM workloads WHERE cluster_id = $1 AND running <> ''",
            cluster.0,
        );
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// Returns how many workloads are to be scanned again.
    pub async fn request_rescan(&self, repository: Option<&str>) -> Result<u64> {
        let (clusters, round) = in_time(self.begin_rescan(repository)).await?;
        let mut count = 0;
        // A cluster at a time, so that no transaction holds every workload.
        for cluster in clusters {
            count += past_deadlocks(|| self.rescan_cluster(cluster, repository, &round)).await?;
        }
        Ok(count)
    }

    /// Returns the clusters, and the time that stands for this rescan.
    async fn begin_rescan(&self, repository: Option<&str>) -> Result<(Vec<ClusterId>, SqlTime)> {
        let mut transaction = self.begin_change().await?;
        let query = sqlx::query!(
            r#"WITH asked AS (UPDATE fleet SET rescan = gen_random_uuid() WHERE $1::text IS NULL)
               SELECT ARRAY(SELECT id FROM clusters) AS "clusters!", now() AS "now!: SqlTime""#,
            repository,
        );
        let begun = query.fetch_one(&mut *transaction).await?;
        transaction.commit().await?;
        Ok((begun.clusters.into_iter().map(ClusterId).collect(), begun.now))
    }

    async fn rescan_cluster(
        &self,
        cluster: ClusterId,
        repository: Option<&str>,
        round: &SqlTime,
    ) -> Result<u64> {
        let mut transaction = self.lock_cluster(cluster).await?;
        let query = sqlx::query!(
            "UPDATE workloads SET due = least(due, now()), rescan_at = $3, version = version + 1, attempts = 0
             WHERE cluster_id = $2 AND body IS NOT NULL AND ($1::text IS NULL OR $1 = ANY(repositories))",
            repository,
            cluster.0,
            round as &SqlTime,
        );
        let marked = query.execute(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(marked.rows_affected())
    }
}
