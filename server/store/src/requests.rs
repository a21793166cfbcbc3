//! Teams' requests for exceptions.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use sqlx::PgConnection;
use sqlx::types::Json;

use crate::time::SqlTime;
use crate::{AuditedChange, DocumentEdit, Notice, Result, Store, notices};

pub struct NewRequest<'a> {
    pub name: &'a str,
    pub team: &'a str,
    /// This is the Exception that is asked for.
    pub body: &'a Value,
    pub expires: Timestamp,
    /// This stands for what is asked for.
    pub terms: &'a str,
    pub requester_id: &'a str,
}

#[derive(Deserialize)]
pub struct StoredRequest {
    pub name: String,
    pub team: String,
    pub body: Value,
    pub expires: Timestamp,
    pub requester: String,
    pub requester_id: String,
    pub requested_at: Timestamp,
    pub status: RequestStatus,
    pub answered_by: String,
    pub answer: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RequestStatus {
    Pending,
    Approved,
    Rejected,
    /// The end that it asked for has come, with no answer.
    Lapsed,
}

pub struct RequestAnswer<'a> {
    pub name: &'a str,
    pub status: RequestStatus,
    pub answered_by: &'a str,
    pub answer: &'a str,
}

impl RequestStatus {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Approved => "approved",
            Self::Rejected => "rejected",
            Self::Lapsed => "lapsed",
        }
    }
}

impl Store {
    /// Returns the name of the request, which is that of an earlier one if the same is waiting already.
    pub async fn add_request(
        &self,
        request: &NewRequest<'_>,
        change: AuditedChange<'_>,
        notice: Notice,
    ) -> Result<String> {
        let mut transaction = self.pool.begin().await?;
        mark_lapsed(&mut transaction).await?;
        let query = sqlx::query_scalar!(
            "INSERT INTO exception_requests (name, team, body, expires, terms, requester, requester_id)
             VALUES ($1, $2, $3::text::json, $4, $5, $6, $7)
             ON CONFLICT (terms) WHERE status = 'pending' DO UPDATE SET terms = $5 RETURNING name",
            request.name,
            request.team,
            request.body.to_string(),
            SqlTime(request.expires) as _,
            request.terms,
            change.author.name,
            request.requester_id,
        );
        let name = query.fetch_one(&mut *transaction).await?;
        if name == request.name {
            change.record(&mut transaction).await?;
            notices::add(&mut transaction, &[notice]).await?;
        }
        transaction.commit().await?;
        Ok(name)
    }

    /// Those that wait come first, and then the newest.
    pub async fn requests(
        &self,
        name: Option<&str>,
        teams: Option<&[String]>,
        most_closed: Option<u32>,
    ) -> Result<Vec<StoredRequest>> {
        let query = sqlx::query_scalar!(
            r#"WITH matching AS (
                   SELECT name, team, body, expires, requester, requester_id, requested_at, answered_by, answer,
                          CASE WHEN status = 'pending' AND expires <= now() THEN 'lapsed' ELSE status END AS status
                   FROM exception_requests WHERE ($1::text IS NULL OR name = $1) AND ($2::text[] IS NULL OR team = ANY($2))
               )
               SELECT to_json(r) AS "row!: Json<StoredRequest>" FROM (
                   SELECT * FROM matching WHERE status = 'pending'
                   UNION ALL (SELECT * FROM matching WHERE status <> 'pending' ORDER BY requested_at DESC LIMIT $3)
               ) r
               ORDER BY status <> 'pending', requested_at DESC"#,
            name,
            teams,
            most_closed.map(i64::from),
        );
        self.rows(query).await
    }
}

impl DocumentEdit {
    /// Returns false, and changes nothing, if the request is no longer waiting.
    pub async fn answer_request(&mut self, answer: &RequestAnswer<'_>) -> Result<bool> {
        let query = sqlx::query!(
            "UPDATE exception_requests SET status = $2, answered_by = $3, answer = $4
             WHERE name = $1 AND status = 'pending' AND expires > now()",
            answer.name,
            answer.status.as_str(),
            answer.answered_by,
            answer.answer,
        );
        Ok(query.execute(&mut *self.transaction).await?.rows_affected() > 0)
    }
}

async fn mark_lapsed(transaction: &mut PgConnection) -> Result<()> {
    let query = sqlx::query!(
        "UPDATE exception_requests SET status = 'lapsed' WHERE status = 'pending' AND expires <= now()"
    );
    query.execute(transaction).await?;
    Ok(())
}
