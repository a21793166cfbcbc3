//! The workloads that shims report.

use crate::locks::past_deadlocks;
use crate::{ClusterId, ReportedNamespace, Result, Store, namespaces};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkloadKey {
    pub namespace: String,
    pub kind: String,
    pub name: String,
}

pub struct ReportedWorkload {
    pub key: WorkloadKey,
    pub api_version: String,
    pub uid: String,
    pub team: String,
    /// The reason in its break-glass annotation, or an empty one. None where its shim does not tell.
    pub break_glass: Option<String>,
    pub body: Vec<u8>,
}

pub struct InventoryReport {
    pub epoch: String,
    pub sequence: i64,
    pub changed: Vec<ReportedWorkload>,
    pub removed: Vec<WorkloadKey>,
    pub namespaces: Vec<ReportedNamespace>,
    pub removed_namespaces: Vec<String>,
    pub is_whole: bool,
}

pub struct StoredWorkload {
    pub id: i64,
    pub cluster_id: ClusterId,
    pub body: Vec<u8>,
}

impl Store {
    /// Gives the version of the cluster's findings and the last `rescan`, or None if an earlier report is missing.
    pub async fn sync_inventory(
        &self,
        cluster: ClusterId,
        report: &InventoryReport,
    ) -> Result<Option<(String, String)>> {
        if let Some(versions) = self.note_heartbeat(cluster, report).await? {
            return Ok(Some(versions));
        }
        past_deadlocks(|| self.store_report(cluster, report)).await
    }

    async fn store_report(
        &self,
        cluster: ClusterId,
        report: &InventoryReport,
    ) -> Result<Option<(String, String)>> {
        let mut transaction = self.lock_cluster(cluster).await?;
        let query = sqlx::query!(
            "SELECT epoch, sequence FROM inventories WHERE cluster_id = $1 FOR UPDATE",
            cluster.0,
        );
        let last = query.fetch_optional(&mut *transaction).await?;
        let follows = last.is_some_and(|last| {
            last.epoch == report.epoch && matches!(report.sequence.checked_sub(last.sequence), Some(0 | 1))
        });
        if report.sequence != 0 && !follows {
            return Ok(None);
        }

        let column =
            |field: fn(&ReportedWorkload) -> &str| report.changed.iter().map(field).collect::<Vec<_>>();
        let bodies: Vec<&[u8]> = report.changed.iter().map(|workload| workload.body.as_slice()).collect();
        let reasons: Vec<Option<&str>> =
            report.changed.iter().map(|workload| workload.break_glass.as_deref()).collect();
        let query = sqlx::query!(
            "INSERT INTO workloads AS w (cluster_id, epoch, namespace, kind, name, api_version, uid, team, body, break_glass, changed_at)
             SELECT DISTINCT ON (3, 4, 5) $1::bigint, $2::text, *, now()
             FROM unnest($3::text[], $4::text[], $5::text[], $6::text[], $7::text[], $8::text[], $9::bytea[], $10::text[])
             ON CONFLICT (cluster_id, namespace, kind, name) DO UPDATE
             SET epoch = $2, api_version = excluded.api_version, uid = excluded.uid, team = excluded.team, body = excluded.body,
                 break_glass = excluded.break_glass, revision = coalesce(w.revision, -1),
                 version = w.version + (w.body IS DISTINCT FROM excluded.body)::int,
                 changed_at = CASE WHEN w.body = excluded.body THEN w.changed_at ELSE now() END,
                 due = CASE WHEN w.body = excluded.body THEN w.due ELSE least(w.due, now()) END",
            cluster.0,
            report.epoch,
            column(|workload| &workload.key.namespace) as _,
            column(|workload| &workload.key.kind) as _,
            column(|workload| &workload.key.name) as _,
            column(|workload| &workload.api_version) as _,
            column(|workload| &workload.uid) as _,
            column(|workload| &workload.team) as _,
            bodies as _,
            reasons as _,
        );
        query.execute(&mut *transaction).await?;

        let column = |field: fn(&WorkloadKey) -> &str| report.removed.iter().map(field).collect::<Vec<_>>();
        let query = sqlx::query!(
            "DELETE FROM workloads
             WHERE cluster_id = $1 AND (namespace, kind, name) IN (SELECT * FROM unnest($2::text[], $3::text[], $4::text[]))",
            cluster.0,
            column(|key| &key.namespace) as _,
            column(|key| &key.kind) as _,
            column(|key| &key.name) as _,
        );
        let mut removed = query.execute(&mut *transaction).await?.rows_affected();
        let query = sqlx::query!(
            "DELETE FROM workloads WHERE cluster_id = $1 AND epoch <> $2 AND $3
             AND NOT EXISTS (SELECT FROM inventories WHERE cluster_id = $1 AND whole_epoch = $2)",
            cluster.0,
            report.epoch,
            report.is_whole,
        );
        removed += query.execute(&mut *transaction).await?.rows_affected();
        namespaces::save(&mut transaction, cluster, report).await?;

        let query = sqlx::query!(
            r#"INSERT INTO inventories AS i (cluster_id, epoch, sequence, whole_at, whole_epoch)
               VALUES ($1, $2, $3, CASE WHEN $4 THEN now() END, CASE WHEN $4 THEN $2 END)
               ON CONFLICT (cluster_id) DO UPDATE
               SET epoch = $2, sequence = $3, whole_at = coalesce(excluded.whole_at, i.whole_at), whole_epoch = excluded.whole_epoch,
                   findings_version = CASE WHEN $5 THEN excluded.findings_version ELSE i.findings_version END
               RETURNING findings_version::text AS "findings_version!", (SELECT rescan::text FROM fleet) AS "rescan!""#,
            cluster.0,
            report.epoch,
            report.sequence,
            report.is_whole,
            removed > 0,
        );
        let row = query.fetch_one(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(Some((row.findings_version, row.rescan)))
    }

    /// In the order in which they were first reported.
    pub async fn workloads_of(&self, cluster: ClusterId) -> Result<Vec<StoredWorkload>> {
        let query = sqlx::query_as!(
            StoredWorkload,
            r#"SELECT id, cluster_id AS "cluster_id: ClusterId", body AS "body!" FROM workloads
               WHERE cluster_id = $1 AND body IS NOT NULL"#,
            cluster.0,
        );
        let mut workloads = query.fetch_all(&self.pool).await?;
        workloads.sort_by_key(|workload| workload.id);
        Ok(workloads)
    }

    /// Each has its namespace's labels.
    pub async fn one_workload_in_each_namespace(
        &self,
        clusters: &[ClusterId],
    ) -> Result<Vec<StoredWorkload>> {
        let query = sqlx::query_as!(
            StoredWorkload,
            r#"SELECT id, cluster_id AS "cluster_id: ClusterId", body AS "body!" FROM workloads WHERE id IN (
                   SELECT max(id) FROM workloads WHERE cluster_id = ANY($1) AND body IS NOT NULL GROUP BY cluster_id, namespace
               )"#,
            clusters as &[ClusterId],
        );
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// The kind may be written in any case, as with kubectl. Also returns the workload's team.
    pub async fn workload_named(
        &self,
        cluster: ClusterId,
        key: &WorkloadKey,
    ) -> Result<Option<(StoredWorkload, String)>> {
        let query = sqlx::query!(
            r#"SELECT id, body AS "body!", team FROM workloads
               WHERE cluster_id = $1 AND namespace = $2 AND lower(kind) = lower($3) AND name = $4 AND body IS NOT NULL"#,
            cluster.0,
            key.namespace,
            key.kind,
            key.name,
        );
        let found = query.fetch_optional(&self.pool).await?;
        Ok(found.map(|row| (StoredWorkload { id: row.id, cluster_id: cluster, body: row.body }, row.team)))
    }
}
