//! Lists for the web page. Each filter finds exactly the workloads that a figure counts.

use jiff::Timestamp;
use serde::Deserialize;
use sqlx::types::Json;

use crate::{Filter, OpenFinding, Result, Store, WorkloadKey};

#[derive(Clone, Debug, Default)]
pub struct WorkloadFilter {
    /// With a policy, `state` is the one under that policy.
    pub place: Filter,
    pub state: Option<String>,
    /// This is part of the name, the namespace or an image, in any case.
    pub text: Option<String>,
    /// This is REPOSITORY@DIGEST.
    pub image: Option<String>,
    /// They fail for want of a signature in this repository.
    pub unsigned: Option<String>,
    pub only: Option<Trouble>,
    pub named: Option<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// Its restart would be denied as things are.
    Denied,
    /// A fault keeps it from being checked.
    Unchecked,
    /// Nothing fails in it but the `unsigned` repository.
    OneSignature,
}

#[derive(Deserialize)]
pub struct ListedWorkload {
    pub cluster: String,
    pub namespace: String,
    pub kind: String,
    pub name: String,
    pub team: String,
    pub state: String,
    pub is_stale: bool,
    pub last_report: Option<Timestamp>,
    pub is_scanned: bool,
    /// These are the reason and the message of its worst finding.
    pub reason: Option<String>,
    pub message: Option<String>,
    pub since: Option<Timestamp>,
    /// This many match the filter, up to the `most` that was asked for.
    pub matches: usize,
}

/// In how many clusters a policy has one mode.
pub struct ModeCount {
    pub policy: String,
    pub mode: String,
    pub clusters: i64,
}

#[derive(Deserialize)]
pub struct PastRun {
    pub cluster: String,
    pub namespace: String,
    pub kind: String,
    pub name: String,
    pub state: String,
    pub since: Timestamp,
    pub until: Timestamp,
}

#[derive(Deserialize)]
pub struct ClusterReport {
    pub cluster: String,
    pub last_report: Option<Timestamp>,
    pub stale: bool,
}

impl Trouble {
    pub const ALL: [Self; 3] = [Self::Denied, Self::Unchecked, Self::OneSignature];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Denied => "denied",
            Self::Unchecked => "unchecked",
            Self::OneSignature => "one-signature",
        }
    }
}

impl Store {
    /// Looks at the first `most` that match, and returns `limit` of those from `offset` on.
    pub async fn workloads(
        &self,
        filter: &WorkloadFilter,
        most: u32,
        offset: u32,
        limit: u32,
    ) -> Result<Vec<ListedWorkload>> {
        let (kind, name) = filter.named.clone().unzip();
        // Each branch on a parameter is gone before planning, which leaves a test that an index can serve.
        let query = sqlx::query_scalar!(
            r#"WITH stale AS MATERIALIZED (
                   SELECT ARRAY(SELECT id FROM cluster_staleness WHERE stale) AS ids
               ), filtered AS NOT MATERIALIZED (
                   SELECT w.cluster_id, w.namespace, w.kind, w.name, w.image_set FROM workloads w
                   WHERE ($1::text IS NULL OR w.cluster_id = (SELECT id FROM clusters WHERE name = $1))
                     AND ($2::text IS NULL OR w.namespace = $2) AND ($3::text[] IS NULL OR w.team = ANY($3))
                     AND ($10::text IS NULL OR (w.kind = $10 AND w.name = $11))
                     AND CASE WHEN $4::text IS NOT NULL OR $5::text IS NULL THEN true
                              WHEN $5 = 'failing' THEN w.worst = 'failing'
                              WHEN $5 = 'unknown' THEN w.worst <> 'failing'
                                  AND (w.worst = 'unknown' OR w.revision < 0 OR w.cluster_id = ANY((SELECT ids FROM stale)::bigint[]))
                              ELSE w.revision IS DISTINCT FROM -1 AND w.cluster_id <> ALL((SELECT ids FROM stale)::bigint[])
                                  AND CASE $5 WHEN 'passing' THEN w.worst = 'passing' WHEN 'excepted' THEN w.worst = 'excepted'
                                              ELSE w.worst = 'uncovered' END END
                     AND ($4 IS NULL OR EXISTS (
                         SELECT FROM results r WHERE r.workload_id = w.id AND r.policy = $4
                           AND CASE WHEN $5 IS NULL THEN true
                                    WHEN $5 = 'failing' THEN r.state = 'failing'
                                    WHEN $5 = 'unknown' THEN r.state = 'unknown'
                                        OR (r.state <> 'failing' AND w.cluster_id = ANY((SELECT ids FROM stale)::bigint[]))
                                    ELSE w.cluster_id <> ALL((SELECT ids FROM stale)::bigint[])
                                        AND CASE $5 WHEN 'passing' THEN r.state = 'passing' WHEN 'excepted' THEN r.state = 'excepted'
                                                    ELSE false END END
                     ))
                     AND ($7::text IS NULL OR w.image_set = ANY(ARRAY(SELECT image_set FROM image_set_members WHERE image = $7 AND is_listed)))
                     AND ($8::text IS NULL OR (w.worst = 'failing' AND (
                         ('repository', $8, 'alone', 'failing')::tally_key = ANY(w.tallied)
                         OR ($9::text IS DISTINCT FROM 'one-signature' AND ('repository', $8, '', 'failing')::tally_key = ANY(w.tallied))
                     )))
                     AND ($9 IS DISTINCT FROM 'denied' OR (w.worst <> 'passing' AND ('denied', '', '', 'failing')::tally_key = ANY(w.tallied)))
                     AND ($9 IS DISTINCT FROM 'unchecked' OR w.id = ANY(ARRAY(
                         SELECT workload_id FROM results WHERE state = 'unknown' OR findings @? '$[*].unchecked_since'
                     )))
               ), sets AS MATERIALIZED (
                   SELECT DISTINCT id FROM image_sets WHERE $6::text IS NOT NULL AND strpos(lower(reference COLLATE "C"), lower($6)) > 0
               ), matching AS MATERIALIZED (
                   -- Apart from the search by image, that by name reads only an index.
                   (SELECT cluster_id, namespace, kind, name FROM filtered
                    WHERE $6::text IS NULL OR strpos(lower(name COLLATE "C"), lower($6)) > 0 OR strpos(namespace, lower($6)) > 0
                    ORDER BY 1, 2, 3, 4 LIMIT $12)
                   UNION
                   -- The workloads of a few images are looked up. Those of many soon turn up among all.
                   (SELECT cluster_id, namespace, kind, name FROM filtered
                    WHERE (SELECT count(*) FROM sets) BETWEEN 1 AND 2000 AND image_set = ANY(ARRAY(TABLE sets)))
                   UNION
                   (SELECT cluster_id, namespace, kind, name FROM filtered
                    WHERE (SELECT count(*) FROM sets) > 2000 AND (image_set IN (TABLE sets)) IS TRUE ORDER BY 1, 2, 3, 4 LIMIT $12)
                   ORDER BY 1, 2, 3, 4 LIMIT $12
               )
               SELECT to_json(listed) AS "row!: Json<ListedWorkload>" FROM (
                   SELECT c.name AS cluster, w.namespace, w.kind, w.name, w.team, s.stale AS is_stale, s.last_report,
                          w.revision IS DISTINCT FROM -1 AS is_scanned,
                          CASE WHEN judged.state = 'failing' THEN 'failing' WHEN s.stale OR w.revision < 0 THEN 'unknown'
                               ELSE judged.state::text END AS state,
                          worst.reason, worst.message, worst.since, (SELECT count(*) FROM matching) AS matches
                   FROM (SELECT * FROM matching ORDER BY cluster_id, namespace, kind, name OFFSET $13 LIMIT $14) page
                   JOIN workloads w USING (cluster_id, namespace, kind, name) JOIN clusters c ON c.id = w.cluster_id JOIN reporting.clusters s ON s.cluster = c.name
                   CROSS JOIN LATERAL (
                       SELECT coalesce((SELECT state FROM results WHERE workload_id = w.id AND policy = $4), w.worst) AS state
                   ) judged
                   LEFT JOIN LATERAL (
                       SELECT f.reason, f.message, r.since FROM results r, jsonb_to_recordset(r.findings) f(reason text, message text, state state)
                       WHERE r.workload_id = w.id AND ($4 IS NULL OR r.policy = $4) ORDER BY f.state DESC, r.policy LIMIT 1
                   ) worst ON true
                   ORDER BY w.cluster_id, w.namespace, w.kind, w.name
               ) listed"#,
            filter.place.cluster,
            filter.place.namespace,
            filter.place.teams.as_deref(),
            filter.place.policy,
            filter.state,
            filter.text,
            filter.image,
            filter.unsigned,
            filter.only.map(Trouble::as_str),
            kind,
            name,
            i64::from(most),
            i64::from(offset),
            i64::from(limit),
        );
        self.listed_rows(query).await
    }

    pub async fn findings_of(&self, cluster: &str, workload: &WorkloadKey) -> Result<Vec<OpenFinding>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(f) AS "row!: Json<OpenFinding>" FROM reporting.findings f
               WHERE (cluster, namespace, kind, name) = ($1, $2, $3, $4) ORDER BY policy, image"#,
            cluster,
            workload.namespace,
            workload.kind,
            workload.name,
        );
        self.rows(query).await
    }

    /// Names a workload's images as the list of images does.
    pub async fn images_of(&self, workload: i64) -> Result<Vec<String>> {
        let query = sqlx::query_scalar!(
            r#"SELECT image AS "image!" FROM workloads JOIN image_set_members USING (image_set) WHERE id = $1 AND is_listed"#,
            workload,
        );
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// Counts by the mode that is in force, among these clusters or all.
    pub async fn mode_counts(&self, clusters: Option<&[String]>) -> Result<Vec<ModeCount>> {
        let query = sqlx::query_as!(
            ModeCount,
            r#"SELECT policy AS "policy!", sum(clusters)::bigint AS "clusters!",
                      coalesce(mode_in_force(mode, policy, statuses, call_failure), 'off') AS "mode!"
               FROM (
                   -- Only a CEL policy has a status in its cluster.
                   SELECT policy, CASE WHEN confirmed_revision < since THEN earlier_mode ELSE mode END AS mode,
                          CASE WHEN is_cel THEN statuses END AS statuses, call_failure, count(*) AS clusters
                   FROM policy_modes JOIN (
                       SELECT id, confirmed_revision, statuses, call_failure FROM cluster_progress WHERE $1::text[] IS NULL OR name = ANY($1) OFFSET 0
                   ) c ON c.id = cluster_id
                   GROUP BY 1, 2, 3, 4
               ) alike
               GROUP BY 1, 3 ORDER BY 1, 3"#,
            clusters,
        );
        Ok(query.fetch_all(&self.pool).await?)
    }

    pub async fn cluster_reports(&self) -> Result<Vec<ClusterReport>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(c) AS "row!: Json<ClusterReport>" FROM (SELECT cluster, last_report, stale FROM reporting.clusters) c"#
        );
        self.rows(query).await
    }

    /// Lists the runs of an image that have ended, the last first.
    pub async fn past_runs(
        &self,
        repository: &str,
        digest: &str,
        teams: Option<&[String]>,
        limit: u32,
    ) -> Result<Vec<PastRun>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(r) AS "row!: Json<PastRun>" FROM (
                   SELECT c.name AS cluster, namespace, kind, r.name, state, since, last_seen AS until
                   FROM runs r JOIN cluster_names c ON c.id = r.cluster_id
                   WHERE (repository, digest) = ($1, $2) AND holders = '{}' AND ($3::text[] IS NULL OR team = ANY($3))
                   ORDER BY last_seen DESC LIMIT $4
               ) r"#,
            repository,
            digest,
            teams,
            i64::from(limit),
        );
        self.rows(query).await
    }
}
