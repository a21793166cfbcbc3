//! The images of each workload, which workloads that are alike share as a set.

use serde::Serialize;
use sqlx::types::Json;

use crate::{Result, Scanned, State, Store};

/// One image of a workload.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct SetMember {
    /// This is the repository with the tag and the digest, so that each spelling comes to the same.
    pub reference: String,
    pub repository: String,
    pub tag: Option<String>,
    pub digest: Option<String>,
    pub state: State,
    pub policies: Vec<String>,
    /// False in a namespace that admission leaves alone.
    pub is_judged: bool,
    /// False for a template's tag that nothing has resolved, where a Pod shows its digest.
    pub is_listed: bool,
}

impl Store {
    /// Stores the sets that these workloads are about to point to, and keeps them from being pruned.
    pub(crate) async fn save_image_sets(&self, scanned: &[Scanned]) -> Result<()> {
        let sets: std::collections::BTreeMap<_, _> =
            scanned.iter().map(|workload| (&workload.image_set, &workload.members)).collect();
        let query = sqlx::query!(
            "WITH members AS (
                 SELECT s.key AS id, m.* FROM jsonb_each($1) s, ROWS FROM (jsonb_to_recordset(s.value) AS (
                     reference text, repository text, tag text, digest text, state state, policies text[],
                     is_judged boolean, is_listed boolean
                 )) WITH ORDINALITY m
                 WHERE NOT EXISTS (SELECT FROM image_sets WHERE id = s.key AND used_at > now() - interval '1 hour')
             ), named AS (
                 INSERT INTO image_references (reference, repository, tag, digest, first_seen)
                 SELECT DISTINCT ON (reference) reference, repository, tag, digest, coalesce((
                     SELECT min(first_seen) FROM image_references r WHERE (r.repository, r.digest) = (m.repository, m.digest)
                 ), (
                     SELECT first_seen FROM image_references r
                     WHERE r.reference = m.repository || ':' || m.tag AND r.found_digest = m.digest
                 ), now())
                 FROM members m ORDER BY reference ON CONFLICT DO NOTHING
             )
             INSERT INTO image_sets SELECT id, ordinality, reference, state, policies, is_judged, is_listed
             FROM members ORDER BY 1, 2 ON CONFLICT (id, position) DO UPDATE SET used_at = now()",
            Json(sets) as _,
        );
        query.execute(&self.pool).await?;
        Ok(())
    }

    /// Deletes the sets that no workload has had for a day, and what neither a set nor the record needs.
    pub async fn prune_images(&self) -> Result<()> {
        let query = sqlx::query!(
            "DELETE FROM image_sets WHERE ctid = ANY(ARRAY(
                 SELECT ctid FROM image_sets s
                 WHERE used_at < now() - interval '1 day' AND NOT EXISTS (SELECT FROM workloads WHERE image_set = s.id)
                 FOR UPDATE SKIP LOCKED
             ))",
        );
        query.execute(&self.pool).await?;
        let query = sqlx::query!(
            "DELETE FROM image_references r
             WHERE NOT EXISTS (SELECT FROM image_sets WHERE reference = r.reference)
               AND NOT EXISTS (SELECT FROM runs WHERE (repository, digest) = (r.repository, r.digest))",
        );
        query.execute(&self.pool).await?;
        let query = sqlx::query!(
            "DELETE FROM images i WHERE (looked_up_at IS NULL OR looked_up_at < now() - interval '30 days')
               AND NOT EXISTS (SELECT FROM evidence e WHERE (e.repository, e.digest) = (i.repository, i.digest))
               AND NOT EXISTS (SELECT FROM image_results r WHERE (r.repository, r.digest) = (i.repository, i.digest))
               AND NOT EXISTS (SELECT FROM image_references r WHERE (r.repository, coalesce(r.found_digest, r.digest)) = (i.repository, i.digest))
               AND NOT EXISTS (SELECT FROM runs r WHERE (r.repository, r.digest) = (i.repository, i.digest))",
        );
        query.execute(&self.pool).await?;
        Ok(())
    }
}
