//! Answers a registry's Basic or Bearer challenge, and remembers the answer until it expires.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_policy::{Fault, Reason};
use countersign_workload::{Credential, Repository};
use http_auth::ChallengeRef;
use moka::future::Cache;
use reqwest::header::HeaderValue;
use serde::Deserialize;
use url::Url;

use super::credentials::DockerConfig;
use super::reach::Route;
use super::transport::Reply;
use crate::limits;

/// What the token specification assumes where a reply gives no lifetime.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(60);
const LONGEST_LIFETIME: Duration = Duration::from_secs(3600);

const GRANTS_BYTES: u64 = 32 << 20;

pub(super) struct Authorizer {
    credentials: DockerConfig,
    grants: Cache<(Repository, Option<Credential>), Grant>,
}

#[derive(Clone)]
struct Grant {
    /// None where the registry wants a password and we have none.
    header: Option<HeaderValue>,
    expires: Instant,
}

#[derive(Deserialize)]
struct TokenReply {
    token: Option<String>,
    access_token: Option<String>,
    expires_in: Option<u64>,
}

impl Authorizer {
    pub fn new(credentials: DockerConfig) -> Self {
        Self {
            credentials,
            grants: Cache::builder()
                .max_capacity(GRANTS_BYTES)
                .weigher(weigh)
                .time_to_live(LONGEST_LIFETIME)
                .build(),
        }
    }

    pub async fn known(&self, route: &Route) -> Option<HeaderValue> {
        self.grants.get(&route.identity()).await.filter(|grant| grant.expires > Instant::now())?.header
    }

    /// Requests that are challenged together share one trip to the token service.
    pub async fn answer(
        &self,

        route: &Route,
        challenge: &str,
        refused: Option<&HeaderValue>,
        client_for: impl Fn(&Url) -> Result<reqwest::Client, Fault>,
    ) -> Result<Option<HeaderValue>, Fault> {
        let is_spent = |grant: Grant| grant.expires <= Instant::now() || grant.header.as_ref() == refused;
        let (key, repository) = (route.identity(), &route.repository);
        if self.grants.get(&key).await.is_some_and(is_spent) {
            self.grants.invalidate(&key).await;
        }
        let grant = self.grants.try_get_with_by_ref(&key, async {
            let challenges = http_auth::parse_challenges(challenge).unwrap_or_default();
            let credential = match &route.credential {
                None => self.credentials.find(repository).await?,
                given => given.clone(),
            };
            match challenges.iter().find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer")) {
                Some(bearer) => fetch_token(repository, bearer, credential, client_for).await,
                None => Ok(basic(credential)),
            }
        });
        Ok(grant.await.map_err(Arc::unwrap_or_clone)?.header)
    }
}

fn weigh((_, credential): &(Repository, Option<Credential>), grant: &Grant) -> u32 {
    const ENTRY_BYTES: usize = 768;
    let login = match credential {
        Some(Credential::Password { user, password }) => user.len() + password.len(),
        Some(Credential::RefreshToken(token)) => token.len(),
        None => 0,
    };
    (ENTRY_BYTES + login + grant.header.as_ref().map_or(0, HeaderValue::len)).try_into().unwrap_or(u32::MAX)
}

fn basic(credential: Option<Credential>) -> Grant {
    let header = match credential {
        Some(Credential::Password { user, password }) => {
            sensitive(&format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
        }
        _ => None,
    };
    Grant { header, expires: Instant::now() + LONGEST_LIFETIME }
}

async fn fetch_token(
    repository: &Repository,
    challenge: &ChallengeRef<'_>,
    credential: Option<Credential>,
    client_for: impl Fn(&Url) -> Result<reqwest::Client, Fault>,
) -> Result<Grant, Fault> {
    let bad = |what: &str| Fault::new(Reason::RegistryError, format!("{} {what}", repository.registry()));
    let parameter = |name: &str| {
        let mut parameters = challenge.params.iter();
        parameters.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_unescaped())
    };
    let realm: Url =
        parameter("realm").and_then(|realm| realm.parse().ok()).ok_or_else(|| bad("names no token URL"))?;
    let http = client_for(&realm)?;
    let mut query = vec![("scope", format!("repository:{}:pull", repository.path()))];
    query.extend(parameter("service").map(|service| ("service", service)));
    let request = match credential {
        None => http.get(realm.clone()).query(&query),
        Some(Credential::Password { user, password }) => {
            http.get(realm.clone()).query(&query).basic_auth(user, Some(password))
        }
        Some(Credential::RefreshToken(token)) => {
            let grant = [("grant_type", "refresh_token".to_owned()), ("client_id", "countersign".to_owned())];
            query.extend(grant.into_iter().chain([("refresh_token", token)]));
            http.post(realm.clone()).form(&query)
        }
    };
    let asked_at = Instant::now();
    let reply = Reply::to(request, &realm).await?;
    if !reply.status().is_success() {
        return Err(reply.fault());
    }
    let body = reply.body(limits::TOKEN_BYTES).await?;
    let reply: TokenReply =
        serde_json::from_slice(&body).map_err(|_| bad("sent a token that cannot be read"))?;
    let token = [reply.token, reply.access_token].into_iter().flatten().find(|token| !token.is_empty());
    let header =
        token.and_then(|token| sensitive(&format!("Bearer {token}"))).ok_or_else(|| bad("sent no token"))?;
    let lifetime = reply.expires_in.map_or(DEFAULT_LIFETIME, Duration::from_secs).min(LONGEST_LIFETIME);
    Ok(Grant { header: Some(header), expires: asked_at + lifetime })
}

fn sensitive(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}
