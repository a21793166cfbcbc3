//! The figures of `reporting`, counted over some teams' workloads alone.

use sqlx::types::Json;

use crate::{
    Adoption, ClusterId, EarlierAdoption, ExceptionUse, ImageToSign, PolicyQuiet, Readiness, Result, Store,
};

impl Store {
    /// As in `reporting.adoption`, what a stale cluster has is unknown, but for its failures.
    pub async fn team_adoption(
        &self,
        teams: &[String],
        dimension: &str,
        clusters: Option<&[ClusterId]>,
    ) -> Result<Vec<Adoption>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(a) AS "row!: Json<Adoption>" FROM (
                   SELECT CASE $2 WHEN 'cluster' THEN c.name ELSE t.name END AS name, sum(workloads) AS total,
                          coalesce(sum(workloads) FILTER (WHERE state = 'passing' AND NOT stale), 0) AS passing,
                          coalesce(sum(workloads) FILTER (WHERE state = 'failing'), 0) AS failing,
                          coalesce(sum(workloads) FILTER (WHERE state = 'excepted' AND NOT stale), 0) AS excepted,
                          coalesce(sum(workloads) FILTER (WHERE state = 'uncovered' AND NOT stale), 0) AS uncovered,
                          coalesce(sum(workloads) FILTER (WHERE state = 'unknown' OR (stale AND state <> 'failing')), 0) AS unknown,
                          bool_or(stale) AS stale
                   FROM team_tallies($1) t JOIN cluster_staleness c ON c.id = t.cluster_id
                   WHERE t.dimension = CASE $2 WHEN 'cluster' THEN 'fleet' ELSE $2 END AND ($3::bigint[] IS NULL OR c.id = ANY($3))
                   GROUP BY 1 ORDER BY 1
               ) a"#,
            teams,
            dimension,
            clusters as Option<&[ClusterId]>,
        );
        self.listed_rows(query).await
    }

    /// Returns the day that these teams' pace is measured from, under the name `fleet`.
    pub async fn earlier_team_adoption(&self, teams: &[String]) -> Result<Vec<EarlierAdoption>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(d) AS "row!: Json<EarlierAdoption>" FROM (
                   SELECT 'fleet' AS name, days_ago, sum(total) AS total, sum(passing) AS passing, sum(uncovered) AS uncovered
                   FROM pace_days WHERE dimension = 'team' AND name = ANY($1) GROUP BY 2 ORDER BY 2 DESC LIMIT 1
               ) d"#,
            teams,
        );
        self.rows(query).await
    }

    /// Each row is named by its day, oldest first.
    pub async fn team_trend(&self, teams: &[String], days: i32) -> Result<Vec<Adoption>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(h) AS "row!: Json<Adoption>" FROM (
                   SELECT day AS name, sum(total) AS total, sum(passing) AS passing, sum(failing) AS failing,
                          sum(excepted) AS excepted, sum(uncovered) AS uncovered, sum(unknown) AS unknown
                   FROM adoption_days
                   WHERE dimension = 'team' AND name = ANY($1) AND day > (now() AT TIME ZONE 'UTC')::date - $2::int
                   GROUP BY day ORDER BY day
               ) h"#,
            teams,
            days,
        );
        self.rows(query).await
    }

    /// There is a row only where the policy has judged a workload or a recurring Job of these teams.
    pub async fn team_readiness(&self, teams: &[String], policy: Option<&str>) -> Result<Vec<Readiness>> {
        let query = sqlx::query_scalar!(
            r#"WITH own AS (
                   SELECT c.name AS cluster, t.name AS policy,
                          coalesce(sum(workloads) FILTER (WHERE dimension = 'policy'), 0) AS total,
                          coalesce(sum(workloads) FILTER (WHERE mode = 'enforce'), 0) AS enforced,
                          coalesce(sum(workloads) FILTER (WHERE state = 'passing' AND NOT stale), 0) AS passing,
                          coalesce(sum(workloads) FILTER (WHERE dimension = 'policy' AND state = 'failing'), 0) AS failing,
                          coalesce(sum(workloads) FILTER (WHERE state = 'excepted' AND NOT stale), 0) AS excepted,
                          coalesce(sum(workloads) FILTER (WHERE dimension = 'blocking'), 0)::bigint AS restarts,
                          coalesce(sum(workloads) FILTER (WHERE dimension = 'job'), 0)::bigint AS jobs
                   FROM (
                       SELECT * FROM team_tallies($1) WHERE dimension IN ('policy', 'blocking')
                       UNION ALL SELECT cluster_id, 'job', unnest(blocks), '', 'failing', 1 FROM recurring_jobs WHERE team = ANY($1)
                   ) t JOIN cluster_staleness c ON c.id = t.cluster_id
                   GROUP BY 1, 2
               )
               SELECT to_json(r) AS "row!: Json<Readiness>" FROM (
                   SELECT policy, cluster, stale, own.total, own.passing, own.failing, own.excepted,
                          own.total - own.passing - own.failing - own.excepted AS unknown, restarts AS failing_restarts,
                          CASE WHEN mode <> 'mixed' THEN mode WHEN enforced = 0 THEN 'warn' WHEN enforced = own.total THEN 'enforce'
                               ELSE 'mixed' END AS mode,
                          restarts = 0 AND jobs = 0 AND doubts || pending || pending_jobs = '{}' AS ready,
                          denial_reasons(restarts, jobs) || ARRAY(
                              -- What a shim could not list may name any team's objects.
                              SELECT DISTINCT CASE WHEN starts_with(doubt, 'in the cluster ')
                                  THEN format('in the cluster %s, some objects could not be scanned', cluster) ELSE doubt END
                              FROM unnest(doubts) doubt
                          ) || pending || pending_jobs AS reasons
                   FROM own JOIN readiness_with_jobs USING (policy, cluster)
                   WHERE $2::text IS NULL OR policy = $2 ORDER BY policy, cluster
               ) r"#,
            teams,
            policy,
        );
        self.rows(query).await
    }

    pub async fn team_images_to_sign(&self, teams: &[String], limit: u32) -> Result<Vec<ImageToSign>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(i) AS "row!: Json<ImageToSign>" FROM (
                   SELECT name AS repository, sum(workloads) AS workloads, coalesce(sum(workloads) FILTER (WHERE mode = 'alone'), 0) AS fixes
                   FROM team_tallies($1) WHERE dimension = 'repository' GROUP BY 1 ORDER BY 3 DESC, 2 DESC, 1 LIMIT $2
               ) i"#,
            teams,
            i64::from(limit),
        );
        self.rows(query).await
    }

    /// Lists every exception, the soonest to expire first, with these teams' uses of it.
    pub async fn team_exception_uses(&self, teams: &[String]) -> Result<Vec<ExceptionUse>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(e) AS "row!: Json<ExceptionUse>" FROM (
                   SELECT name, policy, reason, expires, expired, expiring, coalesce(own.uses, 0) AS uses, own.last_used
                   FROM reporting.exceptions LEFT JOIN (
                       SELECT exception AS name, sum(events) AS uses, max(last_time) AS last_used FROM event_days
                       WHERE team = ANY($1) AND exception <> '' AND workload <> '' GROUP BY 1
                   ) own USING (name)
                   ORDER BY expires, name
               ) e"#,
            teams,
        );
        self.rows(query).await
    }

    /// Lists the policies that judge a workload of these teams, or have warned of or denied one.
    pub async fn team_policies(&self, teams: &[String]) -> Result<Vec<PolicyQuiet>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(p) AS "row!: Json<PolicyQuiet>" FROM (
                   SELECT policy, floor(extract(epoch FROM now() - max(last_warned)) / 86400)::bigint AS days_since_warned
                   FROM (
                       SELECT policy, CASE WHEN result = 'warn' THEN last_time END AS last_warned FROM event_days
                       WHERE team = ANY($1) AND workload <> ''
                       UNION ALL SELECT name, NULL FROM team_tallies($1) WHERE dimension = 'policy'
                   ) met
                   WHERE policy NOT IN ('', '*') GROUP BY 1 ORDER BY 1
               ) p"#,
            teams,
        );
        self.rows(query).await
    }

    /// Names the policies that [`Self::team_policies`] lists.
    pub async fn team_policy_names(&self, teams: &[String]) -> Result<Vec<String>> {
        let query = sqlx::query_scalar!(
            r#"SELECT policy AS "policy!" FROM event_days WHERE team = ANY($1) AND workload <> '' AND policy NOT IN ('', '*')
               UNION SELECT name FROM team_tallies($1) WHERE dimension = 'policy'"#,
            teams,
        );
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// How many workloads these teams have, and how many of them await a scan.
    pub async fn team_scan_progress(&self, teams: &[String]) -> Result<(i64, i64)> {
        let query = sqlx::query!(
            r#"SELECT count(*) AS "total!", count(*) FILTER (WHERE awaits_scan) AS "awaiting!"
               FROM reporting.workloads WHERE team = ANY($1)"#,
            teams,
        );
        let row = query.fetch_one(&self.pool).await?;
        Ok((row.total, row.awaiting))
    }

    /// Lists the clusters in which these teams have workloads, or have run one.
    pub async fn team_clusters(&self, teams: &[String]) -> Result<Vec<String>> {
        let query = sqlx::query_scalar!(
            "SELECT name FROM cluster_names WHERE id IN (
                 SELECT cluster_id FROM workloads WHERE team = ANY($1) UNION SELECT cluster_id FROM runs WHERE team = ANY($1)
             )",
            teams,
        );
        Ok(query.fetch_all(&self.pool).await?)
    }
}
