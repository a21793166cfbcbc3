//! What has happened that a channel may want to hear of, and its way into the outbox.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use sqlx::{PgConnection, Postgres, Transaction};

use crate::time::SqlTime;
use crate::{DocumentEdit, Result, Store};

/// A part that a notice does not have is empty.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Notice {
    pub topic: String,
    pub team: String,
    pub cluster: String,
    pub namespace: String,
    pub kind: String,
    pub name: String,
    /// Notices about one thing are repeats of each other unless they differ in this.
    pub occasion: String,
    pub detail: String,
    /// It has happened this often.
    pub count: i64,
}

/// A notice for one channel.
#[derive(Serialize)]
pub struct ChannelItem<'a> {
    pub channel: &'a str,
    /// A repeat has the same key.
    pub key: String,
    pub notice: &'a Notice,
}

/// One replica's turn at sorting notices into channels.
pub struct NoticeSorting {
    transaction: Transaction<'static, Postgres>,
}

impl Store {
    pub async fn add_notices(&self, notices: &[Notice]) -> Result<()> {
        let mut transaction = self.pool.begin().await?;
        add(&mut transaction, notices).await?;
        Ok(transaction.commit().await?)
    }

    /// Lists the clusters whose shims were once heard from and are no longer, with when they last were.
    pub async fn silent_clusters(&self) -> Result<Vec<(String, Timestamp)>> {
        // A shim that sends no inventory is noted only every 30 seconds.
        let query = sqlx::query!(
            r#"SELECT name AS "name!", coalesce(whole_at, last_seen) AS "since!: SqlTime"
               FROM clusters LEFT JOIN inventories ON cluster_id = id
               WHERE coalesce(whole_at, last_seen + interval '1 minute') < now() - (SELECT stale_after FROM fleet)"#,
        );
        Ok(query.map(|row| (row.name, row.since.into())).fetch_all(&self.pool).await?)
    }

    /// None while another replica is at it, or if the caller's channels are not those of the fleet's revision.
    pub async fn sort_notices(&self, revision: i64) -> Result<Option<NoticeSorting>> {
        let mut transaction = self.pool.begin().await?;
        let query = sqlx::query_scalar!(
            r#"SELECT revision = $1 AND pg_try_advisory_xact_lock('notices'::regclass::bigint) AS "has_turn!" FROM fleet"#,
            revision,
        );
        let has_turn = query.fetch_one(&mut *transaction).await?;
        Ok(has_turn.then_some(NoticeSorting { transaction }))
    }
}

impl DocumentEdit {
    pub async fn add_notices(&mut self, notices: &[Notice]) -> Result<()> {
        add(&mut self.transaction, notices).await
    }
}

impl NoticeSorting {
    /// Takes the oldest. None is taken once there is a later revision, which may have more channels.
    pub async fn take(&mut self, revision: i64, limit: u32) -> Result<Vec<Notice>> {
        let query = sqlx::query_scalar!(
            r#"WITH taken AS (
                   DELETE FROM notices WHERE id = ANY(ARRAY(
                       SELECT id FROM notices WHERE $1 = (SELECT revision FROM fleet) ORDER BY id LIMIT $2
                   ))
                   RETURNING *
               )
               SELECT to_json(taken) AS "row!: Json<Notice>" FROM taken ORDER BY id"#,
            revision,
            i64::from(limit),
        );
        Ok(query.fetch_all(&mut *self.transaction).await?.into_iter().map(|Json(notice)| notice).collect())
    }

    /// A repeat only adds to its item's count.
    pub async fn add_items(&mut self, items: &[ChannelItem<'_>]) -> Result<()> {
        let query = sqlx::query!(
            "INSERT INTO channel_items AS old (channel, key, topic, team, notice, count)
             SELECT channel, key, notice ->> 'topic', notice ->> 'team', (array_agg(notice))[1], sum((notice -> 'count')::bigint)
             FROM jsonb_to_recordset($1) item(channel text, key text, notice jsonb) GROUP BY 1, 2, 3, 4
             ON CONFLICT (channel, key) DO UPDATE SET count = old.count + excluded.count, last_time = now()",
            Json(items) as _,
        );
        query.execute(&mut *self.transaction).await?;
        Ok(())
    }

    /// Makes one message for each channel, topic and team whose first item has waited for `gather_time`.
    pub async fn make_messages(&mut self, gather_time: Duration, most_listed: i32) -> Result<()> {
        let query = sqlx::query!(
            "WITH told AS (
                 UPDATE channel_items SET is_told = true WHERE NOT is_told AND (channel, topic, team) IN (
                     SELECT channel, topic, team FROM channel_items WHERE NOT is_told
                     GROUP BY 1, 2, 3 HAVING max(abs(extract(epoch FROM now() - first_time))) >= $1::float8
                 )
                 RETURNING *
             )
             INSERT INTO outbox (channel, topic, team, notices, total)
             SELECT channel, topic, team,
                    to_jsonb((array_agg(notice || jsonb_build_object('count', count) ORDER BY first_time, notice ->> 'name'))[1:$2]),
                    count(*)
             FROM told GROUP BY 1, 2, 3",
            gather_time.as_secs_f64(),
            most_listed,
        );
        query.execute(&mut *self.transaction).await?;
        Ok(())
    }

    /// Forgets the items that have not been repeated for `quiet_time`, and all that other channels had.
    pub async fn forget(&mut self, quiet_time: Duration, channels: &[&str]) -> Result<()> {
        let query = sqlx::query!(
            "WITH dropped AS (DELETE FROM outbox WHERE channel <> ALL($2))
             DELETE FROM channel_items WHERE channel <> ALL($2) OR (is_told AND last_time < now() - make_interval(secs => $1))",
            quiet_time.as_secs_f64(),
            channels as &[&str],
        );
        query.execute(&mut *self.transaction).await?;
        Ok(())
    }

    pub async fn commit(self) -> Result<()> {
        Ok(self.transaction.commit().await?)
    }
}

pub(crate) async fn add(transaction: &mut PgConnection, notices: &[Notice]) -> Result<()> {
    if notices.is_empty() {
        return Ok(());
    }
    let query = sqlx::query!(
        "INSERT INTO notices (topic, team, cluster, namespace, kind, name, occasion, detail, count)
         SELECT topic, team, cluster, namespace, kind, name, occasion, detail, count
         FROM jsonb_populate_recordset(NULL::notices, $1) WHERE has_channels()",
        Json(notices) as _,
    );
    query.execute(transaction).await?;
    Ok(())
}
