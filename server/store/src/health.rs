//! What `doctor` asks of the database.

use countersign_workload::{ImageRef, Registry};

use crate::{Result, Store};

/// Workloads that scans cannot judge, because of one registry.
pub struct RegistryTrouble {
    /// One of their images, and its reason.
    pub image: String,
    pub reason: String,
    pub workloads: i64,
}

impl RegistryTrouble {
    pub fn registry(&self) -> Option<Registry> {
        Some(self.image.parse::<ImageRef>().ok()?.repository().registry().clone())
    }
}

impl Store {
    /// Postgres's version, and whether it is read-only.
    pub async fn health(&self) -> Result<(String, bool)> {
        let query = sqlx::query!(
            r#"SELECT split_part(current_setting('server_version'), ' ', 1) AS "version!",
                      current_setting('transaction_read_only')::bool AS "is_read_only!""#,
        );
        let row = query.fetch_one(&self.pool).await?;
        Ok((row.version, row.is_read_only))
    }

    /// The commonest last.
    pub async fn registry_troubles(&self) -> Result<Vec<RegistryTrouble>> {
        let query = sqlx::query_as!(
            RegistryTrouble,
            r#"SELECT min(image) AS "image!", reason AS "reason!",
                      count(DISTINCT (cluster, namespace, kind, name)) AS "workloads!"
               FROM reporting.findings WHERE state = 'unknown' AND reason LIKE 'registry-%'
               GROUP BY split_part(image, '/', 1), reason ORDER BY "workloads!""#,
        );
        Ok(query.fetch_all(&self.pool).await?)
    }
}
