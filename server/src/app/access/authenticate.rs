//! Finds out whose a bearer token is.

use countersign_policy::IdentityProvider;
use countersign_trust::oidc::{IdToken, Refusal, Unverified};

use super::Principal;
use crate::app::{App, Error, Result};
use crate::token;

impl App {
    /// A token of ours is known from memory, so it works whatever becomes of the providers.
    pub async fn authenticate(&self, bearer: &str) -> Result<Principal> {
        let snapshot = self.fleet.now();
        if let Some(token) = snapshot.token(token::hash(bearer)) {
            return Ok(Principal::of_token(token));
        }
        if bearer.split('.').count() != 3 {
            return Err(Error::UnknownToken);
        }
        let token = Unverified::read(bearer).map_err(refused)?;
        let mut providers = snapshot.policies.identity_providers().to_vec();
        providers.retain(|provider| provider.issuer == token.issuer());
        let mut outcome =
            Err(refused(if providers.is_empty() { Refusal::Issuer } else { Refusal::Audience }));
        // Several providers may share an issuer. The first, by name, with a grant for the token counts.
        for provider in providers.iter().filter(|provider| token.is_for(&provider.audience)) {
            let verified = self.verify_id_token(provider, &token).await;
            outcome = verified.and_then(|token| Principal::of_claims(provider, token.claims, token.expires));
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    pub(super) async fn verify_id_token(
        &self,
        provider: &IdentityProvider,
        token: &Unverified<'_>,
    ) -> Result<IdToken> {
        let issuer = self.issuers.of(provider).map_err(Error::internal)?;
        issuer.verify(token, &provider.audience).await.map_err(|refusal| match refusal {
            Refusal::KeysUnavailable(cause) => unavailable(provider, &cause),
            refusal => refused(refusal),
        })
    }
}

pub(super) fn refused(refusal: Refusal) -> Error {
    Error::IdTokenRefused(refusal.to_string())
}

/// Logs the cause, which the caller is not told.
pub(super) fn unavailable(provider: &IdentityProvider, cause: &str) -> Error {
    tracing::warn!("the identity provider {} has failed: {cause:?}", provider.name);
    Error::ProviderUnavailable(provider.name.clone())
}
