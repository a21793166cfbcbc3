//! Reads the views in `reporting`, and keeps their history.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sqlx::Postgres;
use sqlx::postgres::PgArguments;
use sqlx::query::QueryScalar;
use sqlx::types::Json;

use crate::time::SqlTime;
use crate::{Result, Store};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Counts {
    pub total: i64,
    pub passing: i64,
    pub failing: i64,
    pub excepted: i64,
    pub uncovered: i64,
    pub unknown: i64,
    pub stale: bool,
}

impl Counts {
    /// Each state with its count, in the order in which charts stack them.
    pub fn states(&self) -> [(&'static str, i64); 5] {
        let Self { passing, failing, excepted, uncovered, unknown, .. } = *self;
        [
            ("passing", passing),
            ("failing", failing),
            ("excepted", excepted),
            ("uncovered", uncovered),
            ("unknown", unknown),
        ]
    }
}

#[derive(Clone, Deserialize)]
pub struct Adoption {
    pub name: String,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct OpenFinding {
    pub cluster: String,
    pub namespace: String,
    pub kind: String,
    pub name: String,
    pub api_version: String,
    pub uid: String,
    pub team: String,
    pub policy: String,
    pub mode: String,
    pub container: String,
    pub image: String,
    pub reason: String,
    pub message: String,
    pub state: String,
    pub exception: String,
    /// None where it has only ever been unknown.
    pub since: Option<Timestamp>,
    pub verdict: String,
    pub denies_restart: bool,
    pub checked: Option<Timestamp>,
    /// A fault has kept it from being checked since `checked`.
    pub unchecked: bool,
    pub exception_ends: Option<Timestamp>,
}

/// Narrows findings and events.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub cluster: Option<String>,
    pub namespace: Option<String>,
    /// With None, any team will do. With an empty list, none will.
    pub teams: Option<Vec<String>>,
    pub policy: Option<String>,
}

impl Filter {
    pub fn has_team(&self, team: &str) -> bool {
        self.teams.as_ref().is_none_or(|teams| teams.iter().any(|own| own == team))
    }
}

#[derive(Deserialize)]
pub struct ImageToSign {
    pub repository: String,
    pub workloads: i64,
    pub fixes: i64,
}

#[derive(Deserialize)]
pub struct ExceptionUse {
    pub name: String,
    pub policy: String,
    pub reason: String,
    pub expires: Timestamp,
    pub expired: bool,
    pub expiring: bool,
    pub uses: i64,
    pub last_used: Option<Timestamp>,
}

#[derive(Deserialize)]
pub struct PolicyQuiet {
    pub policy: String,
    pub days_since_warned: Option<i64>,
}

pub(crate) type Rows<'a, T> = QueryScalar<'a, Postgres, Json<T>, PgArguments>;

impl Store {
    pub async fn adoption(&self, dimension: &str) -> Result<Vec<Adoption>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(a) AS "row!: Json<Adoption>"
               FROM reporting.adoption a WHERE dimension = $1 ORDER BY name"#,
            dimension,
        );
        self.rows(query).await
    }

    /// The fleet's figures, each named by its day, oldest first.
    pub async fn trend(&self, days: i32) -> Result<Vec<Adoption>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_jsonb(h) || jsonb_build_object('name', day) AS "row!: Json<Adoption>"
               FROM reporting.history h
               WHERE dimension = 'fleet' AND day > (now() AT TIME ZONE 'UTC')::date - $1::int ORDER BY day"#,
            days,
        );
        self.rows(query).await
    }

    pub async fn findings(
        &self,
        filter: &Filter,
        state: &str,
        limit: Option<u32>,
    ) -> Result<Vec<OpenFinding>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(f) AS "row!: Json<OpenFinding>"
               FROM (SELECT * FROM reporting.findings
               WHERE ($1::text IS NULL OR cluster = $1) AND ($2::text IS NULL OR namespace = $2)
                 AND ($3::text[] IS NULL OR team = ANY($3)) AND ($4::text IS NULL OR policy = $4) AND state = $5
               ORDER BY cluster, namespace, kind, name, policy, image LIMIT $6) f"#,
            filter.cluster,
            filter.namespace,
            filter.teams.as_deref(),
            filter.policy,
            state,
            limit.map(i64::from),
        );
        self.listed_rows(query).await
    }

    /// Pairs each of these exceptions with each team that relies on it now.
    pub async fn relying_teams(&self, exceptions: &[&str]) -> Result<Vec<(String, String)>> {
        let query = sqlx::query!(
            r#"SELECT DISTINCT exception AS "exception!", team AS "team!" FROM reporting.findings
               WHERE state = 'excepted' AND exception = ANY($1)"#,
            exceptions as &[&str],
        );
        Ok(query.fetch_all(&self.pool).await?.into_iter().map(|row| (row.exception, row.team)).collect())
    }

    pub async fn images_to_sign(&self, limit: u32) -> Result<Vec<ImageToSign>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(i) AS "row!: Json<ImageToSign>"
               FROM reporting.images_to_sign i ORDER BY fixes DESC, workloads DESC, repository LIMIT $1"#,
            i64::from(limit),
        );
        self.rows(query).await
    }

    /// The soonest to expire first.
    pub async fn exceptions(&self) -> Result<Vec<ExceptionUse>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(e) AS "row!: Json<ExceptionUse>"
               FROM reporting.exceptions e ORDER BY expires, name"#,
        );
        self.rows(query).await
    }

    pub async fn quiet_days(&self) -> Result<Vec<PolicyQuiet>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(p) AS "row!: Json<PolicyQuiet>"
               FROM reporting.policies p ORDER BY policy"#,
        );
        self.rows(query).await
    }

    /// Whether some workload is in a namespace, or of a team, with this name.
    pub async fn has_place(&self, dimension: &str, name: &str) -> Result<bool> {
        let query = sqlx::query_scalar!(
            r#"SELECT coalesce(sum(workloads), 0) > 0 AS "exists!" FROM tallies WHERE (dimension, cluster_id, name) = ($1, 0, $2)"#,
            dimension,
            name,
        );
        Ok(query.fetch_one(&self.pool).await?)
    }

    /// How many workloads there are, and how many of them await a scan.
    pub async fn scan_progress(&self) -> Result<(i64, i64)> {
        let query = sqlx::query!(
            r#"SELECT (SELECT coalesce(sum(total), 0)::bigint FROM reporting.adoption WHERE dimension = 'fleet') AS "total!",
                      (SELECT count(*) FROM reporting.workloads WHERE awaits_scan) AS "awaiting!""#,
        );
        let row = query.fetch_one(&self.pool).await?;
        Ok((row.total, row.awaiting))
    }

    /// Makes today's history what the figures are now. If another replica is doing so, leaves it to that.
    pub async fn record_history(&self) -> Result<()> {
        let mut transaction = self.pool.begin().await?;
        let lock = sqlx::query_scalar!(
            r#"SELECT pg_try_advisory_xact_lock('adoption_days'::regclass::bigint) AS "is_locked!""#,
        );
        if lock.fetch_one(&mut *transaction).await? {
            // By the later of two clocks, so that one that is behind overwrites no earlier day.
            let now = Timestamp::now();
            let query = sqlx::query!(
                "DELETE FROM adoption_days WHERE day = (greatest(now(), $1) AT TIME ZONE 'UTC')::date",
                SqlTime(now) as _,
            );
            query.execute(&mut *transaction).await?;
            let query = sqlx::query!(
                "INSERT INTO adoption_days
                 SELECT (greatest(now(), $1) AT TIME ZONE 'UTC')::date, dimension, name, total, passing, failing, excepted, uncovered, unknown
                 FROM reporting.adoption ON CONFLICT DO NOTHING",
                SqlTime(now) as _,
            );
            query.execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    pub async fn set_stale_after(&self, time: Duration) -> Result<()> {
        let query = sqlx::query!(
            "UPDATE fleet SET stale_after = make_interval(secs => $1)
             WHERE stale_after <> make_interval(secs => $1)",
            time.as_secs_f64(),
        );
        query.execute(&self.pool).await?;
        Ok(())
    }

    pub(crate) async fn rows<T: DeserializeOwned + Send + Unpin + 'static>(
        &self,
        query: Rows<'_, T>,
    ) -> Result<Vec<T>> {
        Ok(query.fetch_all(&self.pool).await?.into_iter().map(|Json(row)| row).collect())
    }
}
