//! Who changed what and why, and what has been let past the policies.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use sqlx::PgConnection;
use sqlx::types::Json;

use crate::time::SqlTime;
use crate::{Filter, Result, Store, fleet};

/// Who makes a change, and what they say of it.
#[derive(Clone, Debug)]
pub struct Author {
    pub name: String,
    pub message: String,
}

/// A change that makes no revision.
#[derive(Clone, Copy)]
pub struct AuditedChange<'a> {
    pub author: &'a Author,
    pub action: &'a str,
    pub subject: &'a str,
}

#[derive(Deserialize)]
pub struct AuditEntry {
    pub time: Timestamp,
    pub actor: String,
    pub action: String,
    pub subject: String,
    pub message: String,
    pub revision: Option<i64>,
}

/// One version of an Exception that is in force no longer.
pub struct PastException {
    pub body: Value,
    pub reason: String,
    pub author: String,
    pub since: Timestamp,
    pub until: Timestamp,
    /// This is expired, deleted or replaced.
    pub status: String,
    /// These are the teams whose workloads it has let in.
    pub teams: Vec<String>,
}

#[derive(Deserialize)]
pub struct BreakGlassGrant {
    pub cluster: String,
    pub namespace: String,
    pub kind: String,
    pub name: String,
    pub team: String,
    pub username: String,
    pub reason: String,
    pub since: Timestamp,
    pub expires: Timestamp,
}

impl Author {
    /// The service makes the change by itself. No token can have this name.
    pub fn service() -> Self {
        Self { name: "(service)".to_owned(), message: String::new() }
    }
}

impl AuditedChange<'_> {
    pub(crate) async fn record(self, connection: &mut PgConnection) -> Result<()> {
        let query = sqlx::query!(
            "INSERT INTO audit_entries (actor, action, subject, message) VALUES ($1, $2, $3, $4)",
            self.author.name,
            self.action,
            self.subject,
            self.author.message,
        );
        query.execute(connection).await?;
        Ok(())
    }
}

impl Store {
    /// Makes a change to the fleet and records it, both or neither. What changes no row is not recorded.
    pub(crate) async fn audited_change(
        &self,
        query: sqlx::query::Query<'_, sqlx::Postgres, sqlx::postgres::PgArguments>,
        change: AuditedChange<'_>,
    ) -> Result<()> {
        let mut transaction = self.begin_change().await?;
        if query.execute(&mut *transaction).await?.rows_affected() > 0 {
            fleet::announce(&mut transaction).await?;
            change.record(&mut transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Newest first.
    pub async fn audit(
        &self,
        since: Option<Timestamp>,
        text: Option<&str>,
        limit: Option<u32>,
    ) -> Result<Vec<AuditEntry>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(a) AS "row!: Json<AuditEntry>" FROM (
                   SELECT * FROM reporting.audit WHERE time >= coalesce($1, '-infinity'::timestamptz)
                     AND ($3::text IS NULL OR strpos(lower(concat_ws(' ', actor, action, subject, message)), lower($3)) > 0)
                   ORDER BY time DESC, revision DESC LIMIT $2
               ) a"#,
            since.map(SqlTime) as _,
            limit.map(i64::from),
            text,
        );
        self.rows(query).await
    }

    /// The last to end comes first.
    pub async fn past_exceptions(&self) -> Result<Vec<PastException>> {
        let query = sqlx::query!(
            r#"SELECT body AS "body!", reason AS "reason!", author AS "author!", since AS "since!: SqlTime",
                      until AS "until!: SqlTime", status AS "status!", coalesce(used.teams, '{}') AS "teams!"
               FROM past_exception_versions x LEFT JOIN (
                   SELECT exception, array_agg(DISTINCT team) AS teams FROM event_days
                   WHERE exception <> '' AND workload <> '' GROUP BY 1
               ) used ON used.exception = x.name
               ORDER BY until DESC, name"#,
        );
        let query = query.map(|row| PastException {
            body: row.body,
            reason: row.reason,
            author: row.author,
            since: row.since.into(),
            until: row.until.into(),
            status: row.status,
            teams: row.teams,
        });
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// The soonest to end comes first. A grant is for every policy.
    pub async fn break_glass_grants(&self, filter: &Filter) -> Result<Vec<BreakGlassGrant>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(g) AS "row!: Json<BreakGlassGrant>" FROM reporting.break_glass g
               WHERE ($1::text IS NULL OR cluster = $1) AND ($2::text IS NULL OR namespace = $2) AND ($3::text[] IS NULL OR team = ANY($3))
               ORDER BY expires"#,
            filter.cluster,
            filter.namespace,
            filter.teams.as_deref(),
        );
        self.rows(query).await
    }
}
