//! Reads only the documents that have changed since a replica's copy.

use jiff::Timestamp;
use sqlx::PgConnection;

use crate::time::SqlTime;
use crate::{Result, StoredDocument};

/// Says which documents a copy has. The default stands for none.
#[derive(Clone, Copy, Default)]
pub struct DocumentsVersion {
    pub revision: i64,
    /// A database that was restored counts through the same numbers again, but at other times.
    made_at: Option<Timestamp>,
}

pub struct DocumentUpdate {
    pub version: DocumentsVersion,
    /// The copy is of another history, so `written` has every document.
    pub is_whole: bool,
    /// The kind, namespace and name of each document that was deleted or replaced.
    pub ended: Vec<[String; 3]>,
    pub written: Vec<StoredDocument>,
}

/// The caller keeps the documents from changing meanwhile, by a lock or a snapshot. `revision` is the fleet's.
pub(crate) async fn read(
    connection: &mut PgConnection,
    known: DocumentsVersion,
    revision: i64,
) -> Result<DocumentUpdate> {
    let query = sqlx::query!(
        r#"SELECT (SELECT made_at FROM revisions WHERE number = $1) AS "known?: SqlTime",
                  (SELECT made_at FROM revisions WHERE number = $2) AS "latest?: SqlTime""#,
        known.revision,
        revision,
    );
    let times = query.fetch_one(&mut *connection).await?;
    let version = DocumentsVersion { revision, made_at: times.latest.map(Into::into) };
    let is_whole = known.made_at.is_none() || known.made_at != times.known.map(Into::into);
    let mut update = DocumentUpdate { version, is_whole, ended: Vec::new(), written: Vec::new() };
    if is_whole {
        let query =
            sqlx::query_as!(StoredDocument, "SELECT body, since, owner FROM documents WHERE until IS NULL");
        update.written = query.fetch_all(connection).await?;
        return Ok(update);
    }

    // With both ends of each range, a plan that is made for any values still takes the indexes.
    let query = sqlx::query!(
        "SELECT kind, namespace, name, since, owner, CASE WHEN until IS NULL THEN body END AS body FROM documents
         WHERE (since > $1 AND since <= $2) OR (until > $1 AND until <= $2)
            OR (amended_at BETWEEN $1 AND $2 AND until IS NULL)",
        known.revision,
        revision,
    );
    for row in query.fetch_all(connection).await? {
        match row.body {
            Some(body) => update.written.push(StoredDocument { body, since: row.since, owner: row.owner }),
            None => update.ended.push([row.kind, row.namespace, row.name]),
        }
    }
    Ok(update)
}
