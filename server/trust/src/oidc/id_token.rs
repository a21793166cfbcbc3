//! Checks an ID token: its algorithm, signature, issuer, audience and times.

use countersign_policy::{Claims, has_audience};
use jiff::{SignedDuration, Timestamp};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Header, Validation};
use serde_json::Value;

use super::Issuer;

const MAX_TOKEN_BYTES: usize = 32 << 10;
/// The issuer's clock may be this far ahead of ours.
const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_secs(60);

/// A token as it came. What it says serves only to choose who checks it.
pub struct Unverified<'a> {
    text: &'a str,
    header: Header,
    claims: Claims,
}

/// Only [`Issuer::verify`] makes one.
#[non_exhaustive]
pub struct IdToken {
    pub claims: Claims,
    pub expires: Timestamp,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("it is not a JWT that is signed with RSA, ECDSA or EdDSA")]
    Unreadable,
    #[error("no IdentityProvider has its issuer")]
    Issuer,
    #[error("it is for another audience")]
    Audience,
    #[error("no key of its issuer has signed it")]
    Signature,
    #[error("it has expired")]
    Expired,
    #[error("it is not valid yet")]
    Early,
    #[error("it names no subject")]
    NoSubject,
    /// With the cause, which is for the log.
    #[error("its issuer's keys cannot be fetched")]
    KeysUnavailable(String),
}

impl<'a> Unverified<'a> {
    pub fn read(text: &'a str) -> Result<Self, Refusal> {
        if text.len() > MAX_TOKEN_BYTES {
            return Err(Refusal::Unreadable);
        }
        let token =
            jsonwebtoken::dangerous::insecure_decode::<Claims>(text).map_err(|_| Refusal::Unreadable)?;
        // With a shared secret, whoever knows the issuer's public key could sign.
        if AlgorithmFamily::Hmac.algorithms().contains(&token.header.alg) {
            return Err(Refusal::Unreadable);
        }
        Ok(Self { text, header: token.header, claims: token.claims })
    }

    pub fn issuer(&self) -> &str {
        self.claims.get("iss").and_then(Value::as_str).unwrap_or_default()
    }

    pub fn is_for(&self, audience: &str) -> bool {
        has_audience(&self.claims, audience)
    }

    fn time(&self, claim: &str) -> Option<Timestamp> {
        Timestamp::from_second(self.claims.get(claim)?.as_f64()? as i64).ok()
    }

    /// Returns when it expires.
    fn check_times(&self, now: Timestamp) -> Result<Timestamp, Refusal> {
        let expires = self.time("exp").filter(|expires| now < *expires).ok_or(Refusal::Expired)?;
        if self.time("nbf").is_some_and(|start| now.duration_until(start) > CLOCK_TOLERANCE) {
            return Err(Refusal::Early);
        }
        Ok(expires)
    }

    fn is_signed_by_any(&self, keys: &[Jwk]) -> bool {
        let mut candidates = keys.iter().filter(|key| self.may_be_signed_by(key));
        candidates.any(|key| has_signature(self.text, self.header.alg, key))
    }

    fn may_be_signed_by(&self, Jwk { common: key, .. }: &Jwk) -> bool {
        let has_id = self.header.kid.is_none() || self.header.kid == key.key_id;
        let is_for_signing = matches!(key.public_key_use, None | Some(PublicKeyUse::Signature));
        let has_algorithm =
            key.key_algorithm.is_none_or(|named| named.to_string().parse().ok() == Some(self.header.alg));
        has_id && is_for_signing && has_algorithm
    }
}

impl Issuer {
    pub async fn verify(&self, token: &Unverified<'_>, audience: &str) -> Result<IdToken, Refusal> {
        if token.issuer() != self.url {
            return Err(Refusal::Issuer);
        }
        if !token.is_for(audience) {
            return Err(Refusal::Audience);
        }
        if token.claims.get("sub").and_then(Value::as_str).is_none_or(str::is_empty) {
            return Err(Refusal::NoSubject);
        }
        let expires = token.check_times(Timestamp::now())?;
        self.check_signature(token).await?;
        Ok(IdToken { claims: token.claims.clone(), expires })
    }

    /// A signature that no known key has made may be by one that the issuer has just begun to use.
    async fn check_signature(&self, token: &Unverified<'_>) -> Result<(), Refusal> {
        if self.at_hand().is_some_and(|published| token.is_signed_by_any(&published.keys)) {
            return Ok(());
        }
        let published = self.refresh().await.map_err(Refusal::KeysUnavailable)?;
        if token.is_signed_by_any(&published.keys) { Ok(()) } else { Err(Refusal::Signature) }
    }
}

/// The claims are checked apart, so that each refusal can say which.
fn has_signature(token: &str, algorithm: Algorithm, key: &Jwk) -> bool {
    let mut validation = Validation::new(algorithm);
    validation.required_spec_claims.clear();
    validation.validate_exp = false;
    validation.validate_aud = false;
    DecodingKey::from_jwk(key)
        .is_ok_and(|key| jsonwebtoken::decode::<Claims>(token, &key, &validation).is_ok())
}
