//! Changes that are being tried on clusters' objects, and what the scans have found of them so far.

use std::collections::BTreeMap;
use std::time::Duration;

use countersign_workload::Labels;
use jiff::Timestamp;
use serde_json::Value;
use sqlx::PgConnection;
use sqlx::types::Json;

use crate::time::SqlTime;
use crate::{Result, Store, fleet};

pub struct StoredPreview {
    pub id: String,
    /// The documents that CEL policies go by, as they would be.
    pub documents: Vec<Value>,
    /// The clusters that are asked, by name, with the labels that they would have.
    pub clusters: BTreeMap<String, Labels>,
    pub ends_at: Timestamp,
}

impl Store {
    /// Tells every replica, and so the clusters' shims. Returns the preview's id.
    pub async fn open_preview(
        &self,
        documents: &[Value],
        clusters: &BTreeMap<String, Labels>,
        lifetime: Duration,
    ) -> Result<String> {
        let mut transaction = self.begin_change().await?;
        let query = sqlx::query_scalar!(
            "INSERT INTO previews (documents, clusters, ends_at) VALUES ($1::text::json, $2, now() + make_interval(secs => $3))
             RETURNING id",
            Value::from(documents).to_string(),
            Json(clusters) as _,
            lifetime.as_secs_f64(),
        );
        let id = query.fetch_one(&mut *transaction).await?;
        fleet::announce(&mut transaction).await?;
        transaction.commit().await?;
        Ok(id)
    }

    /// Also deletes those whose time is up, which a replica that died has left. With no `id`, only those.
    pub async fn close_preview(&self, id: Option<&str>) -> Result<()> {
        self.change(sqlx::query!("DELETE FROM previews WHERE id = $1 OR ends_at < now()", id)).await
    }

    /// Does nothing if the preview is closed.
    pub async fn add_preview_page(&self, preview: &str, page: &[u8]) -> Result<()> {
        let query = sqlx::query!(
            "INSERT INTO preview_pages (preview, page) SELECT id, $2 FROM previews WHERE id = $1 FOR KEY SHARE",
            preview,
            page,
        );
        query.execute(&self.pool).await?;
        Ok(())
    }

    /// Returns the pages that have come since the last call.
    pub async fn take_preview_pages(&self, preview: &str) -> Result<Vec<Vec<u8>>> {
        let query =
            sqlx::query_scalar!("DELETE FROM preview_pages WHERE preview = $1 RETURNING page", preview);
        Ok(query.fetch_all(&self.pool).await?)
    }
}

pub(crate) async fn all(connection: &mut PgConnection) -> Result<Vec<StoredPreview>> {
    let query = sqlx::query!(
        r#"SELECT id, documents AS "documents: Json<Vec<Value>>", clusters AS "clusters: Json<BTreeMap<String, Labels>>",
                  ends_at AS "ends_at: SqlTime"
           FROM previews WHERE ends_at > now() ORDER BY id"#,
    );
    let query = query.map(|row| StoredPreview {
        id: row.id,
        documents: row.documents.0,
        clusters: row.clusters.0,
        ends_at: row.ends_at.into(),
    });
    Ok(query.fetch_all(connection).await?)
}
