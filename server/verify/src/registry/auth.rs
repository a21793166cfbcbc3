//! Answers a registry's Basic or Bearer challenge, and remembers the answer until it expires.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_decision::Reason;
use countersign_policy::Fault;
use countersign_workload::{Credential, Repository};
use http_auth::ChallengeRef;
use moka::future::Cache;
use reqwest::header::HeaderValue;
use serde::Deserialize;
use url::Url;

use super::credentials::{DockerConfig, Login};
use super::reach::Route;
use super::token_host;
use super::transport::Reply;
use crate::limits;

/// What the token specification assumes where a reply gives no lifetime.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(60);
const LONGEST_LIFETIME: Duration = Duration::from_secs(3600);

const GRANTS_BYTES: u64 = 32 << 20;
const MAX_REPLACED: u64 = 10_000;

pub(super) struct Authorizer {
    credentials: DockerConfig,
    grants: Cache<(Repository, Option<Credential>), Grant>,
    /// The logins that were lately made anew after a 403.
    replaced: Cache<(Repository, Option<Credential>), ()>,
}

#[derive(Clone)]
pub(super) struct Grant {
    /// None where the registry wants a password and we have none.
    pub header: Option<HeaderValue>,
    expires: Instant,
    /// What it answers.
    challenge: String,
    /// Why a login was withheld, if one was.
    pub withheld: Option<String>,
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
            replaced: Cache::builder()
                .max_capacity(MAX_REPLACED)
                .time_to_live(limits::NEW_LOGIN_AFTER)
                .build(),
        }
    }

    pub async fn known(&self, route: &Route) -> Option<Grant> {
        self.grants.get(&route.identity()).await.filter(|grant| grant.expires > Instant::now())
    }

    pub async fn forget(&self, route: &Route) {
        self.grants.invalidate(&route.identity()).await;
    }

    /// Requests that are challenged together share one trip to the token service.
    pub async fn answer(
        &self,
        route: &Route,
        challenge: &str,
        refused: Option<&HeaderValue>,
        client_for: impl Fn(&Url) -> Result<reqwest::Client, Fault>,
    ) -> Result<Grant, Fault> {
        let is_spent = |grant: Grant| grant.expires <= Instant::now() || grant.header.as_ref() == refused;
        let key = route.identity();
        if self.grants.get(&key).await.is_some_and(is_spent) {
            self.grants.invalidate(&key).await;
        }
        let grant = self.grants.try_get_with_by_ref(&key, self.log_in(route, challenge, client_for));
        grant.await.map_err(Arc::unwrap_or_clone)
    }

    /// Logs in again, with the Docker config as it is now. None if that gives nothing new to try.
    /// Some registries refuse each tag that does not exist, so it is not done for every refusal.
    pub async fn replace(
        &self,
        route: &Route,
        refused: &Grant,
        client_for: impl Fn(&Url) -> Result<reqwest::Client, Fault>,
    ) -> Option<Grant> {
        let log_in = async {
            if let Ok(grant) = self.log_in(route, &refused.challenge, client_for).await {
                self.grants.insert(route.identity(), grant).await;
            }
        };
        self.replaced.get_with(route.identity(), log_in).await;
        self.known(route).await.filter(|grant| grant.header != refused.header)
    }

    async fn log_in(
        &self,
        route: &Route,
        challenge: &str,
        client_for: impl Fn(&Url) -> Result<reqwest::Client, Fault>,
    ) -> Result<Grant, Fault> {
        let repository = &route.repository;
        let login = match &route.credential {
            Some(given) => Login::With(given.clone()),
            None => self.credentials.find(repository).await?,
        };
        let challenges = http_auth::parse_challenges(challenge).unwrap_or_default();
        let Some(bearer) =
            challenges.iter().find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))
        else {
            let expires = Instant::now() + LONGEST_LIFETIME;
            let header = basic(login.credential());
            return Ok(Grant {
                header,
                expires,
                challenge: challenge.to_owned(),
                withheld: login.withheld(),
            });
        };
        let realm = parameter(bearer, "realm").and_then(|realm| realm.parse::<Url>().ok());
        let realm = realm.ok_or_else(|| misbehaves(repository, "names no token URL"))?;
        let http = client_for(&realm)?;
        let login = token_host::login_for(&realm, login, route, &self.credentials).await?;
        let request = token_request(&http, &realm, repository, bearer, login.credential());
        let withheld = login.withheld();
        let token = fetch_token(request, &realm, repository).await;
        let (header, expires) = token.map_err(|fault| explain(fault, withheld.as_deref()))?;
        Ok(Grant { header: Some(header), expires, challenge: challenge.to_owned(), withheld })
    }
}

/// Adds to a refusal why no login was sent.
pub(super) fn explain(fault: Fault, withheld: Option<&str>) -> Fault {
    match withheld {
        Some(why) if fault.reason == Reason::RegistryDenied => {
            Fault::new(fault.reason, format!("{}. No login was sent: {why}", fault.detail))
        }
        _ => fault,
    }
}

fn weigh((_, credential): &(Repository, Option<Credential>), grant: &Grant) -> u32 {
    const ENTRY_BYTES: usize = 768;
    let login = match credential {
        Some(Credential::Password { user, password }) => user.len() + password.len(),
        Some(Credential::RefreshToken(token)) => token.len(),
        None => 0,
    };
    let header = grant.header.as_ref().map_or(0, HeaderValue::len);
    (ENTRY_BYTES + login + header + grant.challenge.len()).try_into().unwrap_or(u32::MAX)
}

fn basic(credential: Option<&Credential>) -> Option<HeaderValue> {
    let Credential::Password { user, password } = credential? else { return None };
    sensitive(&format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
}

fn parameter(challenge: &ChallengeRef<'_>, name: &str) -> Option<String> {
    let (_, value) = challenge.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?;
    Some(value.to_unescaped())
}

fn token_request(
    http: &reqwest::Client,
    realm: &Url,
    repository: &Repository,
    challenge: &ChallengeRef<'_>,
    credential: Option<&Credential>,
) -> reqwest::RequestBuilder {
    let mut query = vec![("scope", format!("repository:{}:pull", repository.path()))];
    query.extend(parameter(challenge, "service").map(|service| ("service", service)));
    match credential {
        None => http.get(realm.clone()).query(&query),
        Some(Credential::Password { user, password }) => {
            http.get(realm.clone()).query(&query).basic_auth(user, Some(password))
        }
        Some(Credential::RefreshToken(token)) => {
            query.push(("grant_type", "refresh_token".to_owned()));
            query.push(("client_id", "countersign".to_owned()));
            query.push(("refresh_token", token.clone()));
            http.post(realm.clone()).form(&query)
        }
    }
}

/// Returns the `Authorization` header, and when it expires.
async fn fetch_token(
    request: reqwest::RequestBuilder,
    realm: &Url,
    repository: &Repository,
) -> Result<(HeaderValue, Instant), Fault> {
    let asked_at = Instant::now();
    let reply = Reply::to(request, realm).await?;
    if !reply.status().is_success() {
        return Err(reply.fault());
    }
    let body = reply.body(limits::TOKEN_BYTES).await?;
    let reply: TokenReply = serde_json::from_slice(&body)
        .map_err(|_| misbehaves(repository, "sent a token that cannot be read"))?;
    let token = [reply.token, reply.access_token].into_iter().flatten().find(|token| !token.is_empty());
    let header = token.and_then(|token| sensitive(&format!("Bearer {token}")));
    let header = header.ok_or_else(|| misbehaves(repository, "sent no token"))?;
    let lifetime = reply.expires_in.map_or(DEFAULT_LIFETIME, Duration::from_secs).min(LONGEST_LIFETIME);
    Ok((header, asked_at + lifetime))
}

fn misbehaves(repository: &Repository, how: &str) -> Fault {
    Fault::new(Reason::RegistryError, format!("{} {how}", repository.registry()))
}

fn sensitive(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}
