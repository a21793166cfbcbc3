//! An OpenID Connect issuer: what it says of itself, its keys, and the flows that get an ID token from it.

mod flows;
mod id_token;

use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use anyhow::{Context as _, ensure};
use countersign_policy::{IdentityProvider, is_confidential, is_loopback};
use jsonwebtoken::jwk::Jwk;
use reqwest::{Certificate, redirect};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};
use url::Url;

pub use flows::{CodeRequest, DeviceCode, FlowError, TokenGrant, Tokens};
pub use id_token::{IdToken, Refusal, Unverified};

use crate::http;

const REQUEST_TIME: Duration = Duration::from_secs(8);
/// Anyone can send a token with a new key id, so fetches are at least this far apart.
const FETCH_PAUSE: Duration = Duration::from_secs(1);

pub struct Issuer {
    url: String,
    http: reqwest::Client,
    /// The last good copy stays in use while the issuer is away.
    published: RwLock<Option<Arc<Published>>>,
    /// This is held during a fetch.
    last_fetch: Mutex<Option<Fetch>>,
}

/// What an issuer publishes.
pub struct Published {
    metadata: Metadata,
    keys: Vec<Jwk>,
    fetched: Instant,
}

#[derive(Deserialize)]
struct Metadata {
    issuer: String,
    jwks_uri: String,
    authorization_endpoint: Option<String>,
    token_endpoint: Option<String>,
    device_authorization_endpoint: Option<String>,
    revocation_endpoint: Option<String>,
    scopes_supported: Option<Vec<String>>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

struct Fetch {
    began: Instant,
    /// None if its caller left in the middle of it.
    result: Option<Result<Arc<Published>, String>>,
}

impl Issuer {
    pub fn new(provider: &IdentityProvider) -> anyhow::Result<Self> {
        let ca = provider.ca.iter().map(|der| Certificate::from_der(der)).collect::<Result<Vec<_>, _>>()?;
        let mut builder =
            http::builder().tls_certs_merge(ca).redirect(redirect::Policy::none()).timeout(REQUEST_TIME);
        if is_loopback(&provider.issuer.parse()?) {
            builder = builder.no_proxy();
        }
        Ok(Self {
            url: provider.issuer.clone(),
            http: builder.build()?,
            published: RwLock::default(),
            last_fetch: Mutex::default(),
        })
    }

    /// None until the issuer has answered once.
    pub fn at_hand(&self) -> Option<Arc<Published>> {
        self.published.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub async fn published(&self) -> Result<Arc<Published>, String> {
        match self.at_hand() {
            Some(published) => Ok(published),
            None => self.refresh().await,
        }
    }

    /// Returns the result of a fetch that began after this call. Callers that wait together share one.
    pub async fn refresh(&self) -> Result<Arc<Published>, String> {
        let asked = Instant::now();
        let mut last_fetch = self.last_fetch.lock().await;
        if let Some(Fetch { began, result }) = &*last_fetch {
            if let Some(result) = result.as_ref().filter(|_| *began >= asked) {
                return result.clone();
            }
            sleep_until(*began + FETCH_PAUSE).await;
        }
        let began = Instant::now();
        // A caller that leaves in the middle of the fetch must not end the pause.
        *last_fetch = Some(Fetch { began, result: None });
        let result = self.fetch().await.map(Arc::new).map_err(|error| format!("{error:#}"));
        if let Ok(published) = &result {
            *self.published.write().unwrap_or_else(PoisonError::into_inner) = Some(Arc::clone(published));
        }
        *last_fetch = Some(Fetch { began, result: Some(result.clone()) });
        result
    }

    async fn fetch(&self) -> anyhow::Result<Published> {
        let address = format!("{}/.well-known/openid-configuration", self.url.trim_end_matches('/'));
        let metadata: Metadata = serde_json::from_value(http::json(self.http.get(address)).await?)
            .context("its openid-configuration cannot be read")?;
        ensure!(
            metadata.issuer == self.url,
            "it calls itself {:.200}; write that as spec.issuer",
            metadata.issuer
        );
        self.check_endpoints(&metadata)?;

        let key_set = http::json(self.http.get(metadata.jwks_uri.clone())).await?;
        let keys = key_set.get("keys").and_then(Value::as_array).context("its jwks_uri gives no keys")?;
        // A key of a kind that we do not know must not hide the others.
        let keys = keys.iter().filter_map(|key| Jwk::deserialize(key).ok()).collect();
        Ok(Published { metadata, keys, fetched: Instant::now() })
    }

    fn check_endpoints(&self, metadata: &Metadata) -> anyhow::Result<()> {
        let is_local = is_loopback(&self.url.parse()?);
        let optional = [
            &metadata.authorization_endpoint,
            &metadata.token_endpoint,
            &metadata.device_authorization_endpoint,
            &metadata.revocation_endpoint,
        ];
        for endpoint in optional.into_iter().flatten().chain([&metadata.jwks_uri]) {
            let is_safe = |url: Url| url.scheme() == "https" || (is_local && is_confidential(&url));
            ensure!(endpoint.parse().is_ok_and(is_safe), "its endpoint {endpoint:.200} is not HTTPS");
        }
        Ok(())
    }
}

impl Published {
    /// An issuer for pipelines has neither flow.
    pub fn has_code_flow(&self) -> bool {
        self.metadata.authorization_endpoint.is_some() && self.metadata.token_endpoint.is_some()
    }

    pub fn has_device_flow(&self) -> bool {
        self.metadata.device_authorization_endpoint.is_some() && self.metadata.token_endpoint.is_some()
    }

    pub fn age(&self) -> Duration {
        self.fetched.elapsed()
    }

    pub fn key_count(&self) -> usize {
        self.keys.len()
    }
}
