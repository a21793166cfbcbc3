//! The images that wait for `discover`, which replicas share, and what `suggest` reads of its results.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use sqlx::types::Json;

use crate::time::SqlTime;
use crate::{ClusterId, Result, SignerKind, Store, StoredWorkload, VerifiedSignature};

/// An image as the inventory names it.
pub struct InventoryReference {
    pub reference: String,
    /// Some policy has verified one of its signatures.
    pub is_verified: bool,
}

/// The times are by the database's clock.
pub struct Lookup {
    pub reference: String,
    pub wanted_at: Timestamp,
    pub claimed_at: Timestamp,
    /// This is any one workload that has the image.
    pub workload: Option<StoredWorkload>,
}

/// The workloads that have the same images, and that admission judges.
#[derive(Deserialize)]
pub struct SurveyedSet {
    pub workloads: i64,
    pub images: Vec<SurveyedImage>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct SurveyedImage {
    pub repository: String,
    pub digest: Option<String>,
    pub is_covered: bool,
    pub is_looked_up: bool,
    /// These are the signatures of the image itself.
    pub signatures: Vec<SurveyedSignature>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct SurveyedSignature {
    pub kind: SignerKind,
    /// These stand for the applied keys and trust roots under which it verifies, in the image's own repository.
    pub terms: Vec<String>,
    pub verified: Option<VerifiedSignature>,
}

impl Store {
    pub async fn inventory_references(&self) -> Result<Vec<InventoryReference>> {
        let query = sqlx::query_as!(
            InventoryReference,
            r#"SELECT reference AS "reference!", bool_and(state = 'passing' AND (repository, digest) IN (
                   SELECT repository, digest FROM signatures WHERE verified IS NOT NULL AND until IS NULL
               )) IS TRUE AS "is_verified!"
               FROM image_set_members JOIN image_set_totals USING (image_set) GROUP BY 1"#,
        );
        Ok(query.fetch_all(&self.pool).await?)
    }

    pub async fn request_lookups(&self, references: &[String]) -> Result<()> {
        let query = sqlx::query!(
            "UPDATE image_references SET wanted_at = now()
             WHERE reference = ANY(ARRAY(SELECT reference FROM image_references WHERE reference = ANY($1) ORDER BY 1 FOR UPDATE))",
            references,
        );
        query.execute(&self.pool).await?;
        Ok(())
    }

    /// A lease that ends later than any could is from before the clock stepped back, and is not held.
    pub async fn claim_lookups(&self, limit: u32, lease: Duration) -> Result<Vec<Lookup>> {
        let query = sqlx::query!(
            r#"WITH claimed AS (
                   UPDATE image_references SET leased_until = now() + make_interval(secs => $2) WHERE reference = ANY(ARRAY(
                       SELECT reference FROM image_references
                       WHERE wanted_at IS NOT NULL AND leased_until NOT BETWEEN now() AND now() + make_interval(secs => 2 * $2::float8)
                       ORDER BY wanted_at LIMIT $1 FOR UPDATE SKIP LOCKED
                   )) RETURNING reference, wanted_at
               )
               SELECT reference, wanted_at AS "wanted_at!: SqlTime", now() AS "now!: SqlTime",
                      w.id AS "id?", w.cluster_id AS "cluster_id?: ClusterId", w.body AS "body?"
               FROM claimed LEFT JOIN LATERAL (
                   SELECT w.* FROM image_sets s, LATERAL (SELECT id, cluster_id, body FROM workloads WHERE image_set = s.id OFFSET 0) w
                   WHERE s.reference = claimed.reference LIMIT 1
               ) w ON true"#,
            i64::from(limit),
            lease.as_secs_f64(),
        );
        let query = query.map(|row| Lookup {
            reference: row.reference,
            wanted_at: row.wanted_at.into(),
            claimed_at: row.now.into(),
            workload: match (row.id, row.cluster_id, row.body) {
                (Some(id), Some(cluster_id), Some(body)) => Some(StoredWorkload { id, cluster_id, body }),
                _ => None,
            },
        });
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// With no `digest`, the one that was found before stays. One that was asked for again meanwhile waits on.
    pub async fn finish_lookup(
        &self,
        lookup: &Lookup,
        digest: Option<&str>,
        fault: Option<&str>,
    ) -> Result<()> {
        let query = sqlx::query!(
            "UPDATE image_references
             SET wanted_at = nullif(wanted_at, $2), leased_until = '-infinity', found_digest = coalesce($3, found_digest), fault = $4
             WHERE reference = $1",
            lookup.reference,
            SqlTime(lookup.wanted_at) as _,
            digest,
            fault,
        );
        query.execute(&self.pool).await?;
        Ok(())
    }

    /// Returns how many references wait for `discover`, and for how many others it has met a fault.
    pub async fn lookup_progress(&self) -> Result<(i64, i64)> {
        let query = sqlx::query!(
            r#"SELECT (SELECT count(*) FROM image_references WHERE wanted_at IS NOT NULL) AS "waiting!", (
                   SELECT count(*) FROM image_references r WHERE wanted_at IS NULL AND fault IS NOT NULL AND EXISTS (
                       SELECT FROM image_sets s JOIN workloads w ON w.image_set = s.id WHERE s.reference = r.reference
                   )
               ) AS "faults!""#,
        );
        let row = query.fetch_one(&self.pool).await?;
        Ok((row.waiting, row.faults))
    }

    pub async fn survey_images(&self) -> Result<Vec<SurveyedSet>> {
        let query = sqlx::query_scalar!(
            r#"SELECT json_build_object('workloads', workloads, 'images', json_agg(json_build_object(
                   'repository', repository, 'digest', digest, 'is_covered', policies <> '{}',
                   'is_looked_up', looked_up_at IS NOT NULL,
                   'signatures', ARRAY(
                       SELECT json_build_object('kind', kind, 'verified', verified, 'terms', ARRAY(
                           SELECT terms FROM signer_names WHERE id = ANY(anchors) AND is_applied AND is_beside_image
                       ))
                       FROM signatures s WHERE (s.repository, s.digest) = (m.repository, m.digest)
                         AND kind IS NOT NULL AND predicate_type = '' AND until IS NULL
                   )
               ))) AS "row!: Json<SurveyedSet>"
               FROM image_set_members m JOIN image_set_totals USING (image_set) LEFT JOIN images USING (repository, digest)
               WHERE is_judged GROUP BY image_set, workloads"#,
        );
        self.rows(query).await
    }
}
