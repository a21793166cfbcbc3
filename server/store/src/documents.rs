//! Documents and the revisions that change them.

use countersign_policy::{Document, DocumentId};
use serde_json::Value;
use sqlx::{PgConnection, Postgres, Transaction};

use crate::{Result, Store, fleet};

#[derive(Debug, sqlx::FromRow)]
pub struct StoredDocument {
    pub body: Value,
    /// The revision that wrote this version.
    pub since: i64,
}

/// The current documents, which no one else can change until this is committed or dropped.
pub struct DocumentEdit {
    transaction: Transaction<'static, Postgres>,
    pub revision: i64,
    pub documents: Vec<StoredDocument>,
}

impl Store {
    pub async fn edit_documents(&self) -> Result<DocumentEdit> {
        let mut transaction = self.pool.begin().await?;
        let revision =
            sqlx::query_scalar("SELECT revision FROM fleet FOR UPDATE").fetch_one(&mut *transaction).await?;
        let documents = current(&mut transaction).await?;
        Ok(DocumentEdit { transaction, revision, documents })
    }
}

impl DocumentEdit {
    /// Makes one revision of the changes, or none if there are none. Returns the fleet's revision.
    pub async fn commit(
        mut self,
        author: &str,
        written: &[&Document],
        deleted: &[&DocumentId],
    ) -> Result<i64> {
        if written.is_empty() && deleted.is_empty() {
            return Ok(self.revision);
        }
        let (revision, transaction) = (self.revision + 1, &mut *self.transaction);
        let query = sqlx::query("INSERT INTO revisions (number, author) VALUES ($1, $2)");
        query.bind(revision).bind(author).execute(&mut *transaction).await?;
        for id in written.iter().map(|document| document.id()).chain(deleted.iter().copied()) {
            let query = sqlx::query(
                "UPDATE documents SET until = $4 WHERE (kind, namespace, name) = ($1, $2, $3) AND until IS NULL",
            );
            query
                .bind(id.kind.as_str())
                .bind(&id.namespace)
                .bind(&id.name)
                .bind(revision)
                .execute(&mut *transaction)
                .await?;
        }
        for document in written {
            let id = document.id();
            sqlx::query("INSERT INTO documents (kind, namespace, name, since, body) VALUES ($1, $2, $3, $4, $5::json)")
                .bind(id.kind.as_str())
                .bind(&id.namespace)
                .bind(&id.name)
                .bind(revision)
                .bind(document.body().to_string())
                .execute(&mut *transaction)
                .await?;
        }
        sqlx::query("UPDATE fleet SET revision = $1").bind(revision).execute(&mut *transaction).await?;
        fleet::announce(transaction).await?;
        self.transaction.commit().await?;
        Ok(revision)
    }
}

pub(crate) async fn current(connection: &mut PgConnection) -> Result<Vec<StoredDocument>> {
    let query = sqlx::query_as(
        "SELECT body, since FROM documents WHERE until IS NULL ORDER BY kind, namespace, name",
    );
    Ok(query.fetch_all(connection).await?)
}
