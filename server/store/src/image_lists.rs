//! Lists and groups the images of the inventory.

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sqlx::types::Json;
use sqlx::{Postgres, Transaction};

use crate::reports::Rows;
use crate::time::SqlTime;
use crate::{Filter, ImageSigner, OpenFinding, Result, State, Store};

/// Narrows images and runs.
#[derive(Clone, Debug, Default)]
pub struct ImageFilter {
    pub place: Filter,
    pub state: Option<String>,
    /// This is part of a signer's name, issuer or key id, in any case.
    pub signer: Option<String>,
    /// This is part of REPOSITORY@DIGEST or of a tag, in any case. Only the list of images goes by it.
    pub text: Option<String>,
    /// This is the whole name of one image. Only the list of images goes by it.
    pub image: Option<String>,
}

pub struct ListedImage {
    pub image: String,
    pub tags: Vec<String>,
    pub signers: Vec<ImageSigner>,
    pub attestations: Vec<String>,
    pub state: String,
    pub workloads: i64,
    pub first_seen: Timestamp,
    pub last_seen: Option<Timestamp>,
    /// None until its signatures have been looked for.
    pub looked_up: Option<Timestamp>,
    pub fault: Option<String>,
    /// This many images match the filter, whatever the limit.
    pub matches: i64,
}

/// The images of one repository, registry or signer. The states count images.
#[derive(Deserialize)]
pub struct ImageGroup {
    pub name: String,
    pub kind: String,
    pub issuer: String,
    pub images: i64,
    pub workloads: i64,
    pub passing: i64,
    pub failing: i64,
    pub excepted: i64,
    pub uncovered: i64,
    pub unknown: i64,
}

impl Store {
    /// Those with the most workloads come first.
    pub async fn images(&self, filter: &ImageFilter, limit: Option<u32>) -> Result<Vec<ListedImage>> {
        let query = sqlx::query!(
            r#"WITH uses AS MATERIALIZED (
                   SELECT * FROM image_uses($1, $2, $3, $4, $5, $6)
                   WHERE $9::text IS NULL OR image = $9
               ), page AS MATERIALIZED (
                   SELECT image, sum(workloads)::bigint AS workloads, count(*) OVER () AS matches
                   FROM (SELECT DISTINCT image, image_set, workloads FROM uses) once
                   WHERE $8::text IS NULL OR image IN (
                       SELECT image FROM uses WHERE strpos(image, lower($8)) > 0 OR strpos(lower((repository || ':' || tag) COLLATE "C"), lower($8)) > 0
                   )
                   GROUP BY 1 ORDER BY 2 DESC, image COLLATE "C" LIMIT $7
               ), listed AS (
                   SELECT image, repository, digest, state, page.workloads, matches, array_remove(array_agg(DISTINCT tag), NULL) AS tags,
                          min(first_seen) AS first_seen, max(last_seen) AS last_seen, max(fault) AS fault
                   FROM page JOIN uses USING (image) GROUP BY 1, 2, 3, 4, 5, 6
               )
               SELECT image AS "image!", state::text AS "state!", workloads AS "workloads!", tags AS "tags!", fault, matches AS "matches!",
                      first_seen AS "first_seen!: SqlTime", last_seen AS "last_seen: SqlTime", looked_up_at AS "looked_up?: SqlTime",
                      ARRAY(
                          SELECT DISTINCT to_jsonb(s) FROM present_signatures s WHERE (s.repository, s.digest) = (l.repository, l.digest)
                      ) AS "signers!: Vec<Json<ImageSigner>>",
                      ARRAY(
                          SELECT DISTINCT predicate_type FROM signatures s
                          WHERE (s.repository, s.digest) = (l.repository, l.digest) AND predicate_type <> '' AND until IS NULL ORDER BY 1
                      ) AS "attestations!"
               FROM listed l LEFT JOIN images USING (repository, digest) ORDER BY workloads DESC, image COLLATE "C""#,
            filter.place.cluster,
            filter.place.namespace,
            filter.place.teams.as_deref(),
            filter.place.policy,
            filter.state,
            filter.signer,
            limit.map(i64::from),
            filter.text,
            filter.image,
        );
        let query = query.map(|row| ListedImage {
            matches: row.matches,
            image: row.image,
            tags: row.tags,
            signers: row.signers.into_iter().map(|Json(signer)| signer).collect(),
            attestations: row.attestations,
            state: row.state,
            workloads: row.workloads,
            first_seen: row.first_seen.into(),
            last_seen: row.last_seen.map(Into::into),
            looked_up: row.looked_up.map(Into::into),
            fault: row.fault,
        });
        Ok(query.fetch_all(&mut *self.begin_listing().await?).await?)
    }

    /// `by` is repository, registry or signer. An image counts for each of its signers.
    pub async fn image_groups(
        &self,
        filter: &ImageFilter,
        by: &str,
        limit: Option<u32>,
    ) -> Result<Vec<ImageGroup>> {
        let query = sqlx::query_scalar!(
            r#"WITH uses AS MATERIALIZED (
                   SELECT * FROM image_uses($1, $2, $3, $4, $5, $6)
               ), keyed AS MATERIALIZED (
                   SELECT CASE $7 WHEN 'registry' THEN split_part(repository, '/', 1) ELSE repository END AS name,
                          '' AS kind, '' AS issuer, image, image_set, state, workloads
                   FROM uses WHERE $7 <> 'signer'
                   UNION ALL
                   SELECT coalesce(s.name, CASE WHEN looked_up_at IS NULL THEN '(not looked up)' ELSE '(unsigned)' END),
                          coalesce(kind, ''), coalesce(issuer, ''), image, image_set, state, workloads
                   FROM uses LEFT JOIN present_signatures s USING (repository, digest) LEFT JOIN images USING (repository, digest)
                   WHERE $7 = 'signer'
               )
               SELECT to_json(g) AS "row!: Json<ImageGroup>" FROM (
                   SELECT * FROM (
                       SELECT name, kind, issuer, count(*) AS images,
                              count(*) FILTER (WHERE state = 'passing') AS passing, count(*) FILTER (WHERE state = 'failing') AS failing,
                              count(*) FILTER (WHERE state = 'excepted') AS excepted, count(*) FILTER (WHERE state = 'unknown') AS unknown,
                              count(*) FILTER (WHERE state = 'uncovered') AS uncovered
                       FROM (SELECT DISTINCT name, kind, issuer, image, state FROM keyed) once GROUP BY 1, 2, 3
                   ) by_state JOIN (
                       SELECT name, kind, issuer, sum(workloads) AS workloads
                       FROM (SELECT DISTINCT name, kind, issuer, image_set, workloads FROM keyed) once GROUP BY 1, 2, 3
                   ) by_set USING (name, kind, issuer)
                   ORDER BY workloads DESC, name COLLATE "C", kind, issuer LIMIT $8
               ) g"#,
            filter.place.cluster,
            filter.place.namespace,
            filter.place.teams.as_deref(),
            filter.place.policy,
            filter.state,
            filter.signer,
            by,
            limit.map(i64::from),
        );
        let groups = query.fetch_all(&mut *self.begin_listing().await?).await?;
        Ok(groups.into_iter().map(|Json(group)| group).collect())
    }

    /// Lists the workloads that pass a policy, or that none covers, with a row for each image.
    /// As in the figures, nothing in a stale cluster does either.
    pub async fn workloads_in_state(
        &self,
        filter: &Filter,
        state: State,
        limit: Option<u32>,
    ) -> Result<Vec<OpenFinding>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(f) AS "row!: Json<OpenFinding>" FROM (
                   SELECT DISTINCT c.name AS cluster, w.namespace, w.kind, w.name, w.api_version, w.uid, w.team,
                          coalesce(r.policy, '') AS policy, coalesce(m.reference, '') AS image,
                          coalesce(mode_in_force(r.mode, r.policy, n.statuses, c.call_failure), '') AS mode,
                          CASE WHEN $5 THEN 'passing' ELSE 'uncovered' END AS state
                   FROM workloads w JOIN clusters c ON c.id = w.cluster_id
                   LEFT JOIN native_statuses n ON n.cluster_id = c.id
                   LEFT JOIN results r ON r.workload_id = w.id
                   LEFT JOIN image_set_members m
                       ON m.image_set = w.image_set AND is_listed AND (r.policy IS NULL OR r.policy = ANY(m.policies))
                   WHERE ($1::text IS NULL OR c.name = $1) AND ($2::text IS NULL OR w.namespace = $2)
                     AND ($3::text[] IS NULL OR w.team = ANY($3)) AND ($4::text IS NULL OR r.policy = $4)
                     AND CASE WHEN $5 THEN r.state = 'passing' ELSE w.worst = 'uncovered' END
                     AND w.revision IS DISTINCT FROM -1 AND c.id NOT IN (SELECT id FROM cluster_staleness WHERE stale)
                   ORDER BY cluster, w.namespace, w.kind, w.name, policy, image LIMIT $6
               ) f"#,
            filter.cluster,
            filter.namespace,
            filter.teams.as_deref(),
            filter.policy,
            state == State::Passing,
            limit.map(i64::from),
        );
        self.rows(query).await
    }

    pub(crate) async fn listed_rows<T: DeserializeOwned + Send + Unpin + 'static>(
        &self,
        query: Rows<'_, T>,
    ) -> Result<Vec<T>> {
        let rows = query.fetch_all(&mut *self.begin_listing().await?).await?;
        Ok(rows.into_iter().map(|Json(row)| row).collect())
    }

    /// A plan for any filter would read every workload.
    pub(crate) async fn begin_listing(&self) -> Result<Transaction<'static, Postgres>> {
        let mut transaction = self.pool.begin().await?;
        let query = sqlx::query!("SELECT FROM set_config('plan_cache_mode', 'force_custom_plan', true)",);
        query.execute(&mut *transaction).await?;
        Ok(transaction)
    }
}
