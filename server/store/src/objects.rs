//! What ValidatingAdmissionPolicies find in clusters, and how the natively delivered ones are doing.

use std::collections::BTreeMap;

use countersign_workload::Labels;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;

use crate::locks::past_deadlocks;
use crate::{ClusterId, PolicyOutcome, Result, Store};

/// What could not be listed, by the policy that needs it.
pub type ScanProblems = BTreeMap<String, Vec<String>>;

/// The objects of one top owner. It is in a page only once.
#[derive(Serialize)]
pub struct JudgedObject {
    pub namespace: String,
    pub kind: String,
    pub name: String,
    pub api_version: String,
    pub uid: String,
    pub team: String,
    pub namespace_labels: Option<Labels>,
    pub results: Vec<PolicyOutcome>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct NativeStatus {
    pub policy: String,
    pub installed: bool,
    pub problems: Vec<String>,
}

#[derive(Serialize)]
pub struct NativeCount {
    pub policy: String,
    pub result: String,
    pub total: i64,
}

/// What one cluster has said of the CEL policies.
pub struct ObjectStanding {
    pub cluster: String,
    pub problems: ScanProblems,
    pub statuses: Vec<NativeStatus>,
}

impl Store {
    /// Within one scan, a workload keeps the worst result that any of its objects got.
    pub async fn save_objects(&self, cluster: ClusterId, scan: &str, objects: &[JudgedObject]) -> Result<()> {
        past_deadlocks(|| async {
            let mut transaction = self.lock_cluster(cluster).await?;
            let query = sqlx::query!(
                "WITH judged AS (
                     SELECT * FROM jsonb_to_recordset($3)
                         j(namespace text, kind text, name text, api_version text, uid text, team text, namespace_labels jsonb, results jsonb)
                 ), known AS (
                     INSERT INTO workloads AS w (cluster_id, namespace, kind, name, api_version, uid, team, namespace_labels, revision, due)
                     SELECT $1, namespace, kind, name, api_version, uid, team, namespace_labels, NULL, NULL FROM judged
                     ON CONFLICT (cluster_id, namespace, kind, name) DO UPDATE
                     SET team = CASE WHEN w.body IS NULL THEN excluded.team ELSE w.team END,
                         uid = CASE WHEN w.body IS NULL THEN excluded.uid ELSE w.uid END,
                         namespace_labels = excluded.namespace_labels
                     RETURNING id, namespace, kind, name
                 )
                 INSERT INTO results AS r (workload_id, policy, mode, state, findings, since, scan)
                 SELECT id, o.*, CASE WHEN o.state IN ('failing', 'excepted') THEN now() END, $2
                 FROM known JOIN judged USING (namespace, kind, name),
                      jsonb_to_recordset(results) o(policy text, mode text, state state, findings jsonb)
                 ON CONFLICT (workload_id, policy) DO UPDATE
                 SET mode = excluded.mode, state = excluded.state, findings = excluded.findings, scan = $2,
                     since = coalesce(r.since, excluded.since)
                 WHERE r.scan IS DISTINCT FROM $2 OR excluded.state > r.state",
                cluster.0,
                scan,
                Json(objects) as _,
            );
            query.execute(&mut *transaction).await?;
            Ok(transaction.commit().await?)
        })
        .await
    }

    /// For a policy with `problems`, what the scan did not bring may still exist, and so becomes unknown.
    pub async fn end_object_scan(
        &self,
        cluster: ClusterId,
        scan: &str,
        revision: i64,
        basis: &str,
        problems: &ScanProblems,
    ) -> Result<()> {
        past_deadlocks(|| async {
            let statements = [
                sqlx::query!(
                    "DELETE FROM results r USING workloads w WHERE w.id = workload_id AND cluster_id = $1 AND scan <> $2
                     AND NOT $3::jsonb ? policy",
                    cluster.0,
                    scan,
                    Json(problems) as _,
                ),
                sqlx::query!(
                    "UPDATE results r SET state = 'unknown' FROM workloads w
                     WHERE w.id = workload_id AND cluster_id = $1 AND scan <> $2 AND state <> 'failing'",
                    cluster.0,
                    scan,
                ),
                // What could not be listed keeps its findings, as not checked since the scan before.
                sqlx::query!(
                    "UPDATE results r SET findings = (
                         SELECT jsonb_agg(jsonb_build_object('unchecked_since', coalesce(o.scanned_at, r.since)) || finding)
                         FROM jsonb_array_elements(r.findings) finding
                     )
                     FROM workloads w JOIN object_scans o USING (cluster_id)
                     WHERE w.id = workload_id AND cluster_id = $1 AND scan <> $2 AND state = 'failing'",
                    cluster.0,
                    scan,
                ),
                sqlx::query!(
                    "UPDATE results r SET since = NULL FROM workloads w
                     WHERE w.id = workload_id AND cluster_id = $1 AND scan = $2 AND state = 'passing' AND since IS NOT NULL",
                    cluster.0,
                    scan,
                ),
                sqlx::query!(
                    "DELETE FROM workloads
                     WHERE cluster_id = $1 AND body IS NULL AND NOT EXISTS (SELECT FROM results WHERE workload_id = id)",
                    cluster.0,
                ),
                sqlx::query!(
                    "INSERT INTO object_scans VALUES ($1, $2, $3, $4, now())
                     ON CONFLICT (cluster_id) DO UPDATE SET revision = $2, problems = $3, basis = $4, scanned_at = now()",
                    cluster.0,
                    revision,
                    Json(problems) as _,
                    basis,
                ),
                sqlx::query!(
                    "UPDATE inventories SET findings_version = gen_random_uuid() WHERE cluster_id = $1",
                    cluster.0,
                ),
            ];
            let mut transaction = self.lock_cluster(cluster).await?;
            for statement in statements {
                statement.execute(&mut *transaction).await?;
            }
            Ok(transaction.commit().await?)
        })
        .await
    }

    /// Returns each count's rise since it was last reported, as its `total`.
    pub async fn save_native(
        &self,
        cluster: ClusterId,
        statuses: &[NativeStatus],
        api_server: &str,
        counts: &[NativeCount],
    ) -> Result<Vec<NativeCount>> {
        let query = sqlx::query_as!(
            NativeCount,
            "WITH stated AS (
                 INSERT INTO native_statuses AS s VALUES ($1, $2) ON CONFLICT (cluster_id) DO UPDATE SET statuses = $2
                 WHERE s.statuses <> $2
                 RETURNING cluster_id
             ), republished AS (
                 UPDATE inventories SET findings_version = gen_random_uuid() WHERE cluster_id IN (TABLE stated)
             ), risen AS (
                 INSERT INTO native_counts AS n
                 SELECT $1, $3, policy, result, max(total), max(total)
                 FROM jsonb_to_recordset($4) c(policy text, result text, total bigint) WHERE total > 0 GROUP BY policy, result
                 ON CONFLICT (cluster_id, api_server, policy, result) DO UPDATE SET total = excluded.total, rise = excluded.total - n.total
                 WHERE excluded.total > n.total
                 RETURNING policy, result, rise
             ), counted AS (
                 INSERT INTO event_days AS d
                 SELECT (now() AT TIME ZONE 'UTC')::date, $1, named, result, '', '', sum(rise), now()
                 FROM risen, unnest(ARRAY[policy, '*']) named GROUP BY named, result ORDER BY named, result
                 ON CONFLICT (day, cluster_id, policy, result, exception, workload) DO UPDATE
                 SET events = d.events + excluded.events, last_time = now()
             )
             SELECT policy, result, rise AS total FROM risen",
            cluster.0,
            Json(statuses) as _,
            api_server,
            Json(counts) as _,
        );
        Ok(query.fetch_all(&self.pool).await?)
    }

    pub async fn object_standings(&self) -> Result<Vec<ObjectStanding>> {
        let query = sqlx::query!(
            r#"SELECT c.name AS "cluster!",
                      coalesce(s.problems, '{}') AS "problems!: Json<ScanProblems>",
                      coalesce(n.statuses, '[]') AS "statuses!: Json<Vec<NativeStatus>>"
               FROM clusters c LEFT JOIN object_scans s ON s.cluster_id = c.id LEFT JOIN native_statuses n ON n.cluster_id = c.id
               ORDER BY c.name"#,
        );
        let query = query.map(|row| ObjectStanding {
            cluster: row.cluster,
            problems: row.problems.0,
            statuses: row.statuses.0,
        });
        Ok(query.fetch_all(&self.pool).await?)
    }
}
