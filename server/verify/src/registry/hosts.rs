//! What is kept for each registry host: its connections, its rate limit, and a pause that it asked for.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Instant;

use countersign_decision::Reason;
use countersign_policy::Fault;
use countersign_workload::{Credential, Registry};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use moka::sync::Cache;
use reqwest::{Certificate, redirect};
use url::Url;

use super::reach::Route;
use crate::limits;

pub(super) const MAX_HOSTS: u64 = 1_000;

/// All in which our HTTP clients differ.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct ClientKey {
    pub ca: Vec<Vec<u8>>,
    pub is_guarded: bool,
    pub skips_proxy: bool,
}

pub(super) struct Hosts {
    /// By the certificates that they trust beside the system's, and whether they resolve names under guard.
    clients: Cache<ClientKey, reqwest::Client>,
    /// The flag tells the scans' limiter from the one for all requests.
    limiters: Cache<(Registry, NonZeroU32, bool), Arc<DefaultDirectRateLimiter>>,
    /// When each registry that answered 429 may be asked again. A limit is the login's own.
    paused: Cache<(Registry, Option<Credential>, Pause), Instant>,
}

/// What a 429 holds back.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Pause {
    Registry,
    /// The registry sends this endpoint, such as `referrers`, to another host, and that one answered.
    Endpoint(String),
}

impl Pause {
    pub fn endpoint_of(url: &Url) -> Self {
        Self::Endpoint(url.path().rsplit('/').nth(1).unwrap_or_default().to_owned())
    }
}

impl Hosts {
    pub fn new() -> reqwest::Result<Self> {
        http_client(&ClientKey::default())?;
        Ok(Self {
            clients: Cache::new(MAX_HOSTS),
            limiters: Cache::new(MAX_HOSTS),
            paused: Cache::builder().max_capacity(MAX_HOSTS).time_to_live(limits::BACK_OFF).build(),
        })
    }

    pub fn http(&self, route: &Route, is_guarded: bool) -> Result<reqwest::Client, Fault> {
        let key = ClientKey { ca: route.settings.ca.clone(), is_guarded, skips_proxy: false };
        self.client(&key, route.repository.registry().as_str())
    }

    pub fn client(&self, key: &ClientKey, host: &str) -> Result<reqwest::Client, Fault> {
        self.clients.try_get_with_by_ref(key, || http_client(key)).map_err(|error| {
            Fault::new(Reason::RegistryUnreachable, format!("The CA of {host} cannot be used: {error}"))
        })
    }

    pub fn pause(&self, route: &Route, what: Pause, until: Instant) {
        self.paused.insert((route.repository.registry().clone(), route.credential.clone(), what), until);
    }

    /// Returns when one more request may be sent.
    pub async fn take_turn(&self, route: &Route, url: &Url) -> Result<(), Fault> {
        let registry = route.repository.registry();
        let pauses = [Pause::Registry, Pause::endpoint_of(url)]
            .map(|what| self.paused.get(&(registry.clone(), route.credential.clone(), what)));
        if let Some(until) = pauses.into_iter().flatten().max() {
            if until.saturating_duration_since(Instant::now()) > limits::RETRY_WAIT {
                let detail = format!("{registry} answered 429 Too Many Requests and asked us to wait");
                return Err(Fault::new(Reason::RegistryUnreachable, detail));
            }
            tokio::time::sleep_until(until.into()).await;
        }
        let limit = route.settings.requests_per_second;
        // Scans leave at least half of a host's limit to admission.
        let half = limit.map(|rate| NonZeroU32::new(rate.get() / 2).unwrap_or(rate));
        let for_scans = route.scan_rate.map(|rate| (half.map_or(rate, |half| half.min(rate)), true));
        for (rate, is_scan) in for_scans.into_iter().chain(limit.map(|rate| (rate, false))) {
            let new = || Arc::new(RateLimiter::direct(Quota::per_second(rate)));
            self.limiters.get_with((registry.clone(), rate, is_scan), new).until_ready().await;
        }
        Ok(())
    }
}

fn http_client(ClientKey { ca, is_guarded, skips_proxy }: &ClientKey) -> reqwest::Result<reqwest::Client> {
    let builder = reqwest::Client::builder();
    let builder = if *skips_proxy { builder.no_proxy() } else { builder };
    let builder = if *is_guarded { builder.dns_resolver(super::guard::GuardedResolver) } else { builder };
    builder
        .user_agent(concat!("countersign/", env!("CARGO_PKG_VERSION")))
        .tls_certs_merge(ca.iter().map(|der| Certificate::from_der(der)).collect::<Result<Vec<_>, _>>()?)
        .redirect(redirect::Policy::none())
        .connect_timeout(limits::CONNECT_TIME)
        .timeout(limits::REQUEST_TIME)
        .build()
}
