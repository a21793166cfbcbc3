//! Stored verification results, and the leases that keep two replicas from making the same one.

use std::time::Duration;

use countersign_policy::{Evidence, Fingerprint};
use countersign_workload::{Digest, Repository};
use jiff::Timestamp;
use sqlx::types::Json;

use crate::time::SqlTime;
use crate::{Result, SignatureSearch, Store};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EvidenceKey {
    pub repository: Repository,
    pub digest: Digest,
    pub fingerprint: Fingerprint,
}

/// Ages are measured by the database's clock, so replicas need not agree on the time. If that clock
/// steps back, a time lies ahead of it, and counts as being that far behind.
pub struct StoredEvidence {
    pub evidence: Evidence,
    pub age: Duration,
}

/// What is kept under a key.
pub enum Kept {
    Nothing,
    /// Evidence that is larger than the caller has room for.
    Larger {
        bytes: usize,
    },
    Evidence(StoredEvidence),
}

/// How old evidence may be before it is made again.
#[derive(Clone, Copy)]
pub struct Freshness {
    pub pass: Duration,
    pub failure: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Claim {
    /// The caller verifies, then calls [`Store::save_evidence`] or [`Store::release`].
    Granted,
    /// Another replica is verifying, or has just finished.
    Taken,
}

impl Store {
    /// Fails on evidence that only a newer version can read.
    pub async fn evidence(&self, key: &EvidenceKey, up_to_bytes: usize) -> Result<Kept> {
        let query = sqlx::query!(
            r#"SELECT CASE WHEN bytes <= $4::bigint THEN evidence END AS "evidence?: Json<Evidence>", bytes AS "bytes!",
                      abs(extract(epoch FROM now() - verified_at))::float8 AS "age!"
               FROM evidence, octet_length(evidence::text) bytes
               WHERE (repository, digest, fingerprint) = ($1, $2, $3) AND evidence IS NOT NULL"#,
            key.repository.to_string(),
            key.digest.to_string(),
            key.fingerprint.as_bytes(),
            i64::try_from(up_to_bytes).unwrap_or(i64::MAX),
        );
        let Some(row) = query.fetch_optional(&self.pool).await? else { return Ok(Kept::Nothing) };
        let Some(Json(evidence)) = row.evidence else {
            return Ok(Kept::Larger { bytes: row.bytes.try_into().unwrap_or(usize::MAX) });
        };
        let age = Duration::try_from_secs_f64(row.age).unwrap_or_default();
        Ok(Kept::Evidence(StoredEvidence { evidence, age }))
    }

    /// Takes the lease, unless it is held or the evidence is fresh. A lease that ends later than any
    /// could is from before the clock stepped back, and is not held.
    pub async fn claim(&self, key: &EvidenceKey, lease: Duration, fresh: Freshness) -> Result<Claim> {
        let query = sqlx::query!(
            "INSERT INTO evidence AS e (repository, digest, fingerprint, leased_until)
             VALUES ($1, $2, $3, now() + make_interval(secs => $4))
             ON CONFLICT (repository, digest, fingerprint) DO UPDATE SET leased_until = excluded.leased_until
             WHERE (e.leased_until IS NULL OR e.leased_until NOT BETWEEN now() AND now() + make_interval(secs => 2 * $4))
               AND (e.verified_at IS NULL
                    OR abs(extract(epoch FROM now() - e.verified_at)) >= CASE WHEN e.passes THEN $5::float8 ELSE $6::float8 END)",
            key.repository.to_string(),
            key.digest.to_string(),
            key.fingerprint.as_bytes(),
            lease.as_secs_f64(),
            fresh.pass.as_secs_f64(),
            fresh.failure.as_secs_f64(),
        );
        Ok(if query.execute(&self.pool).await?.rows_affected() == 1 { Claim::Granted } else { Claim::Taken })
    }

    pub async fn extend_lease(&self, key: &EvidenceKey, lease: Duration) -> Result<()> {
        let query = sqlx::query!(
            "UPDATE evidence SET leased_until = now() + make_interval(secs => $4)
             WHERE (repository, digest, fingerprint) = ($1, $2, $3) AND leased_until IS NOT NULL",
            key.repository.to_string(),
            key.digest.to_string(),
            key.fingerprint.as_bytes(),
            lease.as_secs_f64(),
        );
        query.execute(&self.pool).await?;
        Ok(())
    }

    /// The signatures are stored with it, so that whatever passes by it has its signers in the record.
    /// Where this reverses what was known, the image's results are checked again before any other.
    pub async fn save_evidence(
        &self,
        key: &EvidenceKey,
        evidence: &Evidence,
        search: &SignatureSearch,
    ) -> Result<()> {
        let query = sqlx::query!(
            "WITH due AS (
                 UPDATE image_results SET due = '-infinity' WHERE id IN (
                     SELECT id FROM image_results WHERE (repository, digest) = ($1, $2) AND EXISTS (
                         SELECT FROM evidence WHERE (repository, digest, fingerprint) = ($1, $2, $3) AND passes <> $5
                     ) FOR UPDATE SKIP LOCKED
                 )
             )
             INSERT INTO evidence (repository, digest, fingerprint, evidence, passes, verified_at)
             SELECT $1, $2, $3, $4::text::json, $5, now() FROM save_signatures($1, $2, $6, $7, $8)
             ON CONFLICT (repository, digest, fingerprint) DO UPDATE
             SET evidence = excluded.evidence, passes = $5, verified_at = now(), leased_until = NULL",
            key.repository.to_string(),
            key.digest.to_string(),
            key.fingerprint.as_bytes(),
            serde_json::to_string(evidence).map_err(|error| sqlx::Error::Encode(error.into()))?,
            evidence.is_complete,
            search.scope,
            search.is_for_signatures,
            Json(&search.seen) as _,
        );
        query.execute(&self.pool).await?;
        Ok(())
    }

    /// Gives the lease back and leaves the evidence as it was.
    pub async fn release(&self, key: &EvidenceKey) -> Result<()> {
        let query = sqlx::query!(
            "UPDATE evidence SET leased_until = NULL WHERE (repository, digest, fingerprint) = ($1, $2, $3)",
            key.repository.to_string(),
            key.digest.to_string(),
            key.fingerprint.as_bytes(),
        );
        query.execute(&self.pool).await?;
        Ok(())
    }

    /// Deletes some of the evidence that is too old to be served, by the database's clock and by ours.
    /// Returns how many rows.
    pub async fn prune_evidence(&self, older_than: Duration) -> Result<u64> {
        let query = sqlx::query!(
            "DELETE FROM evidence WHERE ctid = ANY(ARRAY(
                 SELECT ctid FROM evidence
                 WHERE (leased_until IS NULL OR leased_until < now())
                   AND (verified_at IS NULL OR verified_at < least(now(), $2) - make_interval(secs => $1))
                 LIMIT 10000 FOR UPDATE SKIP LOCKED
             ))",
            older_than.as_secs_f64(),
            SqlTime(Timestamp::now()) as _,
        );
        Ok(query.execute(&self.pool).await?.rows_affected())
    }
}
