//! The last good copy of trust material.

use countersign_policy::Fingerprint;
use jiff::Timestamp;

use crate::time::SqlTime;
use crate::{Result, Store};

pub struct StoredMaterial {
    pub content: Vec<u8>,
    pub memory: String,
    pub fetched_at: Timestamp,
}

impl Store {
    pub async fn material(&self, source: Fingerprint) -> Result<Option<StoredMaterial>> {
        let query = sqlx::query_as!(
            StoredMaterial,
            r#"SELECT content, memory, fetched_at AS "fetched_at: SqlTime" FROM materials WHERE source = $1"#,
            source.as_bytes(),
        );
        Ok(query.fetch_optional(&self.pool).await?)
    }

    pub async fn save_material(&self, source: Fingerprint, content: &str, memory: &str) -> Result<()> {
        let query = sqlx::query!(
            "INSERT INTO materials (source, content, memory) VALUES ($1, $2, $3)
             ON CONFLICT (source) DO UPDATE SET content = $2, memory = $3, fetched_at = now()",
            source.as_bytes(),
            content.as_bytes(),
            memory,
        );
        query.execute(&self.pool).await?;
        Ok(())
    }
}
