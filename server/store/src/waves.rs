//! The status of rollouts' waves, and the facts by which they go on or halt.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;

use crate::{ClusterId, Result, Store};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct WaveStatus {
    pub policy: String,
    pub position: usize,
    pub wave: String,
    pub state: WaveState,
    /// This is the end of its soak, or else the earliest that it can begin.
    pub until: Option<Timestamp>,
    pub late_since: Option<Timestamp>,
    pub clusters: Vec<String>,
    pub enforcing: Vec<String>,
    pub awaits_approval: bool,
    /// The plan has it wait for these.
    pub conditions: Vec<String>,
    pub holdups: Vec<Holdup>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WaveState {
    /// An earlier wave is not done.
    Pending,
    Waiting,
    /// Some of its clusters enforce.
    Running,
    Soaking,
    Done,
    Paused,
    Halted,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Holdup {
    /// This is empty unless `text` names a workload.
    pub team: String,
    pub text: String,
}

/// Whether a cluster enforces a policy as it was told to.
pub struct Enforcement {
    pub cluster: String,
    pub confirmed_revision: Option<i64>,
    /// Its API server has refused the native policy.
    pub is_refused: bool,
    /// Its API server cannot call the shim.
    pub is_unreached: bool,
}

pub struct WaveDenial {
    pub id: i64,
    pub cluster_id: ClusterId,
    pub namespace: String,
    pub kind: String,
    pub name: String,
    /// This is empty for a CEL policy.
    pub image: String,
}

impl WaveState {
    pub const ALL: [Self; 7] =
        [Self::Pending, Self::Waiting, Self::Running, Self::Soaking, Self::Done, Self::Paused, Self::Halted];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Soaking => "soaking",
            Self::Done => "done",
            Self::Paused => "paused",
            Self::Halted => "halted",
        }
    }
}

impl Store {
    /// Takes or renews the lease. One that ends later than any could is from before the clock stepped back.
    pub async fn lease_waves(&self, holder: &str, time: Duration) -> Result<bool> {
        let query = sqlx::query!(
            "UPDATE wave_lease SET holder = $1, until = now() + make_interval(secs => $2)
             WHERE holder = $1 OR until NOT BETWEEN now() AND now() + interval '10 minutes'",
            holder,
            time.as_secs_f64(),
        );
        Ok(query.execute(&self.pool).await?.rows_affected() > 0)
    }

    /// Replaces them all, unless another replica has the lease by now. Returns whether it did.
    pub async fn write_waves(&self, holder: &str, revision: i64, waves: &[WaveStatus]) -> Result<bool> {
        let mut transaction = self.pool.begin().await?;
        let claim = sqlx::query!("UPDATE wave_lease SET revision = $2 WHERE holder = $1", holder, revision);
        if claim.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Ok(false);
        }
        sqlx::query!("DELETE FROM waves").execute(&mut *transaction).await?;
        sqlx::query!(
            "INSERT INTO waves SELECT * FROM jsonb_populate_recordset(NULL::waves, $1)",
            Json(waves) as _
        )
        .execute(&mut *transaction)
        .await?;
        let policies = Vec::from_iter(waves.iter().map(|wave| wave.policy.as_str()));
        sqlx::query!("DELETE FROM wave_denials WHERE policy <> ALL($1)", &policies as &[&str])
            .execute(&mut *transaction)
            .await?;
        transaction.commit().await?;
        Ok(true)
    }

    pub async fn waves(&self) -> Result<Vec<WaveStatus>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(w) AS "row!: Json<WaveStatus>" FROM waves w ORDER BY policy, position"#
        );
        self.rows(query).await
    }

    pub async fn revision_of_waves(&self) -> Result<i64> {
        Ok(sqlx::query_scalar!("SELECT revision FROM wave_lease").fetch_one(&self.pool).await?)
    }

    pub async fn enforcement(&self, policy: &str) -> Result<Vec<Enforcement>> {
        let query = sqlx::query_as!(
            Enforcement,
            r#"SELECT name AS "cluster!", confirmed_revision, fault = 'refused' AS "is_refused!", fault = 'unreached' AS "is_unreached!"
               FROM cluster_progress, mode_in_force('', $1, statuses, call_failure) fault"#,
            policy,
        );
        Ok(query.fetch_all(&self.pool).await?)
    }

    pub async fn wave_denials(&self, policy: &str, limit: u32) -> Result<Vec<WaveDenial>> {
        let query = sqlx::query_as!(
            WaveDenial,
            r#"SELECT id, cluster_id AS "cluster_id: ClusterId", namespace, kind, name, image FROM wave_denials
               WHERE policy = $1 ORDER BY id LIMIT $2"#,
            policy,
            i64::from(limit),
        );
        Ok(query.fetch_all(&self.pool).await?)
    }

    pub async fn remove_wave_denials(&self, ids: &[i64]) -> Result<()> {
        sqlx::query!("DELETE FROM wave_denials WHERE id = ANY($1)", ids).execute(&self.pool).await?;
        Ok(())
    }

    /// Whether the record has the workload running this digest at that time, and never under an exception since.
    pub async fn ran_unexcepted(
        &self,
        denial: &WaveDenial,
        family: &str,
        digest: &str,
        time: Timestamp,
    ) -> Result<bool> {
        let query = sqlx::query_scalar!(
            r#"SELECT coalesce(bool_or(since <= at) AND NOT bool_or(state = 'excepted'), false) AS "ran!"
               FROM runs, CAST($6::text AS timestamptz) at
               WHERE (cluster_id, namespace, kind, family, digest) = ($1, $2, $3, $4, $5) AND (holders <> '{}' OR last_seen >= at)"#,
            denial.cluster_id.0,
            denial.namespace,
            denial.kind,
            family,
            digest,
            time.to_string(),
        );
        Ok(query.fetch_one(&self.pool).await?)
    }

    /// Whether the workload has failed the policy from before that time until now.
    pub async fn has_failed_since(&self, denial: &WaveDenial, policy: &str, time: Timestamp) -> Result<bool> {
        let query = sqlx::query_scalar!(
            r#"SELECT EXISTS (
                   SELECT FROM workloads w JOIN results r ON r.workload_id = w.id
                   WHERE (cluster_id, namespace, kind, name, policy) = ($1, $2, $3, $4, $5)
                     AND r.state = 'failing' AND r.since <= $6::text::timestamptz
               ) AS "has_failed!""#,
            denial.cluster_id.0,
            denial.namespace,
            denial.kind,
            denial.name,
            policy,
            time.to_string(),
        );
        Ok(query.fetch_one(&self.pool).await?)
    }
}
