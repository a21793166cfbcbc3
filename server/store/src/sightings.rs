//! What admission and scans have seen running, and the transaction that folds it into the record.

use countersign_workload::Labels;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use sqlx::{Postgres, Transaction};

use crate::time::SqlTime;
use crate::{ClusterId, PastJob, Result, Run, State, Store};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sighting {
    pub time: Timestamp,
    pub cluster_id: ClusterId,
    pub namespace: String,
    pub kind: String,
    pub name: String,
    /// This tells a Job from the next of the same name. It may be empty.
    pub uid: String,
    pub team: String,
    /// Set where the inventory says that the workload runs these images now, and no others.
    pub workload_id: Option<i64>,
    pub namespace_labels: Option<Labels>,
    pub images: Vec<SeenImage>,
}

/// One image of a workload, with its verdict.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct SeenImage {
    pub repository: String,
    pub tag: Option<String>,
    pub digest: Option<String>,
    pub state: State,
    pub reason: String,
    pub exception: String,
    /// This says who broke glass for it, and why.
    pub break_glass: String,
    pub policies: Vec<String>,
    /// This is how a new Pod would name it. None where admission would not judge one.
    pub written: Option<String>,
}

/// The runs of one workload, or of the Pods and Jobs whose names differ only in a generated part.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Family {
    pub cluster_id: ClusterId,
    pub namespace: String,
    pub kind: String,
    pub family: String,
}

/// No other replica folds sightings until this is committed or dropped.
pub struct Folding {
    transaction: Transaction<'static, Postgres>,
    /// These are the oldest sightings, in order. They are gone once this is committed.
    pub sightings: Vec<Sighting>,
}

impl Store {
    /// Storing one again is harmless, since it folds into the same run.
    pub async fn add_sightings(&self, sightings: &[Sighting]) -> Result<()> {
        let query = sqlx::query!(
            "INSERT INTO sightings (time, cluster_id, namespace, kind, name, uid, team, namespace_labels, images)
             SELECT time, cluster_id, namespace, kind, name, uid, team, namespace_labels, images
             FROM jsonb_populate_recordset(NULL::sightings, $1)",
            Json(sightings) as _,
        );
        query.execute(&self.pool).await?;
        Ok(())
    }

    /// Takes sightings until they have `limit` images, counting an empty one as one. None if there is nothing to fold.
    pub async fn begin_folding(&self, limit: u32) -> Result<Option<Folding>> {
        let query = sqlx::query_scalar!(r#"SELECT min(id) IS NOT NULL AS "exists!" FROM sightings"#);
        if !query.fetch_one(&self.pool).await? {
            return Ok(None);
        }
        let mut transaction = self.pool.begin().await?;
        // The tables' statistics lag behind a first scan, and their indexes are always the way.
        let query = sqlx::query!(
            "SELECT FROM pg_advisory_xact_lock('sightings'::regclass::bigint) turn,
                 set_config('enable_seqscan', 'off', true) scans",
        );
        query.execute(&mut *transaction).await?;
        let query = sqlx::query_scalar!(
            r#"WITH oldest AS (
                   SELECT id, coalesce(sum(greatest(jsonb_array_length(images), 1)) OVER (
                       ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
                   ), 0) AS before
                   FROM (SELECT id, images FROM sightings ORDER BY id LIMIT $1) first
               ), taken AS (
                   DELETE FROM sightings WHERE id = ANY(ARRAY(SELECT id FROM oldest WHERE before < $1)) RETURNING *
               )
               SELECT to_json(taken) AS "row!: Json<Sighting>" FROM taken ORDER BY id"#,
            i64::from(limit),
        );
        let sightings = query.fetch_all(&mut *transaction).await?;
        Ok(Some(Folding { transaction, sightings: sightings.into_iter().map(|Json(row)| row).collect() }))
    }
}

impl Folding {
    /// Returns the runs of these families that go on, or were last seen since then.
    pub async fn runs(&mut self, families: &[&Family], since: Timestamp) -> Result<Vec<Run>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(r) AS "row!: Json<Run>"
               FROM jsonb_to_recordset($1) f(cluster_id bigint, namespace text, kind text, family text), LATERAL (
                   SELECT * FROM runs WHERE (cluster_id, namespace, kind, family) = (f.cluster_id, f.namespace, f.kind, f.family)
                     AND (holders <> '{}' OR last_seen >= $2) OFFSET 0
               ) r ORDER BY r.id"#,
            Json(families) as _,
            SqlTime(since) as _,
        );
        Ok(query.fetch_all(&mut *self.transaction).await?.into_iter().map(|Json(run)| run).collect())
    }

    /// A run with no id is new.
    pub async fn save_runs(&mut self, runs: &[&Run], deleted: &[i64]) -> Result<()> {
        let query = sqlx::query!(
            "WITH given AS (
                 SELECT * FROM jsonb_populate_recordset(NULL::runs, $1)
             ), deleted AS (
                 DELETE FROM runs WHERE id = ANY($2)
             ), changed AS (
                 UPDATE runs r SET name = g.name, team = g.team, policies = g.policies, since = g.since,
                                   last_seen = g.last_seen, holders = g.holders
                 FROM given g WHERE r.id = g.id AND r.id = ANY(ARRAY(SELECT id FROM given))
             )
             INSERT INTO runs (cluster_id, namespace, kind, family, name, team, repository, tag, digest, state, reason,
                               exception, break_glass, policies, since, last_seen, holders)
             SELECT cluster_id, namespace, kind, family, name, team, repository, tag, digest, state, reason,
                    exception, break_glass, policies, since, last_seen, holders
             FROM given WHERE id IS NULL",
            Json(runs) as _,
            deleted,
        );
        query.execute(&mut *self.transaction).await?;
        Ok(())
    }

    /// Returns what is remembered of the namespaces and repositories that these have run in.
    pub async fn past_jobs(&mut self, started: &[PastJob]) -> Result<Vec<PastJob>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(j) AS "row!: Json<PastJob>" FROM past_jobs j WHERE (cluster_id, namespace, repository) IN (
                   SELECT * FROM jsonb_to_recordset($1) k(cluster_id bigint, namespace text, repository text)
               )"#,
            Json(started) as _,
        );
        Ok(query.fetch_all(&mut *self.transaction).await?.into_iter().map(|Json(job)| job).collect())
    }

    /// Each is to be judged again. Readiness waits for that only where it has another image than before.
    pub async fn save_past_jobs(&mut self, jobs: &[PastJob]) -> Result<()> {
        let query = sqlx::query!(
            "INSERT INTO past_jobs AS old (cluster_id, namespace, repository, reference, digest, kind, name, uid, is_renamed, team,
                                           namespace_labels, last_start, earlier_start)
             SELECT cluster_id, namespace, repository, reference, digest, kind, name, uid, is_renamed, team,
                    namespace_labels, last_start, earlier_start
             FROM jsonb_populate_recordset(NULL::past_jobs, $1) WHERE cluster_id IN (SELECT id FROM clusters)
             ON CONFLICT (cluster_id, namespace, repository) DO UPDATE
             SET reference = excluded.reference, digest = excluded.digest, kind = excluded.kind, name = excluded.name,
                 uid = excluded.uid, is_renamed = excluded.is_renamed, team = excluded.team, namespace_labels = excluded.namespace_labels,
                 last_start = excluded.last_start, earlier_start = excluded.earlier_start,
                 due = now(), version = old.version + 1,
                 stamp = CASE WHEN (old.reference, old.digest) IS NOT DISTINCT FROM (excluded.reference, excluded.digest) THEN old.stamp END",
            Json(jobs) as _,
        );
        query.execute(&mut *self.transaction).await?;
        Ok(())
    }

    pub async fn commit(self) -> Result<()> {
        Ok(self.transaction.commit().await?)
    }
}
