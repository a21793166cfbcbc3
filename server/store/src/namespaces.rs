//! The clusters' namespaces, with their labels.

use countersign_workload::Labels;
use serde::Serialize;
use sqlx::PgConnection;
use sqlx::types::Json;

use crate::{ClusterId, InventoryReport, Result, Store};

#[derive(Serialize)]
pub struct ReportedNamespace {
    pub name: String,
    pub labels: Labels,
    pub is_exempt: bool,
}

pub struct NamespaceSearch<'a> {
    pub clusters: &'a [ClusterId],
    pub names: Option<&'a [String]>,
    /// At least those are found whose label names one of these teams.
    pub teams: Option<&'a [String]>,
}

pub enum FoundNamespace {
    Reported(ClusterId, ReportedNamespace),
    /// A shim of version 0.1 tells of a namespace only in its workloads. This is the body of one.
    InWorkload(ClusterId, Vec<u8>),
}

impl Store {
    pub async fn namespaces(&self, search: &NamespaceSearch<'_>) -> Result<Vec<FoundNamespace>> {
        let query = sqlx::query!(
            r#"SELECT cluster_id AS "cluster_id!: ClusterId", name AS "name!", labels AS "labels!: Json<Labels>",
                      is_exempt AS "is_exempt!", NULL::bytea AS body
               FROM namespaces
               WHERE cluster_id = ANY($1) AND ($2::text[] IS NULL OR name = ANY($2))
                 AND ($3::text[] IS NULL OR jsonb_path_query_array(labels, '$.*') ?| $3)
               UNION ALL
               SELECT DISTINCT ON (cluster_id, namespace) cluster_id, namespace, '{}', false, body FROM workloads
               WHERE cluster_id = ANY(ARRAY(
                         SELECT id FROM unnest($1) asked(id) WHERE NOT EXISTS (SELECT FROM namespaces WHERE cluster_id = asked.id)
                     ))
                 AND ($2 IS NULL OR namespace = ANY($2)) AND ($3 IS NULL OR team = ANY($3)) AND body IS NOT NULL"#,
            search.clusters as &[ClusterId],
            search.names,
            search.teams,
        );
        let query = query.map(|row| match row.body {
            Some(body) => FoundNamespace::InWorkload(row.cluster_id, body),
            None => FoundNamespace::Reported(
                row.cluster_id,
                ReportedNamespace { name: row.name, labels: row.labels.0, is_exempt: row.is_exempt },
            ),
        });
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// Whether a workload of one of these teams is in the namespace.
    pub async fn has_workload_of(
        &self,
        teams: &[String],
        cluster: ClusterId,
        namespace: &str,
    ) -> Result<bool> {
        let query = sqlx::query_scalar!(
            r#"SELECT EXISTS (SELECT FROM workloads WHERE (cluster_id, namespace) = ($1, $2) AND team = ANY($3)) AS "exists!""#,
            cluster.0,
            namespace,
            teams,
        );
        Ok(query.fetch_one(&self.pool).await?)
    }
}

pub(crate) async fn save(
    transaction: &mut PgConnection,
    cluster: ClusterId,
    report: &InventoryReport,
) -> Result<()> {
    if !report.namespaces.is_empty() {
        let query = sqlx::query!(
            "INSERT INTO namespaces
             SELECT DISTINCT ON (name) $1::bigint, name, labels, is_exempt, $2::text
             FROM jsonb_to_recordset($3) n(name text, labels jsonb, is_exempt boolean)
             ON CONFLICT (cluster_id, name) DO UPDATE SET labels = excluded.labels, is_exempt = excluded.is_exempt, epoch = $2",
            cluster.0,
            report.epoch,
            Json(&report.namespaces) as _,
        );
        query.execute(&mut *transaction).await?;
    }
    if report.is_whole || !report.removed_namespaces.is_empty() {
        let query = sqlx::query!(
            "DELETE FROM namespaces WHERE cluster_id = $1 AND (name = ANY($2) OR ($3 AND epoch <> $4))",
            cluster.0,
            &report.removed_namespaces,
            report.is_whole,
            report.epoch,
        );
        query.execute(transaction).await?;
    }
    Ok(())
}
