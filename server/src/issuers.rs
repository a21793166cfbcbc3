//! This replica's copy of what each identity provider publishes.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use countersign_policy::{Fingerprint, IdentityProvider};
use countersign_trust::oidc::Issuer;
use futures::future::join_all;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use tokio::time::timeout;

use crate::fleet::Fleet;

/// A key that its issuer has withdrawn counts for about this long more.
const REFRESH_AFTER: Duration = Duration::from_secs(60);
const CHECK_INTERVAL: Duration = Duration::from_secs(15);
const SIGN_IN_CALLS_A_SECOND: NonZeroU32 = NonZeroU32::MIN.saturating_add(49);

pub struct Issuers {
    by_address: Mutex<HashMap<Fingerprint, Arc<Issuer>>>,
    /// Signing in needs no token, so without a limit anyone could flood a provider in our name.
    sign_in_calls: DefaultDirectRateLimiter,
}

impl Default for Issuers {
    fn default() -> Self {
        let sign_in_calls = RateLimiter::direct(Quota::per_second(SIGN_IN_CALLS_A_SECOND));
        Self { by_address: Mutex::default(), sign_in_calls }
    }
}

impl Issuers {
    pub fn of(&self, provider: &IdentityProvider) -> anyhow::Result<Arc<Issuer>> {
        let key = address_of(provider);
        let mut issuers = self.lock();
        if let Some(issuer) = issuers.get(&key) {
            return Ok(Arc::clone(issuer));
        }
        let issuer = Arc::new(Issuer::new(provider)?);
        issuers.insert(key, Arc::clone(&issuer));
        Ok(issuer)
    }

    pub fn may_call_for_sign_in(&self) -> bool {
        self.sign_in_calls.check().is_ok()
    }

    pub async fn keep_current(&self, fleet: &Fleet) {
        let mut changes = fleet.subscribe();
        loop {
            let providers = changes.borrow_and_update().policies.identity_providers().to_vec();
            self.lock().retain(|key, _| providers.iter().any(|provider| address_of(provider) == *key));
            join_all(providers.iter().map(|provider| self.refresh_if_due(provider))).await;
            timeout(CHECK_INTERVAL, changes.changed()).await.ok();
        }
    }

    async fn refresh_if_due(&self, provider: &IdentityProvider) {
        let Ok(issuer) = self.of(provider) else { return };
        if issuer.at_hand().is_none_or(|published| published.age() >= REFRESH_AFTER)
            && let Err(cause) = issuer.refresh().await
        {
            tracing::warn!(
                "cannot fetch the keys of {}, and any last ones stay in use: {cause}",
                provider.name
            );
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Fingerprint, Arc<Issuer>>> {
        self.by_address.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn address_of(provider: &IdentityProvider) -> Fingerprint {
    Fingerprint::of(&(&provider.issuer, &provider.ca))
}
