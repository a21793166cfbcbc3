//! The workloads that shims report.

use crate::locks::past_deadlocks;
use crate::{ClusterId, Result, Store};

#[derive(Clone, Debug, Default, PartialEq, Eq, sqlx::FromRow)]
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
    pub body: Vec<u8>,
}

pub struct InventoryReport {
    pub epoch: String,
    pub sequence: i64,
    pub changed: Vec<ReportedWorkload>,
    pub removed: Vec<WorkloadKey>,
    pub is_whole: bool,
}

#[derive(sqlx::FromRow)]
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
        let query =
            sqlx::query_as("SELECT epoch, sequence FROM inventories WHERE cluster_id = $1 FOR UPDATE");
        let last: Option<(String, i64)> = query.bind(cluster).fetch_optional(&mut *transaction).await?;
        let follows = |(epoch, last): (String, i64)| {
            epoch == report.epoch && matches!(report.sequence.checked_sub(last), Some(0 | 1))
        };
        if report.sequence != 0 && !last.is_some_and(follows) {
            return Ok(None);
        }

        let column =
            |field: fn(&ReportedWorkload) -> &str| report.changed.iter().map(field).collect::<Vec<_>>();
        sqlx::query(
            "INSERT INTO workloads AS w (cluster_id, epoch, namespace, kind, name, api_version, uid, team, body)
             SELECT DISTINCT ON (3, 4, 5) $1, $2, * FROM unnest($3::text[], $4::text[], $5::text[], $6::text[], $7::text[], $8::text[], $9::bytea[])
             ON CONFLICT (cluster_id, namespace, kind, name) DO UPDATE
             SET epoch = $2, api_version = excluded.api_version, uid = excluded.uid, team = excluded.team, body = excluded.body,
                 revision = CASE WHEN w.body = '' THEN -1 ELSE w.revision END,
                 version = w.version + (w.body <> excluded.body)::int,
                 attempts = CASE WHEN w.body = excluded.body THEN w.attempts ELSE 0 END,
                 due = CASE WHEN w.body = excluded.body THEN w.due ELSE least(w.due, now()) END",
        )
        .bind(cluster)
        .bind(&report.epoch)
        .bind(column(|workload| &workload.key.namespace))
        .bind(column(|workload| &workload.key.kind))
        .bind(column(|workload| &workload.key.name))
        .bind(column(|workload| &workload.api_version))
        .bind(column(|workload| &workload.uid))
        .bind(column(|workload| &workload.team))
        .bind(report.changed.iter().map(|workload| workload.body.as_slice()).collect::<Vec<_>>())
        .execute(&mut *transaction)
        .await?;

        let column = |field: fn(&WorkloadKey) -> &str| report.removed.iter().map(field).collect::<Vec<_>>();
        let query = sqlx::query(
            "DELETE FROM workloads
             WHERE cluster_id = $1 AND (namespace, kind, name) IN (SELECT * FROM unnest($2::text[], $3::text[], $4::text[]))",
        );
        let query = query
            .bind(cluster)
            .bind(column(|key| &key.namespace))
            .bind(column(|key| &key.kind))
            .bind(column(|key| &key.name));
        let mut removed = query.execute(&mut *transaction).await?.rows_affected();
        let query = sqlx::query(
            "DELETE FROM workloads WHERE cluster_id = $1 AND epoch <> $2 AND body <> '' AND $3
             AND NOT EXISTS (SELECT FROM inventories WHERE cluster_id = $1 AND whole_epoch = $2)",
        );
        removed += query
            .bind(cluster)
            .bind(&report.epoch)
            .bind(report.is_whole)
            .execute(&mut *transaction)
            .await?
            .rows_affected();

        let query = sqlx::query_as(
            "INSERT INTO inventories AS i (cluster_id, epoch, sequence, whole_at, whole_epoch)
             VALUES ($1, $2, $3, CASE WHEN $4 THEN now() END, CASE WHEN $4 THEN $2 END)
             ON CONFLICT (cluster_id) DO UPDATE
             SET epoch = $2, sequence = $3, whole_at = coalesce(excluded.whole_at, i.whole_at), whole_epoch = excluded.whole_epoch,
                 findings_version = CASE WHEN $5 THEN excluded.findings_version ELSE i.findings_version END
             RETURNING findings_version::text, (SELECT rescan::text FROM fleet)",
        );
        let query = query
            .bind(cluster)
            .bind(&report.epoch)
            .bind(report.sequence)
            .bind(report.is_whole)
            .bind(removed > 0);
        let version = query.fetch_one(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(Some(version))
    }

    /// Most reports only say that nothing has changed, which takes one statement. None for any other.
    async fn note_heartbeat(
        &self,
        cluster: ClusterId,
        report: &InventoryReport,
    ) -> Result<Option<(String, String)>> {
        if !(report.is_whole && report.changed.is_empty() && report.removed.is_empty()) {
            return Ok(None);
        }
        let query = sqlx::query_as(
            "UPDATE inventories SET sequence = $3, whole_at = now()
             WHERE cluster_id = $1 AND epoch = $2 AND whole_epoch = $2 AND $3 IN (sequence, sequence + 1)
             RETURNING findings_version::text, (SELECT rescan::text FROM fleet)",
        );
        Ok(query.bind(cluster).bind(&report.epoch).bind(report.sequence).fetch_optional(&self.pool).await?)
    }

    /// A page of the clusters' workloads, in order of `id`.
    pub async fn workloads(
        &self,
        clusters: &[ClusterId],
        after: i64,
        limit: u32,
    ) -> Result<Vec<StoredWorkload>> {
        let query = sqlx::query_as(
            "SELECT id, cluster_id, body FROM workloads WHERE id > $2 AND cluster_id = ANY($1) ORDER BY id LIMIT $3",
        );
        Ok(query.bind(clusters).bind(after).bind(i64::from(limit)).fetch_all(&self.pool).await?)
    }

    /// In the order in which they were first reported.
    pub async fn workloads_of(&self, cluster: ClusterId) -> Result<Vec<StoredWorkload>> {
        let query = sqlx::query_as("SELECT id, cluster_id, body FROM workloads WHERE cluster_id = $1");
        let mut workloads: Vec<StoredWorkload> = query.bind(cluster).fetch_all(&self.pool).await?;
        workloads.sort_by_key(|workload| workload.id);
        Ok(workloads)
    }

    /// Any one workload of a namespace, which has the namespace's labels.
    pub async fn workload_in(&self, cluster: ClusterId, namespace: &str) -> Result<Option<StoredWorkload>> {
        let query = sqlx::query_as(
            "SELECT id, cluster_id, body FROM workloads WHERE cluster_id = $1 AND namespace = $2 AND body <> '' LIMIT 1",
        );
        Ok(query.bind(cluster).bind(namespace).fetch_optional(&self.pool).await?)
    }
}
