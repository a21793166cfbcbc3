//! The queue of workloads to scan, which replicas share, and what scans find.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use sqlx::types::Json;

use crate::locks::past_deadlocks;
use crate::time::SqlTime;
use crate::{
    ClusterId, PolicyOutcome, Result, ScanFinding, SeenImage, SetMember, Stamp, Store, StoredWorkload,
    in_time,
};

/// The times are by the database's clock.
pub struct ScanJob {
    pub workload: StoredWorkload,
    pub version: i64,
    pub claimed_at: Timestamp,
    pub changed_at: Option<Timestamp>,
    /// Set where a `rescan` asked for it.
    pub rescan_at: Option<Timestamp>,
    /// What the last scan found, by policy. `unchecked_since` says when each was last checked.
    pub known_findings: Vec<(Option<String>, ScanFinding)>,
}

#[derive(Serialize)]
pub struct Scanned {
    pub id: i64,
    pub version: i64,
    pub seconds_to_next: f64,
    pub repositories: Vec<String>,
    pub image_results: Vec<i64>,
    /// A hash of its images' contexts, in hex.
    pub basis: String,
    pub results: Vec<PolicyOutcome>,
    /// For the shim, in base64.
    pub running: String,
    /// A hash of the two lists below.
    pub image_set: String,
    #[serde(skip)]
    pub members: Vec<SetMember>,
    /// What its Pods run, for the record.
    pub seen: Vec<SeenImage>,
}

pub struct LastRun {
    /// This is the encoded list of its images, with their verdicts.
    pub running: Vec<u8>,
    /// A change has touched the workload since.
    pub is_behind: bool,
    /// False while it is not known what the changes up to the caller's revision, and no others, have touched.
    pub is_planned: bool,
}

impl Store {
    /// Leases workloads that are due, unless the fleet has moved on from `stamp`.
    /// A lease that ends later than any could is from before the clock stepped back, and is not held.
    pub async fn claim_scans(&self, stamp: &Stamp, limit: u32, lease: Duration) -> Result<Vec<ScanJob>> {
        let query = sqlx::query!(
            r#"UPDATE workloads w SET leased_until = now() + make_interval(secs => $3)
               WHERE id = ANY(ARRAY(
                   SELECT id FROM workloads WHERE due <= now() AND $1 = (SELECT stamp::text FROM fleet)
                     AND (leased_until < now() OR leased_until > now() + make_interval(secs => 2 * $3::float8))
                   ORDER BY due LIMIT $2 FOR UPDATE SKIP LOCKED
               ))
               RETURNING id, cluster_id AS "cluster_id: ClusterId", body AS "body!", version, now() AS "now!: SqlTime",
                         changed_at AS "changed_at: SqlTime", rescan_at AS "rescan_at: SqlTime", (
                   SELECT coalesce(json_agg(json_build_array(r.policy, jsonb_build_object('unchecked_since', coalesce(
                       (SELECT checked_at FROM image_results WHERE id = (finding ->> 'image_result')::bigint), r.since
                   )) || finding)), '[]')
                   FROM results r, jsonb_array_elements(r.findings) finding
                   WHERE w.worst > 'passing' AND r.workload_id = w.id AND r.scan IS NULL
               ) AS "known_findings!: Json<Vec<(Option<String>, ScanFinding)>>""#,
            stamp.0,
            i64::from(limit),
            lease.as_secs_f64(),
        );
        let query = query.map(|row| ScanJob {
            workload: StoredWorkload { id: row.id, cluster_id: row.cluster_id, body: row.body },
            version: row.version,
            claimed_at: row.now.into(),
            changed_at: row.changed_at.map(Into::into),
            rescan_at: row.rescan_at.map(Into::into),
            known_findings: row.known_findings.0,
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

    /// A workload gets these results and stays due if it changed while it was scanned, or the fleet did.
    pub async fn save_scans(&self, stamp: &Stamp, revision: i64, scanned: &[Scanned]) -> Result<()> {
        past_deadlocks(|| self.save_image_sets(scanned)).await?;
        let changed = past_deadlocks(|| self.save_results(stamp, revision, scanned)).await?;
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
    async fn save_results(
        &self,
        stamp: &Stamp,
        revision: i64,
        scanned: &[Scanned],
    ) -> Result<Vec<ClusterId>> {
        let ids: Vec<i64> = scanned.iter().map(|workload| workload.id).collect();
        let mut transaction = self.lock_workloads(&ids).await?;
        let query = sqlx::query_scalar!(
            r#"WITH scanned AS (
                   SELECT s.*, sha256(convert_to(s.running || s.results::text, 'UTF8')) AS outcome, w.outcome AS before,
                          w.is_behind AS was_behind, $3 <> (SELECT stamp::text FROM fleet) AS is_overtaken,
                          w.image_set AS set_before,
                          -- What the shim has reported since the last scan has run since that report.
                          CASE WHEN w.version = s.version AND w.changed_at > coalesce(w.sighted_at, '-infinity')
                               THEN least(w.changed_at, now()) ELSE now() END AS seen_since
                   FROM jsonb_to_recordset($2) s(id bigint, version bigint, seconds_to_next float8, repositories text[],
                                                 image_results bigint[], basis text, results jsonb, running text,
                                                 image_set text, seen jsonb)
                   JOIN workloads w USING (id)
               ), saved AS (
                   UPDATE workloads w
                   SET revision = $1, leased_until = '-infinity', outcome = s.outcome, repositories = s.repositories,
                       image_results = s.image_results, basis = decode(s.basis, 'hex'), running = decode(s.running, 'base64'),
                       image_set = s.image_set, sighted_at = now(), sighted_team = w.team,
                       is_behind = is_overtaken OR (was_behind AND w.version <> s.version),
                       due = CASE WHEN w.version <> s.version OR is_overtaken THEN w.due
                                  ELSE now() + make_interval(secs => s.seconds_to_next) END,
                       rescan_at = CASE WHEN w.version <> s.version THEN w.rescan_at END
                   FROM scanned s WHERE w.id = s.id
                   RETURNING w.id, w.cluster_id, s.results, s.outcome <> s.before OR was_behind AS is_changed
               ), tallied AS (
                   INSERT INTO tallies SELECT 0, 'image_set', name, '', 'passing', sum(change)
                   FROM scanned, LATERAL (VALUES (image_set, 1), (set_before, -1)) moved(name, change)
                   WHERE name IS NOT NULL GROUP BY name HAVING sum(change) <> 0
               ), sighted AS (
                   INSERT INTO sightings (time, cluster_id, namespace, kind, name, uid, team, workload_id, images)
                   SELECT seen_since, cluster_id, namespace, kind, name, uid, team, id, seen FROM scanned s JOIN workloads USING (id)
                   WHERE s.image_set <> set_before OR (team IS DISTINCT FROM sighted_team AND seen <> '[]')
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
                       since = CASE WHEN excluded.state <> 'passing' THEN coalesce(r.since, excluded.since) END
                   WHERE (r.mode, r.state, r.findings, r.scan IS NULL) <> (excluded.mode, excluded.state, excluded.findings, true)
               )
               SELECT DISTINCT cluster_id AS "cluster_id: ClusterId" FROM saved WHERE is_changed"#,
            revision,
            Json(scanned) as _,
            stamp.0,
        );
        let changed = query.fetch_all(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(changed)
    }

    /// What each of the cluster's workloads was last found to run.
    pub async fn running_images(&self, cluster: ClusterId, revision: i64) -> Result<Vec<LastRun>> {
        let query = sqlx::query_as!(
            LastRun,
            r#"SELECT DISTINCT running, is_behind,
                      $2 = (SELECT revision FROM fleet) AND NOT EXISTS (SELECT FROM unplanned_clusters WHERE id = $1) AS "is_planned!"
               FROM workloads WHERE cluster_id = $1 AND running <> ''"#,
            cluster.0,
            revision,
        );
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// Returns how many workloads are to be scanned again.
    pub async fn request_rescan(&self, repository: Option<&str>) -> Result<u64> {
        let (clusters, round) = in_time(self.begin_rescan(repository)).await?;
        in_time(self.mark_jobs_behind(None, repository)).await?;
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
            "UPDATE workloads SET due = least(due, now()), rescan_at = $3, version = version + 1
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
