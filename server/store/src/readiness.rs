//! Reads whether each policy is ready in each cluster, and the findings that stand in its way.

use countersign_workload::Labels;
use serde::Deserialize;
use sqlx::types::Json;

use crate::{ClusterId, Counts, PolicyOutcome, Result, Store, WorkloadKey};

#[derive(Deserialize)]
pub struct Readiness {
    pub policy: String,
    pub cluster: String,
    pub mode: String,
    pub ready: bool,
    pub reasons: Vec<String>,
    pub failing_restarts: i64,
    #[serde(flatten)]
    pub counts: Counts,
}

/// The reasons of a readiness, but for the workloads that would not restart.
pub struct Doubts {
    pub cluster: String,
    pub lasting: Vec<String>,
    /// These pass by themselves, as a scan in progress does.
    pub pending: Vec<String>,
}

/// A workload's result for one policy, which is not a pass.
pub struct OpenResult {
    pub workload_id: i64,
    pub cluster_id: ClusterId,
    pub workload: WorkloadKey,
    pub team: String,
    /// These are known only where a CEL policy has judged the workload.
    pub namespace_labels: Option<Labels>,
    pub outcome: PolicyOutcome,
}

impl Store {
    pub async fn readiness(&self, policy: Option<&str>, cluster: Option<&str>) -> Result<Vec<Readiness>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(r) AS "row!: Json<Readiness>" FROM reporting.readiness r
               WHERE ($1::text IS NULL OR policy = $1) AND ($2::text IS NULL OR cluster = $2) ORDER BY policy, cluster"#,
            policy,
            cluster,
        );
        self.listed_rows(query).await
    }

    /// Returns each policy and cluster, and whether it is ready there. That is much less work than the reasons.
    /// Past `limit` there is one more, so that the metric shows an overflow.
    pub async fn ready_flags(&self, limit: u32) -> Result<Vec<(String, String, bool)>> {
        let query = sqlx::query!(
            r#"SELECT policy AS "policy!", cluster AS "cluster!", ready AS "ready!" FROM reporting.readiness LIMIT $1"#,
            i64::from(limit) + 1,
        );
        Ok(query.map(|row| (row.policy, row.cluster, row.ready)).fetch_all(&self.pool).await?)
    }

    pub async fn doubts(&self, policy: Option<&str>) -> Result<Vec<Doubts>> {
        let query = sqlx::query_as!(
            Doubts,
            r#"SELECT cluster AS "cluster!", doubts AS "lasting!", pending || pending_jobs AS "pending!"
               FROM readiness_with_jobs WHERE $1::text IS NULL OR policy = $1 ORDER BY cluster"#,
            policy,
        );
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// For each cluster, how many workloads would be denied on restart as things are.
    pub async fn denied_restarts(&self) -> Result<Vec<(String, i64)>> {
        let query = sqlx::query!(
            r#"SELECT c.name, coalesce(sum(t.workloads), 0)::bigint AS "workloads!"
               FROM clusters c LEFT JOIN tallies t ON t.cluster_id = c.id AND t.dimension = 'denied' GROUP BY 1"#,
        );
        Ok(query.map(|row| (row.name, row.workloads)).fetch_all(&self.pool).await?)
    }

    /// Lists the results of this policy that are not passes, and any other that keeps a workload from restarting.
    pub async fn open_results(&self, clusters: &[ClusterId], policy: &str) -> Result<Vec<OpenResult>> {
        let query = sqlx::query!(
            r#"SELECT w.id, cluster_id AS "cluster_id: ClusterId", namespace, kind, name, team,
                      namespace_labels AS "namespace_labels: Json<Labels>", to_json(r) AS "outcome!: Json<PolicyOutcome>"
               FROM results r JOIN workloads w ON w.id = r.workload_id
               WHERE r.state <> 'passing' AND cluster_id = ANY($1)
                 AND (policy = $2 OR policy IS NULL OR findings @> '[{"denies_restart": true}]')
               ORDER BY cluster_id, namespace, kind, name, policy"#,
            clusters as &[ClusterId],
            policy,
        );
        let query = query.map(|row| OpenResult {
            workload_id: row.id,
            cluster_id: row.cluster_id,
            workload: WorkloadKey { namespace: row.namespace, kind: row.kind, name: row.name },
            team: row.team,
            namespace_labels: row.namespace_labels.map(|Json(labels)| labels),
            outcome: row.outcome.0,
        });
        Ok(query.fetch_all(&self.pool).await?)
    }
}
