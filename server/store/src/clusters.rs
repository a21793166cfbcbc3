//! Clusters and their shims.

use countersign_workload::Labels;
use jiff::Timestamp;
use sqlx::PgConnection;
use sqlx::types::Json;

use crate::locks::{lock_cluster, past_deadlocks};
use crate::time::SqlTime;
use crate::{AuditedChange, Result, Store, fleet};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, sqlx::Type, serde::Serialize, serde::Deserialize)]
#[sqlx(transparent)]
pub struct ClusterId(pub(crate) i64);

#[derive(Clone, Debug)]
pub struct Cluster {
    pub id: ClusterId,
    pub name: String,
    pub labels: Labels,
    /// Of its kube-system namespace. None until a shim has connected.
    pub uid: Option<String>,
    pub added_by: String,
}

/// The last time that a cluster's shim was connected.
#[derive(Debug)]
pub struct Contact {
    pub time: Timestamp,
    pub shim_version: String,
    pub revision: i64,
    pub events_dropped: i64,
    /// Why its API server cannot call the shim, if it cannot.
    pub call_failure: Option<String>,
}

impl Store {
    /// Does nothing if the name is taken.
    pub async fn add_cluster(&self, name: &str, labels: &Labels, change: AuditedChange<'_>) -> Result<()> {
        let query = sqlx::query!(
            "INSERT INTO clusters (name, labels, added_by) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
            name,
            Json(labels) as _,
            change.author.name,
        );
        self.audited_change(query, change).await
    }

    /// Its tokens and workloads go with it. Its events, daily counts, history and runs stay under its name.
    pub async fn remove_cluster(&self, cluster: ClusterId, change: AuditedChange<'_>) -> Result<()> {
        past_deadlocks(|| async {
            let mut transaction = self.begin_change().await?;
            lock_cluster(&mut transaction, cluster).await?;
            let query = sqlx::query!("DELETE FROM clusters WHERE id = $1", cluster.0);
            query.execute(&mut *transaction).await?;
            fleet::announce(&mut transaction).await?;
            change.record(&mut transaction).await?;
            Ok(transaction.commit().await?)
        })
        .await
    }

    /// Whether a cluster has this name, or had it and was removed.
    pub async fn has_had_cluster(&self, name: &str) -> Result<bool> {
        let query = sqlx::query_scalar!(
            r#"SELECT EXISTS (SELECT FROM cluster_names WHERE name = $1) AS "exists!""#,
            name,
        );
        Ok(query.fetch_one(&self.pool).await?)
    }

    /// Ties the cluster to one Kubernetes cluster unless it is tied already, or with None unties it.
    pub async fn bind_cluster(&self, cluster: ClusterId, uid: Option<&str>) -> Result<()> {
        let query = sqlx::query!(
            "UPDATE clusters SET uid = $2, added_by = '' WHERE id = $1 AND (uid IS NULL OR $2::text IS NULL)",
            cluster.0,
            uid,
        );
        self.change(query).await
    }

    pub async fn record_call_check(&self, cluster: ClusterId, failure: Option<&str>) -> Result<()> {
        // Findings show the mode that is in force, which depends on this.
        let query = sqlx::query!(
            "WITH changed AS (
                 UPDATE clusters SET call_failure = $2 WHERE id = $1 AND call_failure IS DISTINCT FROM $2 RETURNING id
             )
             UPDATE inventories SET findings_version = gen_random_uuid() WHERE cluster_id IN (TABLE changed)",
            cluster.0,
            failure,
        );
        query.execute(&self.pool).await?;
        Ok(())
    }

    pub async fn count_dropped(&self, cluster: ClusterId, events: i64) -> Result<()> {
        let query = sqlx::query!(
            "UPDATE clusters SET events_dropped = events_dropped + $2 WHERE id = $1",
            cluster.0,
            events,
        );
        query.execute(&self.pool).await?;
        Ok(())
    }

    pub async fn contacts(&self) -> Result<Vec<(Cluster, Option<Contact>)>> {
        let query = sqlx::query!(
            r#"SELECT id AS "id: ClusterId", name, labels AS "labels: Json<Labels>", uid AS "uid?", added_by,
                      last_seen AS "last_seen?: SqlTime", shim_version, revision, events_dropped, call_failure
               FROM clusters ORDER BY name"#,
        );
        let mut contacts = Vec::new();
        for row in query.fetch_all(&self.pool).await? {
            let cluster = Cluster {
                id: row.id,
                name: row.name,
                labels: row.labels.0,
                uid: row.uid,
                added_by: row.added_by,
            };
            let contact = row.last_seen.map(|time| Contact {
                time: time.into(),
                shim_version: row.shim_version,
                revision: row.revision,
                events_dropped: row.events_dropped,
                call_failure: row.call_failure,
            });
            contacts.push((cluster, contact));
        }
        Ok(contacts)
    }

    /// Each as `CLUSTER/SHIM`, or as the cluster alone where no shim has ever called.
    pub async fn shims_behind(&self, revision: i64) -> Result<Vec<String>> {
        let query = sqlx::query_scalar!(
            r#"SELECT concat_ws('/', c.name, s.name) AS "shim!" FROM clusters c LEFT JOIN shims s ON s.cluster_id = c.id
               WHERE s.revision IS NULL OR s.revision < $1 ORDER BY 1"#,
            revision,
        );
        Ok(query.fetch_all(&self.pool).await?)
    }
}

pub(crate) async fn all(connection: &mut PgConnection) -> Result<Vec<Cluster>> {
    let query = sqlx::query!(
        r#"SELECT id AS "id: ClusterId", name, labels AS "labels: Json<Labels>", uid AS "uid?", added_by
           FROM clusters"#,
    );
    let query = query.map(|row| Cluster {
        id: row.id,
        name: row.name,
        labels: row.labels.0,
        uid: row.uid,
        added_by: row.added_by,
    });
    Ok(query.fetch_all(connection).await?)
}
