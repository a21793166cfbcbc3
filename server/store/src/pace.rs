//! Adoption in some of the clusters, and the figures that its pace is measured from.

use serde::Deserialize;
use sqlx::types::Json;

use crate::{Adoption, ClusterId, Result, Store};

/// A row of adoption as it stood some days ago.
#[derive(Deserialize)]
pub struct EarlierAdoption {
    pub days_ago: i64,
    #[serde(flatten)]
    pub adoption: Adoption,
}

impl Store {
    /// As in `reporting.adoption`, what a stale cluster has is unknown, but for its failures.
    pub async fn adoption_in(&self, dimension: &str, clusters: &[ClusterId]) -> Result<Vec<Adoption>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(a) AS "row!: Json<Adoption>" FROM (
                   SELECT CASE $1 WHEN 'cluster' THEN c.name WHEN 'fleet' THEN 'fleet' ELSE t.name END AS name,
                          coalesce(sum(workloads), 0) AS total,
                          coalesce(sum(workloads) FILTER (WHERE state = 'passing' AND NOT stale), 0) AS passing,
                          coalesce(sum(workloads) FILTER (WHERE state = 'failing'), 0) AS failing,
                          coalesce(sum(workloads) FILTER (WHERE state = 'excepted' AND NOT stale), 0) AS excepted,
                          coalesce(sum(workloads) FILTER (WHERE state = 'uncovered' AND NOT stale), 0) AS uncovered,
                          coalesce(sum(workloads) FILTER (WHERE state = 'unknown' OR (stale AND state <> 'failing')), 0) AS unknown,
                          CASE WHEN $1 IN ('cluster', 'fleet') THEN bool_or(stale)
                               ELSE coalesce(sum(workloads) FILTER (WHERE stale), 0) > 0 END AS stale
                   FROM cluster_staleness c
                   LEFT JOIN tallies t ON t.cluster_id = c.id AND t.dimension = CASE $1 WHEN 'cluster' THEN 'fleet' ELSE $1 END
                   WHERE c.id = ANY($2) GROUP BY 1 HAVING sum(workloads) > 0 OR $1 IN ('cluster', 'fleet') ORDER BY 1
               ) a"#,
            dimension,
            clusters as &[ClusterId],
        );
        self.rows(query).await
    }

    /// Returns, for each name, the day that its pace is measured from.
    pub async fn earlier_adoption(&self, dimension: &str) -> Result<Vec<EarlierAdoption>> {
        let query = sqlx::query_scalar!(
            r#"SELECT DISTINCT ON (name) to_json(d) AS "row!: Json<EarlierAdoption>" FROM pace_days d
               WHERE dimension = $1 ORDER BY name, day"#,
            dimension,
        );
        self.rows(query).await
    }

    /// Returns that day for these clusters taken together, under the name `fleet`.
    pub async fn earlier_adoption_in(&self, clusters: &[&str]) -> Result<Vec<EarlierAdoption>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(d) AS "row!: Json<EarlierAdoption>" FROM (
                   SELECT 'fleet' AS name, days_ago, sum(total) AS total, sum(passing) AS passing, sum(uncovered) AS uncovered
                   FROM pace_days WHERE dimension = 'cluster' AND name = ANY($1) GROUP BY 2 ORDER BY 2 DESC LIMIT 1
               ) d"#,
            clusters as &[&str],
        );
        self.rows(query).await
    }
}
