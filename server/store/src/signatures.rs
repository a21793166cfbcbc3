//! What verifications have found attached to images, and the names by which signers are known.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;

use crate::time::SqlTime;
use crate::{Result, Store};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SignerKind {
    Key,
    Keyless,
    Notation,
}

/// What one verification has seen attached to an image.
pub struct SignatureSearch {
    /// This stands for what it has looked for, and where. What such a search saw before and not now is gone.
    pub scope: String,
    /// False where it has looked only for attestations, or only for Notation's signatures.
    pub is_for_signatures: bool,
    pub seen: Vec<SeenSignature>,
}

/// A signature or an attestation, as one search has seen it.
#[derive(Debug, Serialize)]
pub struct SeenSignature {
    pub id: String,
    /// None where it names no signer of this image.
    pub kind: Option<SignerKind>,
    /// This is empty for a signature of the image itself.
    pub predicate_type: String,
    /// This has the id of the key or trust root under which it verified, if it did.
    pub anchors: Vec<String>,
    pub verified: Option<VerifiedSignature>,
    pub is_beside_image: bool,
}

/// A field that is absent leaves what another authority has found of the same signature.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VerifiedSignature {
    pub key_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub issuer: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub claims: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signed_at: Option<Timestamp>,
    /// Set where it rests on a certificate being valid now.
    pub expires: Option<Timestamp>,
}

/// A key or a trust root that the fleet's documents have.
#[derive(Serialize)]
pub struct SignerName {
    pub id: String,
    pub terms: String,
    pub name: String,
}

/// Who signed an image, as a listing shows it.
#[derive(Clone, Debug, Deserialize)]
pub struct ImageSigner {
    pub kind: String,
    pub name: String,
    pub issuer: String,
    pub key_id: String,
    pub claims: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

/// A workload that runs an image whose last Notation signature ends soon.
#[derive(Deserialize)]
pub struct EndingSignature {
    pub cluster: String,
    pub namespace: String,
    pub kind: String,
    pub name: String,
    pub team: String,
    pub image: String,
    pub expires: Timestamp,
}

impl Store {
    /// An image that also has a signature which lasts longer, under the same stores, is left out.
    pub async fn ending_signatures(&self, before: Timestamp) -> Result<Vec<EndingSignature>> {
        let query = sqlx::query_scalar!(
            r#"WITH ending AS MATERIALIZED (
                   SELECT repository, digest, max(coalesce((verified ->> 'expires')::timestamptz, 'infinity')) AS expires
                   FROM named_signatures
                   WHERE is_applied AND until IS NULL AND kind = 'notation' AND (repository, digest) IN (
                       SELECT repository, digest FROM signatures
                       WHERE kind = 'notation' AND until IS NULL AND (verified ->> 'expires')::timestamptz BETWEEN now() AND $1
                   )
                   GROUP BY 1, 2, terms
               )
               SELECT to_json(r) AS "row!: Json<EndingSignature>" FROM (
                   SELECT c.name AS cluster, namespace, kind, r.name, team, repository || '@' || digest AS image, expires
                   FROM ending JOIN runs r USING (repository, digest) JOIN cluster_names c ON c.id = r.cluster_id
                   WHERE expires BETWEEN now() AND $1 AND holders <> '{}' AND state = 'passing'
               ) r"#,
            SqlTime(before) as _,
        );
        self.rows(query).await
    }

    /// An id that is not among `names` stays applied only if its terms are among `applied`.
    /// Does nothing if the fleet has moved on from `revision`.
    pub async fn save_signer_names(
        &self,
        revision: i64,
        names: &[SignerName],
        applied: &[String],
    ) -> Result<()> {
        let mut transaction = self.pool.begin().await?;
        let query = sqlx::query!("SELECT FROM pg_advisory_xact_lock('signer_names'::regclass::bigint)");
        query.execute(&mut *transaction).await?;
        let query = sqlx::query!(
            "WITH named AS (
                 SELECT DISTINCT ON (id) id, terms, name
                 FROM ROWS FROM (jsonb_to_recordset($2) AS (id text, terms text, name text)) WITH ORDINALITY
                 WHERE $1 = (SELECT revision FROM fleet) ORDER BY id, ordinality
             ), others AS (
                 UPDATE signer_names SET is_applied = NOT is_applied
                 WHERE is_applied <> (terms = ANY($3)) AND id NOT IN (SELECT id FROM named) AND $1 = (SELECT revision FROM fleet)
             )
             INSERT INTO signer_names SELECT *, true FROM named
             WHERE (id, terms, name, true) NOT IN (TABLE signer_names)
             ON CONFLICT (id) DO UPDATE SET terms = excluded.terms, name = excluded.name, is_applied = true",
            revision,
            Json(names) as _,
            applied,
        );
        query.execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }
}
