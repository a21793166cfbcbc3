//! The messages that wait for their channels' receivers.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use sqlx::types::Json;

use crate::{Notice, Result, Store};

#[derive(Deserialize)]
pub struct Message {
    /// This is the same in each attempt, so that a receiver can tell a repeat.
    pub id: String,
    pub topic: String,
    pub team: String,
    /// These are the first of `total`.
    pub notices: Vec<Notice>,
    pub total: usize,
    pub made_at: Timestamp,
    pub failures: u32,
}

/// A channel with messages that could not be delivered.
#[derive(Deserialize)]
pub struct ChannelTrouble {
    pub channel: String,
    pub waiting: usize,
    pub since: Timestamp,
    pub last_failure: String,
}

impl Store {
    /// A message that is due later than any could be is from before the clock stepped back.
    pub async fn channels_with_due_messages(&self) -> Result<Vec<String>> {
        let query = sqlx::query_scalar!(
            "SELECT DISTINCT channel FROM outbox WHERE NOT is_given_up AND due NOT BETWEEN now() AND now() + interval '10 minutes'"
        );
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// Leases the channel's oldest message that is due.
    pub async fn claim_message(&self, channel: &str, lease: Duration) -> Result<Option<Message>> {
        let query = sqlx::query_scalar!(
            r#"UPDATE outbox SET due = now() + make_interval(secs => $2) WHERE id = (
                   SELECT id FROM outbox WHERE channel = $1 AND NOT is_given_up
                     AND due NOT BETWEEN now() AND now() + interval '10 minutes'
                   ORDER BY made_at LIMIT 1 FOR UPDATE SKIP LOCKED
               )
               RETURNING to_json(outbox) AS "row!: Json<Message>""#,
            channel,
            lease.as_secs_f64(),
        );
        Ok(query.fetch_optional(&self.pool).await?.map(|Json(message)| message))
    }

    /// Those that were given up go with it, since the channel works again.
    pub async fn remove_message(&self, channel: &str, id: &str) -> Result<()> {
        let query =
            sqlx::query!("DELETE FROM outbox WHERE channel = $1 AND (id = $2 OR is_given_up)", channel, id);
        query.execute(&self.pool).await?;
        Ok(())
    }

    /// Only the last one that is given up is kept.
    pub async fn give_up_message(&self, channel: &str, id: &str, failure: &str) -> Result<()> {
        let query = sqlx::query!(
            "WITH earlier AS (DELETE FROM outbox WHERE channel = $1 AND is_given_up)
             UPDATE outbox SET is_given_up = true, failures = failures + 1, last_failure = $3 WHERE id = $2",
            channel,
            id,
            failure,
        );
        query.execute(&self.pool).await?;
        Ok(())
    }

    pub async fn retry_message(&self, id: &str, after: Duration, failure: &str) -> Result<()> {
        let query = sqlx::query!(
            "UPDATE outbox SET due = now() + make_interval(secs => $2), failures = failures + 1, last_failure = $3 WHERE id = $1",
            id,
            after.as_secs_f64(),
            failure,
        );
        query.execute(&self.pool).await?;
        Ok(())
    }

    pub async fn channel_troubles(&self) -> Result<Vec<ChannelTrouble>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(t) AS "row!: Json<ChannelTrouble>" FROM (
                   SELECT channel, count(*) AS waiting, min(made_at) AS since,
                          (array_agg(last_failure ORDER BY made_at DESC) FILTER (WHERE failures > 0))[1] AS last_failure
                   FROM outbox GROUP BY 1 HAVING max(failures) > 0
               ) t"#,
        );
        self.rows(query).await
    }
}
