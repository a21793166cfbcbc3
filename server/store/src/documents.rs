//! Documents and the revisions that change them.

use countersign_policy::{Document, DocumentId};
use countersign_workload::Labels;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use sqlx::types::Json;
use sqlx::{Postgres, Transaction};

use crate::document_updates::{self, DocumentUpdate, DocumentsVersion};
use crate::time::SqlTime;
use crate::{AuditedChange, Author, Cluster, ClusterId, Result, Store, clusters, fleet};

#[derive(Debug)]
pub struct StoredDocument {
    pub body: Value,
    /// The revision that wrote this version.
    pub since: i64,
    pub owner: String,
}

/// The current documents, which no one else can change until this is committed or dropped.
pub struct DocumentEdit {
    pub(crate) transaction: Transaction<'static, Postgres>,
    pub revision: i64,
}

pub struct Revision {
    pub number: i64,
    pub made_at: Timestamp,
    pub author: String,
    pub action: String,
    pub message: String,
    pub changes: Vec<RevisionChange>,
}

#[derive(Debug, Deserialize)]
pub struct RevisionChange {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub existed: bool,
    pub exists: bool,
}

/// A version of a document that a revision has written or ended.
pub struct RevisionVersion {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub is_written: bool,
    /// None for a Secret that has been purged.
    pub body: Option<Value>,
}

impl Store {
    /// Also returns what has changed since the caller's copy.
    pub async fn edit_documents(&self, known: DocumentsVersion) -> Result<(DocumentEdit, DocumentUpdate)> {
        let mut transaction = self.begin_change().await?;
        let query = sqlx::query_scalar!("SELECT revision FROM fleet FOR UPDATE");
        let revision = query.fetch_one(&mut *transaction).await?;
        let update = document_updates::read(&mut transaction, known, revision).await?;
        Ok((DocumentEdit { transaction, revision }, update))
    }

    /// Newest first. With `only`, there is at most that one.
    pub async fn revisions(&self, only: Option<i64>, limit: Option<u32>) -> Result<Vec<Revision>> {
        let query = sqlx::query!(
            r#"SELECT number, made_at AS "made_at: SqlTime", author, action, message, (
                   SELECT coalesce(jsonb_agg(c ORDER BY kind, namespace, name), '[]') FROM (
                       SELECT kind, namespace, name, bool_or(since < r.number) AS existed, bool_or(since = r.number) AS exists
                       FROM documents WHERE since = r.number OR until = r.number GROUP BY 1, 2, 3
                   ) c
               ) AS "changes!: Json<Vec<RevisionChange>>"
               FROM revisions r WHERE $2::bigint IS NULL OR number = $2 ORDER BY number DESC LIMIT $1"#,
            limit.map(i64::from),
            only,
        );
        let query = query.map(|row| Revision {
            number: row.number,
            made_at: row.made_at.into(),
            author: row.author,
            action: row.action,
            message: row.message,
            changes: row.changes.0,
        });
        Ok(query.fetch_all(&self.pool).await?)
    }

    pub async fn revision_versions(&self, revision: i64) -> Result<Vec<RevisionVersion>> {
        let query = sqlx::query_as!(
            RevisionVersion,
            r#"SELECT kind, namespace, name, since = $1 AS "is_written!", CASE WHEN NOT is_purged THEN body END AS body
               FROM documents WHERE since = $1 OR until = $1"#,
            revision,
        );
        Ok(query.fetch_all(&self.pool).await?)
    }
}

impl DocumentEdit {
    pub async fn documents_at(&mut self, revision: i64) -> Result<Vec<StoredDocument>> {
        let query = sqlx::query_as!(
            StoredDocument,
            "SELECT body, since, owner FROM documents WHERE since <= $1 AND (until IS NULL OR until > $1)",
            revision,
        );
        Ok(query.fetch_all(&mut *self.transaction).await?)
    }

    /// Their labels cannot change either until the edit ends.
    pub async fn clusters(&mut self) -> Result<Vec<Cluster>> {
        clusters::all(&mut self.transaction).await
    }

    /// New labels make no revision.
    pub async fn label_cluster(&mut self, cluster: ClusterId, labels: &Labels) -> Result<()> {
        let query =
            sqlx::query!("UPDATE clusters SET labels = $2 WHERE id = $1", cluster.0, Json(labels) as _);
        query.execute(&mut *self.transaction).await?;
        // Workloads may be scanned under labels that are gone again before any plan is stored for them.
        let query = sqlx::query!(
            "UPDATE scan_plans SET labels = '{}', images_basis = '' WHERE cluster_id = $1",
            cluster.0
        );
        query.execute(&mut *self.transaction).await?;
        fleet::announce(&mut self.transaction).await
    }

    /// A change of owner alone makes no revision.
    pub async fn set_owner(&mut self, id: &DocumentId, owner: &str) -> Result<()> {
        let query = sqlx::query!(
            "UPDATE documents SET owner = $4 WHERE (kind, namespace, name) = ($1, $2, $3) AND until IS NULL",
            id.kind_name(),
            id.namespace,
            id.name,
            owner,
        );
        query.execute(&mut *self.transaction).await?;
        Ok(())
    }

    /// Records a change that makes no revision.
    pub async fn record(&mut self, change: AuditedChange<'_>) -> Result<()> {
        change.record(&mut self.transaction).await
    }

    /// Makes one revision of the changes, or none if there are none. `written` has each document's
    /// owner. Returns the fleet's revision.
    pub async fn commit(
        mut self,
        author: &Author,
        action: &str,
        written: &[(&Document, &str)],
        deleted: &[&DocumentId],
    ) -> Result<i64> {
        if written.is_empty() && deleted.is_empty() {
            self.transaction.commit().await?;
            return Ok(self.revision);
        }
        let (revision, transaction) = (self.revision + 1, &mut *self.transaction);
        let query = sqlx::query!(
            "INSERT INTO revisions (number, author, message, action) VALUES ($1, $2, $3, $4)",
            revision,
            author.name,
            author.message,
            action,
        );
        query.execute(&mut *transaction).await?;

        // The written come first, so they pair up with their bodies.
        let ids: Vec<&DocumentId> =
            written.iter().map(|(document, _)| document.id()).chain(deleted.iter().copied()).collect();
        let kinds: Vec<&str> = ids.iter().map(|id| id.kind_name()).collect();
        let namespaces: Vec<&str> = ids.iter().map(|id| id.namespace.as_str()).collect();
        let names: Vec<&str> = ids.iter().map(|id| id.name.as_str()).collect();
        let query = sqlx::query!(
            "UPDATE documents SET until = $1
             WHERE until IS NULL AND (kind, namespace, name) IN (SELECT * FROM unnest($2::text[], $3::text[], $4::text[]))",
            revision,
            &kinds as &[&str],
            &namespaces as &[&str],
            &names as &[&str],
        );
        query.execute(&mut *transaction).await?;

        let owners: Vec<&str> = written.iter().map(|(_, owner)| *owner).collect();
        let bodies: Vec<String> = written.iter().map(|(document, _)| document.body().to_string()).collect();
        let query = sqlx::query!(
            "INSERT INTO documents (since, kind, namespace, name, owner, body)
             SELECT $1, kind, namespace, name, owner, body::json
             FROM unnest($2::text[], $3::text[], $4::text[], $5::text[], $6::text[]) d(kind, namespace, name, owner, body)
             WHERE body IS NOT NULL",
            revision,
            &kinds as &[&str],
            &namespaces as &[&str],
            &names as &[&str],
            &owners as &[&str],
            &bodies,
        );
        query.execute(&mut *transaction).await?;

        let query = sqlx::query!("UPDATE fleet SET revision = $1", revision);
        query.execute(&mut *transaction).await?;
        fleet::announce(transaction).await?;
        self.transaction.commit().await?;
        Ok(revision)
    }
}
