//! What the documents mean for each cluster's scans, and up to which revision that has been worked out.

use countersign_workload::Labels;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::types::Json;

use crate::locks::past_deadlocks;
use crate::{ClusterId, Result, Store};

#[derive(Clone, Serialize, Deserialize)]
pub struct ScanPlan {
    pub cluster_id: ClusterId,
    pub revision: i64,
    pub labels: Labels,
    pub valid_until: Option<Timestamp>,
    pub images_basis: String,
    pub objects_basis: String,
    pub modes_basis: String,
    /// None where they are as stored.
    pub modes: Option<Vec<PlannedMode>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PlannedMode {
    pub policy: String,
    pub mode: String,
    pub stages: String,
    pub is_cel: bool,
    pub is_native: bool,
    pub is_scanned: bool,
}

/// What happened to the documents between two revisions.
pub struct DocumentChanges {
    /// Every version of an Exception that came or went.
    pub exceptions: Vec<Value>,
    /// The last revision before the later one that changed a document of another kind.
    pub last_other_change: Option<i64>,
}

impl Store {
    pub async fn scan_plans(&self) -> Result<Vec<ScanPlan>> {
        let query = sqlx::query_scalar!(r#"SELECT to_json(p) AS "plan!: Json<ScanPlan>" FROM scan_plans p"#);
        Ok(query.fetch_all(&self.pool).await?.into_iter().map(|Json(plan)| plan).collect())
    }

    /// Names the clusters for which it is not yet known what the last change has touched.
    pub async fn unplanned_clusters(&self) -> Result<Vec<String>> {
        let query = sqlx::query_scalar!(
            "SELECT name FROM clusters WHERE id IN (TABLE unplanned_clusters) ORDER BY 1"
        );
        Ok(query.fetch_all(&self.pool).await?)
    }

    pub async fn document_changes(&self, after: i64, up_to: i64) -> Result<DocumentChanges> {
        let query = sqlx::query_scalar!(
            "SELECT body FROM documents WHERE kind = 'Exception' AND since <= $2 AND (since > $1 OR (until > $1 AND until <= $2))",
            after,
            up_to,
        );
        let exceptions = query.fetch_all(&self.pool).await?;
        let query = sqlx::query_scalar!(
            "SELECT max(changed) FROM documents, unnest(ARRAY[since, until]) changed
             WHERE kind <> 'Exception' AND (since > $1 OR until > $1) AND changed > $1 AND changed < $2",
            after,
            up_to,
        );
        Ok(DocumentChanges { exceptions, last_other_change: query.fetch_one(&self.pool).await? })
    }

    /// Has these workloads scanned, and counts their results as out of date until then.
    /// With `resolves_tags`, no result of their images that is stored will do.
    pub async fn mark_behind(
        &self,
        cluster: ClusterId,
        workloads: &[i64],
        resolves_tags: bool,
    ) -> Result<()> {
        past_deadlocks(|| async {
            let mut transaction = self.lock_cluster(cluster).await?;
            let query = sqlx::query!(
                "UPDATE workloads
                 SET is_behind = true, due = least(due, now()), version = version + 1,
                     changed_at = CASE WHEN $3 THEN now() ELSE changed_at END
                 WHERE cluster_id = $1 AND id = ANY($2) AND body IS NOT NULL",
                cluster.0,
                workloads,
                resolves_tags,
            );
            query.execute(&mut *transaction).await?;
            Ok(transaction.commit().await?)
        })
        .await
    }

    /// Leaves out a plan that a later revision or other labels have overtaken.
    /// In a cluster's first plan, the modes are taken to be in force.
    pub async fn save_scan_plans(&self, plans: &[ScanPlan]) -> Result<()> {
        past_deadlocks(|| async {
            let mut transaction = self.pool.begin().await?;
            // Replicas take turns, so that each sees the modes that the last one left.
            let query = sqlx::query!("SELECT FROM pg_advisory_xact_lock('scan_plans'::regclass::bigint)");
            query.execute(&mut *transaction).await?;
            let query = sqlx::query!(
                "WITH plans AS MATERIALIZED (
                     SELECT p.*, EXISTS (SELECT FROM scan_plans WHERE cluster_id = c.id) AS has_forerunner,
                            (SELECT max(revision) FROM shims WHERE cluster_id = c.id) AS confirmed
                     FROM jsonb_to_recordset($1) p(cluster_id bigint, revision bigint, labels jsonb, valid_until timestamptz,
                                                   images_basis text, objects_basis text, modes_basis text, modes jsonb)
                     JOIN clusters c ON c.id = p.cluster_id
                     WHERE p.revision = (SELECT revision FROM fleet)
                       AND p.labels = c.labels || jsonb_build_object('countersign.dev/cluster', c.name)
                     FOR KEY SHARE OF c
                 ), modes AS MATERIALIZED (
                     SELECT cluster_id, revision, has_forerunner, confirmed, m.*
                     FROM plans, jsonb_to_recordset(modes)
                         m(policy text, mode text, stages text, is_cel boolean, is_native boolean, is_scanned boolean)
                 ), gone AS (
                     DELETE FROM policy_modes o
                     WHERE cluster_id IN (SELECT cluster_id FROM plans WHERE modes IS NOT NULL)
                       AND NOT EXISTS (SELECT FROM modes m WHERE (m.cluster_id, m.policy) = (o.cluster_id, o.policy))
                 ), written AS (
                     INSERT INTO policy_modes AS o
                     SELECT cluster_id, policy, m.mode, m.stages,
                            CASE WHEN m.stages = o.stages THEN o.since WHEN has_forerunner THEN revision ELSE 0 END,
                            CASE WHEN m.stages = o.stages OR confirmed < o.since THEN o.earlier_mode ELSE coalesce(o.mode, 'off') END,
                            m.is_cel, m.is_native, m.is_scanned
                     FROM modes m LEFT JOIN policy_modes o USING (cluster_id, policy)
                     WHERE (m.stages, m.is_cel, m.is_native, m.is_scanned) IS DISTINCT FROM (o.stages, o.is_cel, o.is_native, o.is_scanned)
                     ON CONFLICT (cluster_id, policy) DO UPDATE
                     SET (mode, stages, since, earlier_mode, is_cel, is_native, is_scanned) = (excluded.mode, excluded.stages,
                         excluded.since, excluded.earlier_mode, excluded.is_cel, excluded.is_native, excluded.is_scanned)
                 )
                 INSERT INTO scan_plans
                 SELECT cluster_id, revision, labels, valid_until, images_basis, objects_basis, modes_basis FROM plans
                 ON CONFLICT (cluster_id) DO UPDATE
                 SET (revision, labels, valid_until, images_basis, objects_basis, modes_basis) = (excluded.revision, excluded.labels,
                     excluded.valid_until, excluded.images_basis, excluded.objects_basis, excluded.modes_basis)",
                Json(plans) as _,
            );
            query.execute(&mut *transaction).await?;
            Ok(transaction.commit().await?)
        })
        .await
    }
}
