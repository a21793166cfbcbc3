//! One request to a registry, with authentication, redirects and retries.

use std::error::Error;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder as _, ExponentialBuilder};
use bytes::{Bytes, BytesMut};
use countersign_decision::Reason;
use countersign_policy::{Fault, Registries};

use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderValue};
use reqwest::{Method, StatusCode};
use url::{Position, Url};

use super::auth::{self, Authorizer};
use super::credentials::DockerConfig;
use super::guard::{Boundary, registry_at};
use super::hosts::{ClientKey, Hosts, Pause};
use super::reach::Route;
use super::{ClientError, ReadError, oci};
use crate::limits;

const LONGEST_PAUSE: Duration = Duration::from_millis(900);
/// The pauses between the attempts at one request.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_factor(4.0)
    .with_max_delay(LONGEST_PAUSE)
    .with_max_times(limits::ATTEMPTS as usize - 1);

pub(super) struct Transport {
    hosts: Hosts,
    boundary: Boundary,
    authorizer: Authorizer,
}

pub(crate) struct Reply(reqwest::Response);

impl Transport {
    pub fn new(boundary: Boundary, credentials: DockerConfig) -> Result<Self, ClientError> {
        Ok(Self { hosts: Hosts::new()?, boundary, authorizer: Authorizer::new(credentials) })
    }

    pub fn url(&self, route: &Route, path: &str) -> Result<Url, Fault> {
        let registry = route.repository.registry();
        self.boundary.check_registry(registry)?;
        let scheme = if self.boundary.insecure.contains(registry) { "http" } else { "https" };
        Url::parse(&format!("{scheme}://{registry}/v2/{}/{path}", route.repository.path())).map_err(|error| {
            Fault::new(Reason::RegistryUnreachable, format!("{registry} is no address: {error}"))
        })
    }

    pub fn guarded_http(&self, url: &Url, registries: &Registries) -> Result<reqwest::Client, Fault> {
        let is_guarded = self.boundary.must_guard(url, registries)?;
        let settings = registry_at(url).and_then(|registry| registries.get(&registry));
        let ca = settings.map(|settings| settings.ca.clone()).unwrap_or_default();
        // Plain HTTP is allowed to loopback, and must not leave the machine for a proxy.
        let skips_proxy = countersign_policy::is_loopback(url);
        self.hosts.client(&ClientKey { ca, is_guarded, skips_proxy }, host(url))
    }

    /// Any reply but one that asks us to come back later.
    #[tracing::instrument(name = "registry", level = "debug", skip_all, fields(otel.kind = "client", %method, host = host(url), path = url.path()))]
    pub async fn send(&self, route: &Route, method: Method, url: &Url) -> Result<Reply, Fault> {
        let mut pauses = PAUSES.build();
        loop {
            self.hosts.take_turn(route, url).await?;
            let pause = pauses.next();
            let fault = match self.send_authorized(route, &method, url).await {
                Ok(reply) if reply.is_transient() => {
                    if reply.status() == StatusCode::TOO_MANY_REQUESTS {
                        let wait = reply.retry_after().or(pause).unwrap_or(LONGEST_PAUSE);
                        let what = if reply.is_from(url) { Pause::Registry } else { Pause::endpoint_of(url) };
                        self.hosts.pause(route, what, Instant::now() + wait);
                    }
                    reply.fault()
                }
                Err(fault) if fault.reason == Reason::RegistryUnreachable => fault,
                settled => return settled,
            };
            let Some(pause) = pause else { return Err(fault) };
            tokio::time::sleep(pause).await;
        }
    }

    async fn send_authorized(&self, route: &Route, method: &Method, url: &Url) -> Result<Reply, Fault> {
        let home = self.url(route, "")?;
        let mut grant = self.authorizer.known(route).await;
        let sent = grant.as_ref().and_then(|grant| grant.header.clone());
        let mut reply = self.follow(route, &home, method, url, sent.as_ref()).await?;
        let client_for = |realm: &Url| self.token_client(route, &home, realm);
        let renewed = match (reply.challenge_from(&home), &grant) {
            (Some(challenge), _) => {
                Some(self.authorizer.answer(route, challenge, sent.as_ref(), client_for).await?)
            }
            // ECR answers so to a password that has expired, and names no challenge.
            (None, Some(refused)) if reply.is_forbidden_by(&home) => {
                self.authorizer.replace(route, refused, client_for).await
            }
            (None, _) => None,
        };
        if let Some(renewed) = renewed {
            if let Some(authorization) = &renewed.header {
                reply = self.follow(route, &home, method, url, Some(authorization)).await?;
            }
            grant = Some(renewed);
        }
        match grant.and_then(|grant| grant.withheld) {
            Some(why) if reply.is_refusal() => {
                // The next request logs in anew, so that naming the host takes effect at once.
                self.authorizer.forget(route).await;
                Err(auth::explain(reply.fault(), Some(&why)))
            }
            _ => Ok(reply),
        }
    }

    fn token_client(&self, route: &Route, home: &Url, realm: &Url) -> Result<reqwest::Client, Fault> {
        if realm.scheme() != "https" && !self.boundary.is_insecure(realm) {
            return Err(Fault::new(
                Reason::RegistryError,
                format!("{} names a token URL without TLS", host(home)),
            ));
        }
        self.client_for(route, realm)
    }

    /// Follows redirects, sending `authorization` to `home`'s origin only.
    async fn follow(
        &self,
        route: &Route,
        home: &Url,
        method: &Method,
        url: &Url,
        authorization: Option<&HeaderValue>,
    ) -> Result<Reply, Fault> {
        let bad = |what: &str| Fault::new(Reason::RegistryError, format!("{} {what}", host(home)));
        let mut url = url.clone();
        for _ in 0..=limits::REDIRECTS {
            if url.scheme() != "https" && home.scheme() == "https" && !self.boundary.is_insecure(&url) {
                return Err(bad("sent us to an address without TLS"));
            }
            let mut request = self
                .client_for(route, &url)?
                .request(method.clone(), url.clone())
                .header(ACCEPT, oci::ACCEPT);
            if let Some(authorization) = authorization.filter(|_| url.origin() == home.origin()) {
                request = request.header(AUTHORIZATION, authorization);
            }
            let reply = Reply::to(request, &url).await?;
            match reply.header("location").filter(|_| reply.status().is_redirection()) {
                Some(location) => url = url.join(location).map_err(|_| bad("sent a bad redirect"))?,
                None => return Ok(reply),
            }
        }
        Err(bad("redirects too many times"))
    }

    /// Every connection is made by a client from here.
    fn client_for(&self, route: &Route, url: &Url) -> Result<reqwest::Client, Fault> {
        self.hosts.http(route, self.boundary.must_guard(url, &route.registries)?)
    }
}

impl Reply {
    pub async fn to(request: reqwest::RequestBuilder, url: &Url) -> Result<Self, Fault> {
        request.send().await.map(Self).map_err(|error| unreachable(host(url), error))
    }

    pub fn status(&self) -> StatusCode {
        self.0.status()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.0.headers().get(name)?.to_str().ok()
    }

    /// `None` for 404, and a fault for any other failure.
    pub fn found(self) -> Result<Option<Self>, Fault> {
        match self.status() {
            status if status.is_success() => Ok(Some(self)),
            StatusCode::NOT_FOUND => Ok(None),
            _ => Err(self.fault()),
        }
    }

    pub async fn body(mut self, limit: usize) -> Result<Bytes, ReadError> {
        let host = host(self.0.url()).to_owned();
        let announced = self.0.content_length().and_then(|length| usize::try_from(length).ok());
        let mut body = BytesMut::with_capacity(announced.unwrap_or(0).min(limit));
        while let Some(chunk) = self.0.chunk().await.map_err(|error| unreachable(&host, error))? {
            if body.len() + chunk.len() > limit {
                return Err(ReadError::Malformed(format!("{host} sent more than the {limit} bytes allowed")));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body.freeze())
    }

    pub fn fault(&self) -> Fault {
        let reason = if self.is_refusal() {
            Reason::RegistryDenied
        } else if self.is_transient() {
            Reason::RegistryUnreachable
        } else {
            Reason::RegistryError
        };
        Fault::new(reason, format!("{} answered {}", host(self.0.url()), self.status()))
    }

    /// Only the registry itself may ask for its credential, not a host that it redirects to.
    fn challenge_from(&self, home: &Url) -> Option<&str> {
        let is_challenge = self.status() == StatusCode::UNAUTHORIZED && self.is_from(home);
        self.header("www-authenticate").filter(|_| is_challenge)
    }

    pub fn is_forbidden_by(&self, home: &Url) -> bool {
        self.status() == StatusCode::FORBIDDEN && self.is_from(home)
    }

    fn is_from(&self, home: &Url) -> bool {
        self.0.url().origin() == home.origin()
    }

    fn is_refusal(&self) -> bool {
        matches!(self.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
    }

    fn is_transient(&self) -> bool {
        matches!(self.status().as_u16(), 408 | 429 | 500 | 502..=599)
    }

    fn retry_after(&self) -> Option<Duration> {
        let text = self.header("retry-after")?;
        let wait = text.parse().map(Duration::from_secs).ok().or_else(|| {
            let time = jiff::fmt::rfc2822::parse(text).ok()?.timestamp();
            time.duration_since(jiff::Timestamp::now()).try_into().ok()
        })?;
        Some(wait.min(limits::BACK_OFF))
    }
}

pub(super) fn host(url: &Url) -> &str {
    &url[Position::BeforeHost..Position::AfterPort]
}

/// Leaves the URL out, since a blob store's URL holds a signature that grants access.
fn unreachable(host: &str, error: reqwest::Error) -> Fault {
    let error = error.without_url();
    let root = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
    let mut cause = root.map(ToString::to_string).unwrap_or_default();
    if cause.contains("InvalidContentType") {
        cause = "it does not speak TLS; name it with --insecure-registry if that is meant".to_owned();
    }
    Fault::new(Reason::RegistryUnreachable, format!("No answer from {host}: {cause}"))
}
