//! What shims say when nothing has happened. Each kind is written for all of a replica's shims at once.
//!
//! These statements pass over a row that a transaction may hold for long, so that it holds up no other cluster.

use std::collections::HashMap;

use crate::batch::{Batch, Batched};
use crate::locks::past_deadlocks;
use crate::logins::LoginPoll;
use crate::{ClusterId, InventoryReport, Result, Store};

#[derive(Clone, Default)]
pub(crate) struct Batches {
    contacts: Batch<OpenStream>,
    heartbeats: Batch<Heartbeat>,
    confirmations: Batch<Confirmation>,
    pub login_polls: Batch<LoginPoll>,
}

/// Changes with the results of a cluster's scans.
pub struct ScanVersion {
    pub version: String,
    /// False until it is known which of the results the last change has touched.
    pub is_planned: bool,
}

/// A shim follows its cluster's state.
struct OpenStream {
    cluster: ClusterId,
    shim_version: String,
    revision: i64,
}

/// An inventory report that says that nothing has changed.
struct Heartbeat {
    cluster: ClusterId,
    epoch: String,
    sequence: i64,
}

/// A shim says which revision it has.
struct Confirmation {
    cluster: ClusterId,
    shim: String,
    revision: i64,
}

impl Store {
    /// Returns false if the cluster was locked, or is gone.
    pub async fn record_contact(
        &self,
        cluster: ClusterId,
        shim_version: &str,
        revision: i64,
    ) -> Result<bool> {
        let contact = OpenStream { cluster, shim_version: shim_version.to_owned(), revision };
        self.batches.contacts.submit(self, contact).await
    }

    /// Returns the version of the cluster's findings and the last `rescan`. None if the report says more,
    /// does not follow the last one, or met a lock.
    pub(crate) async fn note_heartbeat(
        &self,
        cluster: ClusterId,
        report: &InventoryReport,
    ) -> Result<Option<(String, String)>> {
        let has_workloads = !(report.changed.is_empty() && report.removed.is_empty());
        let has_namespaces = !(report.namespaces.is_empty() && report.removed_namespaces.is_empty());
        if !report.is_whole || has_workloads || has_namespaces {
            return Ok(None);
        }
        let heartbeat = Heartbeat { cluster, epoch: report.epoch.clone(), sequence: report.sequence };
        self.batches.heartbeats.submit(self, heartbeat).await
    }

    /// Notes which revision a shim has. Returns the version of its cluster's scan results, if it has an inventory.
    pub async fn hear_from(&self, cluster: ClusterId, shim: &str, revision: i64) -> Result<Option<String>> {
        self.batches
            .confirmations
            .submit(self, Confirmation { cluster, shim: shim.to_owned(), revision })
            .await
    }

    /// Leaves out the clusters that have no inventory.
    pub async fn scan_versions(&self, clusters: &[ClusterId]) -> Result<HashMap<ClusterId, ScanVersion>> {
        let query = sqlx::query!(
            r#"SELECT cluster_id AS "cluster: ClusterId", findings_version::text AS "version!",
                      NOT EXISTS (SELECT FROM unplanned_clusters WHERE id = cluster_id) AS "is_planned!"
               FROM inventories WHERE cluster_id = ANY($1) AND whole_at IS NOT NULL"#,
            clusters as &[ClusterId],
        );
        let query =
            query.map(|row| (row.cluster, ScanVersion { version: row.version, is_planned: row.is_planned }));
        Ok(query.fetch_all(&self.pool).await?.into_iter().collect())
    }
}

impl Batched for OpenStream {
    type Answer = bool;

    /// A shim of version 0.1 makes no call check, so it would never withdraw a later shim's failure.
    async fn run(store: &Store, all: Vec<Self>) -> Result<Vec<bool>> {
        let query = sqlx::query_scalar!(
            r#"WITH heard AS (
                   SELECT DISTINCT ON (id) * FROM unnest($1::bigint[], $2::text[], $3::bigint[])
                       WITH ORDINALITY h(id, shim_version, revision, place)
                   ORDER BY id, place DESC
               ), locked AS MATERIALIZED (
                   SELECT h.* FROM heard h JOIN clusters c USING (id) FOR NO KEY UPDATE OF c SKIP LOCKED
               ), stored AS (
                   UPDATE clusters c SET last_seen = now(), shim_version = h.shim_version, revision = h.revision,
                       call_failure = CASE WHEN h.shim_version NOT LIKE '0.1.%' THEN call_failure END
                   FROM locked h WHERE c.id = h.id
                   RETURNING c.id
               )
               SELECT id IN (TABLE stored) AS "is_stored!" FROM unnest($1) WITH ORDINALITY h(id, place) ORDER BY place"#,
            column(&all, |contact| contact.cluster.0) as _,
            column(&all, |contact| contact.shim_version.as_str()) as _,
            column(&all, |contact| contact.revision) as _,
        );
        Ok(query.fetch_all(&store.pool).await?)
    }
}

impl Batched for Heartbeat {
    type Answer = Option<(String, String)>;

    async fn run(store: &Store, all: Vec<Self>) -> Result<Vec<Self::Answer>> {
        let query = sqlx::query!(
            r#"WITH beats AS (
                   SELECT * FROM unnest($1::bigint[], $2::text[], $3::bigint[]) WITH ORDINALITY b(cluster_id, epoch, sequence, place)
               ), locked AS MATERIALIZED (
                   SELECT b.* FROM beats b JOIN inventories i USING (cluster_id)
                   WHERE i.epoch = b.epoch AND i.whole_epoch = b.epoch AND b.sequence IN (i.sequence, i.sequence + 1)
                   FOR NO KEY UPDATE OF i SKIP LOCKED
               ), stored AS (
                   UPDATE inventories i SET sequence = b.sequence, whole_at = now() FROM locked b
                   WHERE i.cluster_id = b.cluster_id
                   RETURNING place, findings_version::text
               )
               SELECT findings_version AS "findings_version?", (SELECT rescan::text FROM fleet) AS "rescan!"
               FROM beats LEFT JOIN stored USING (place) ORDER BY place"#,
            column(&all, |beat| beat.cluster.0) as _,
            column(&all, |beat| beat.epoch.as_str()) as _,
            column(&all, |beat| beat.sequence) as _,
        );
        Ok(query.map(|row| Some((row.findings_version?, row.rescan))).fetch_all(&store.pool).await?)
    }
}

impl Batched for Confirmation {
    type Answer = Option<String>;

    async fn run(store: &Store, all: Vec<Self>) -> Result<Vec<Self::Answer>> {
        past_deadlocks(|| Self::write(store, &all)).await
    }
}

impl Confirmation {
    /// Rows are written in one order and before any is deleted, so only a replica of version 0.1 can deadlock with this.
    async fn write(store: &Store, all: &[Self]) -> Result<Vec<Option<String>>> {
        let query = sqlx::query_scalar!(
            r#"WITH asked AS (
                   SELECT * FROM unnest($1::bigint[], $2::text[], $3::bigint[]) WITH ORDINALITY a(cluster_id, name, revision, place)
               ), locked AS MATERIALIZED (
                   SELECT a.* FROM asked a JOIN clusters c ON c.id = a.cluster_id FOR KEY SHARE OF c SKIP LOCKED
               ), heard AS (
                   INSERT INTO shims AS s
                   SELECT DISTINCT ON (cluster_id, name) cluster_id, name, revision, now() FROM locked
                   ORDER BY cluster_id, name, place DESC
                   ON CONFLICT (cluster_id, name) DO UPDATE SET revision = excluded.revision, last_seen = now()
                   WHERE s.revision <> excluded.revision OR s.last_seen < now() - interval '1 minute'
                   RETURNING cluster_id
               ), gone AS (
                   DELETE FROM shims WHERE (cluster_id, name) IN (
                       SELECT cluster_id, name FROM shims
                       WHERE cluster_id = ANY(ARRAY(TABLE heard)) AND last_seen < now() - interval '10 minutes'
                         AND (cluster_id, name) NOT IN (SELECT cluster_id, name FROM asked)
                       FOR UPDATE SKIP LOCKED
                   )
               )
               SELECT CASE WHEN whole_at IS NOT NULL THEN findings_version::text END
               FROM asked LEFT JOIN inventories USING (cluster_id) ORDER BY place"#,
            column(all, |heard| heard.cluster.0) as _,
            column(all, |heard| heard.shim.as_str()) as _,
            column(all, |heard| heard.revision) as _,
        );
        Ok(query.fetch_all(&store.pool).await?)
    }
}

fn column<'a, T, F>(rows: &'a [T], field: impl Fn(&'a T) -> F) -> Vec<F> {
    rows.iter().map(field).collect()
}
