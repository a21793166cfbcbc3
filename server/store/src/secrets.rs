//! Erases the stored versions of a Secret. Each leaves a row with its name, so history stays whole.

use countersign_policy::{DocumentId, Kind};

use crate::{Author, Result, Store, StoredDocument, fleet};

impl StoredDocument {
    /// Which Secret this was a version of, if it has been purged.
    pub fn purged_secret(&self) -> Option<DocumentId> {
        let purged = self.body.get("purged")?;
        // A param may have any field, but always has a kind.
        if self.body.get("kind").is_some() {
            return None;
        }
        let text = |field| purged.get(field)?.as_str().map(str::to_owned);
        Some(secret_id(text("namespace")?, text("name")?))
    }
}

impl Store {
    /// The Secrets of this name, deleted ones too, of which a version is stored.
    pub async fn stored_secrets(&self, name: &str) -> Result<Vec<DocumentId>> {
        let query = sqlx::query_scalar!(
            "SELECT DISTINCT namespace FROM documents WHERE kind = 'Secret' AND name = $1 AND NOT is_purged",
            name,
        );
        let namespaces = query.fetch_all(&self.pool).await?;
        Ok(namespaces.into_iter().map(|namespace| secret_id(namespace, name.to_owned())).collect())
    }

    /// Erases every version that is no longer in force, and records that as a revision.
    /// Returns the fleet's revision, and how many versions there were.
    pub async fn purge_secret(&self, author: &Author, id: &DocumentId) -> Result<(i64, u64)> {
        let mut transaction = self.begin_change().await?;
        // This locks the row, as every edit does first.
        let query = sqlx::query_scalar!("UPDATE fleet SET revision = revision + 1 RETURNING revision");
        let revision = query.fetch_one(&mut *transaction).await?;

        let query = sqlx::query!(
            "UPDATE documents
             SET is_purged = true, body = json_build_object('purged', json_build_object('namespace', namespace, 'name', name))
             WHERE (kind, namespace, name) = ('Secret', $1, $2) AND until IS NOT NULL AND NOT is_purged",
            id.namespace,
            id.name,
        );
        let erased = query.execute(&mut *transaction).await?;

        let query = sqlx::query!(
            "INSERT INTO revisions (number, author, message, action) VALUES ($1, $2, $3, $4)",
            revision,
            author.name,
            author.message,
            format!("purge {id}"),
        );
        query.execute(&mut *transaction).await?;
        fleet::announce(&mut transaction).await?;
        transaction.commit().await?;
        Ok((revision, erased.rows_affected()))
    }
}

fn secret_id(namespace: String, name: String) -> DocumentId {
    DocumentId { kind: Kind::Secret, param_kind: String::new(), namespace, name }
}
