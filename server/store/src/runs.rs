//! The record of which digest ran in which workload, and of when clusters were silent.

use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;

use crate::time::SqlTime;
use crate::{Family, ImageFilter, ImageSigner, Result, SeenImage, Store};

/// One image in one workload, for as long as its verdict stays the same.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    /// None until it is stored.
    pub id: Option<i64>,
    #[serde(flatten)]
    pub family: Family,
    pub name: String,
    pub team: String,
    #[serde(flatten)]
    pub image: SeenImage,
    pub since: Timestamp,
    pub last_seen: Timestamp,
    /// These are the ids of the workloads that run it now.
    pub holders: Vec<i64>,
}

#[derive(Deserialize)]
pub struct ListedRun {
    pub id: i64,
    pub cluster: String,
    pub namespace: String,
    pub kind: String,
    pub name: String,
    pub team: String,
    pub image: String,
    pub tag: Option<String>,
    pub signers: Vec<ImageSigner>,
    pub attestations: Vec<String>,
    pub state: String,
    pub reason: String,
    pub exception: String,
    pub break_glass: String,
    pub since: Timestamp,
    /// None while it runs.
    pub until: Option<Timestamp>,
}

#[derive(Deserialize)]
pub struct Silence {
    pub cluster: String,
    pub since: Timestamp,
    /// None while it lasts.
    pub until: Option<Timestamp>,
}

impl Store {
    /// A page of the runs that overlap `period`, in order of `id`, each with the signers that it had by then.
    pub async fn runs(
        &self,
        filter: &ImageFilter,
        period: &Range<Timestamp>,
        after: i64,
        limit: u32,
    ) -> Result<Vec<ListedRun>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(listed) AS "row!: Json<ListedRun>" FROM (
                   SELECT r.id, c.name AS cluster, namespace, kind, r.name, team, tag, state, reason, exception, break_glass, since,
                          repository || coalesce('@' || digest, ':' || tag) AS image, signers,
                          CASE WHEN holders = '{}' THEN last_seen END AS until,
                          ARRAY(
                              SELECT DISTINCT predicate_type FROM signatures s WHERE (s.repository, s.digest) = (r.repository, r.digest)
                                AND predicate_type <> '' AND s.since < $8 AND (s.until IS NULL OR s.until >= $7) ORDER BY 1
                          ) AS attestations
                   FROM runs r JOIN cluster_names c ON c.id = r.cluster_id, LATERAL (
                       SELECT coalesce(jsonb_agg(DISTINCT to_jsonb(s) - 'since' - 'until'), '[]') AS signers,
                              bool_or(strpos(lower(concat_ws(' ', s.name, issuer, key_id)), lower($6)) > 0) AS has_signer
                       FROM run_signatures s WHERE run = r.id AND s.since < $8 AND (s.until IS NULL OR s.until >= $7)
                   ) signed
                   WHERE r.id > $9 AND since < $8 AND (holders <> '{}' OR last_seen >= $7)
                     AND ($1::text IS NULL OR c.name = $1) AND ($2::text IS NULL OR namespace = $2) AND ($3::text[] IS NULL OR team = ANY($3))
                     AND ($4::text IS NULL OR $4 = ANY(policies)) AND ($5::text IS NULL OR state::text = $5)
                     AND ($6::text IS NULL OR has_signer)
                   ORDER BY r.id LIMIT $10
               ) listed"#,
            filter.place.cluster,
            filter.place.namespace,
            filter.place.teams.as_deref(),
            filter.place.policy,
            filter.state,
            filter.signer,
            SqlTime(period.start) as _,
            SqlTime(period.end) as _,
            after,
            i64::from(limit),
        );
        self.rows(query).await
    }

    pub async fn silences(&self, cluster: Option<&str>, period: &Range<Timestamp>) -> Result<Vec<Silence>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(s) AS "row!: Json<Silence>" FROM reporting.silences s
               WHERE ($1::text IS NULL OR cluster = $1) AND since < $3 AND (until IS NULL OR until > $2) ORDER BY cluster, since"#,
            cluster,
            SqlTime(period.start) as _,
            SqlTime(period.end) as _,
        );
        self.rows(query).await
    }

    /// Returns when the record begins, if it lacks some of the period for that.
    pub async fn record_start(&self, period: &Range<Timestamp>) -> Result<Option<Timestamp>> {
        let query = sqlx::query_scalar!(
            r#"SELECT time AS "time: SqlTime" FROM record_start WHERE time >= $2 OR (is_cut AND time > $1)"#,
            SqlTime(period.start) as _,
            SqlTime(period.end) as _,
        );
        Ok(query.fetch_optional(&self.pool).await?.map(Into::into))
    }

    /// Deletes some of the runs that ended this long ago, by the database's clock and by ours. Returns how many.
    pub async fn prune_runs(&self, older_than: Duration) -> Result<u64> {
        let query = sqlx::query!(
            "WITH cut AS (
                 SELECT least(now(), $2) - make_interval(secs => $1) AS time
             ), started AS (
                 UPDATE record_start SET time = (TABLE cut), is_cut = true WHERE time < (TABLE cut)
             ), silent AS (
                 DELETE FROM silences WHERE ctid = ANY(ARRAY(SELECT ctid FROM silences WHERE until < (TABLE cut) FOR UPDATE SKIP LOCKED))
             ), forgotten AS (
                 DELETE FROM past_jobs WHERE id = ANY(ARRAY(
                     SELECT id FROM past_jobs WHERE last_start < least(now(), $2) - interval '14 days' FOR UPDATE SKIP LOCKED
                 ))
             )
             DELETE FROM runs WHERE id = ANY(ARRAY(
                 SELECT id FROM runs WHERE holders = '{}' AND last_seen < (TABLE cut) LIMIT 10000 FOR UPDATE SKIP LOCKED
             ))",
            older_than.as_secs_f64(),
            SqlTime(Timestamp::now()) as _,
        );
        Ok(query.execute(&self.pool).await?.rows_affected())
    }
}
