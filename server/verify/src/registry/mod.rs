//! A small read-only client for the OCI distribution API.

mod auth;
mod credentials;
mod guard;
mod hosts;
pub(crate) mod oci;
mod reach;
mod token_host;
mod transport;

use bytes::Bytes;
use countersign_decision::Reason;
use countersign_policy::Fault;
use countersign_workload::{Digest, Registry};
use futures::future::OptionFuture;
use reqwest::header::LINK;
use reqwest::{Method, StatusCode};
use url::Url;

pub use credentials::DockerConfig;
pub use guard::Boundary;
use oci::{Descriptor, Manifest};
pub use reach::Reach;
pub(crate) use reach::Route;
use transport::{Reply, Transport};

use crate::limits;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot set up HTTPS for registries: {0}; check that the system's CA certificates are installed")]
    Https(#[from] reqwest::Error),
    #[error("{path}: not a Docker config file: {cause}")]
    DockerConfig { path: String, cause: String },
}

pub struct Client {
    transport: Transport,
    /// Registries whose last answer showed no referrers API.
    without_referrers: moka::sync::Cache<Registry, ()>,
}

/// Why something that a registry lists could not be read.
pub(crate) enum ReadError {
    /// The registry failed. The thing may be fine.
    Fault(Fault),
    /// The thing itself is bad, and will be next time too.
    Malformed(String),
}

impl From<Fault> for ReadError {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<ReadError> for Fault {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Fault(fault) => fault,
            ReadError::Malformed(detail) => Self::new(Reason::RegistryError, detail),
        }
    }
}

/// The referrers of a digest, and whether there were more than the limit lets us read.
#[derive(Default)]
pub(crate) struct Referrers {
    pub manifests: Vec<Descriptor>,
    pub cut_short: bool,
}

impl Client {
    pub fn new(boundary: Boundary, credentials: DockerConfig) -> Result<Self, ClientError> {
        Ok(Self {
            transport: Transport::new(boundary, credentials)?,
            without_referrers: moka::sync::Cache::new(hosts::MAX_HOSTS),
        })
    }

    async fn ping(&self, route: &Route) -> Result<(), Fault> {
        let mut url = self.transport.url(route, "")?;
        url.set_path("/v2/");
        self.get(route, &url).await.map(drop)
    }

    async fn resolve(&self, route: &Route, tag: &str) -> Result<Digest, Fault> {
        let url = self.transport.url(route, &format!("manifests/{tag}"))?;
        let missing = || Fault::new(Reason::ImageNotFound, format!("{} has no tag {tag}", route.repository));
        let head = self.transport.send(route, Method::HEAD, &url).await?;
        if head.status() != StatusCode::METHOD_NOT_ALLOWED {
            let head = head.found()?.ok_or_else(missing)?;
            if let Some(digest) = head.header("docker-content-digest").and_then(|text| text.parse().ok()) {
                return Ok(digest);
            }
        }
        let reply = self.get(route, &url).await?.ok_or_else(missing)?;
        // A Pod is pinned to this, so it must not be the hash of a proxy's login page.
        let body = reply.body(limits::MANIFEST_BYTES).await?;
        Manifest::parse(&body)?;
        Ok(Digest::sha256(&body))
    }

    pub(crate) async fn manifest_by_tag(
        &self,
        route: &Route,
        tag: &str,
    ) -> Result<Option<Manifest>, ReadError> {
        let url = self.transport.url(route, &format!("manifests/{tag}"))?;
        let Some(reply) = self.get(route, &url).await? else { return Ok(None) };
        // A proxy's login page comes with 200 too, so a reply that is no manifest is a fault.
        let body = reply.body(limits::MANIFEST_BYTES).await?;
        Ok(Some(Manifest::parse(&body).map_err(Fault::from)?))
    }

    pub(crate) async fn manifest(&self, route: &Route, digest: &Digest) -> Result<Manifest, ReadError> {
        Manifest::parse(&self.content(route, "manifests", digest, limits::MANIFEST_BYTES).await?)
    }

    /// Many are held at once, so their limit is lower than other manifests'.
    pub(crate) async fn referrer(&self, route: &Route, listed: &Descriptor) -> Result<Manifest, ReadError> {
        let limit = limits::REFERRER_BYTES;
        if listed.size > limit {
            return Err(ReadError::Malformed(format!("A referrer's manifest is over {limit} bytes")));
        }
        Manifest::parse(&self.content(route, "manifests", &listed.digest()?, limit).await?)
    }

    /// Reads no more than the size that `layer` declares.
    pub(crate) async fn blob(&self, route: &Route, layer: &Descriptor) -> Result<Bytes, ReadError> {
        self.content(route, "blobs", &layer.digest()?, layer.size.min(limits::BLOB_BYTES)).await
    }

    /// Asks the referrers API, or reads the fallback tag where the registry has none.
    pub(crate) async fn referrers(&self, route: &Route, digest: &Digest) -> Result<Referrers, ReadError> {
        let (url, tag) = (self.transport.url(route, &format!("referrers/{digest}"))?, oci::tag_for(digest));
        let (registry, fallback) = (route.repository.registry(), || self.manifest_by_tag(route, &tag));
        // The API is asked even where it was lacking: one repository's 404 says nothing sure of another's.
        let early = OptionFuture::from(self.without_referrers.contains_key(registry).then(fallback));
        let (reply, early) = tokio::join!(self.transport.send(route, Method::GET, &url), early);
        let reply = reply?;
        if !lacks_referrers_api(&reply) {
            self.without_referrers.invalidate(registry);
            return self.referrer_pages(route, url, reply).await;
        }
        self.without_referrers.insert(registry.clone(), ());
        let index = match early {
            Some(index) => index?,
            None => fallback().await?,
        };
        Ok(Referrers { manifests: index.unwrap_or_default().manifests, cut_short: false })
    }

    async fn referrer_pages(
        &self,
        route: &Route,
        mut url: Url,
        first: Reply,
    ) -> Result<Referrers, ReadError> {
        let (mut found, mut first) = (Referrers::default(), Some(first));
        for _ in 0..limits::REFERRER_PAGES {
            let reply = match first.take() {
                Some(reply) => reply,
                None => self.transport.send(route, Method::GET, &url).await?,
            };
            let reply = reply
                .found()?
                .ok_or_else(|| Fault::new(Reason::RegistryError, "A page of referrers is gone"))?;
            let next = reply.header(LINK.as_str()).and_then(|link| next_page(&url, link));
            let body = reply.body(limits::MANIFEST_BYTES).await?;
            found.manifests.extend(Manifest::parse(&body).map_err(Fault::from)?.manifests);
            match next {
                Some(next) => url = next,
                None => return Ok(found),
            }
        }
        Ok(Referrers { cut_short: true, ..found })
    }

    async fn content(
        &self,
        route: &Route,
        kind: &str,
        digest: &Digest,
        limit: usize,
    ) -> Result<Bytes, ReadError> {
        let url = self.transport.url(route, &format!("{kind}/{digest}"))?;
        let reply = self.get(route, &url).await?;
        let reply = reply.ok_or_else(|| ReadError::Malformed(format!("{digest} is not in the registry")))?;
        // A body that is too long is as likely a proxy's page as the thing itself.
        let body = reply.body(limit).await.map_err(Fault::from)?;
        if !digest.covers(&body) {
            return Err(Fault::new(
                Reason::RegistryError,
                format!("What was served as {digest} has another digest"),
            )
            .into());
        }
        Ok(body)
    }

    async fn get(&self, route: &Route, url: &Url) -> Result<Option<Reply>, Fault> {
        self.transport.send(route, Method::GET, url).await?.found()
    }
}

/// The specification says 404, but registries and the proxies before them have other ideas.
fn lacks_referrers_api(reply: &Reply) -> bool {
    let is_page = reply.header("content-type").is_some_and(|kind| kind.starts_with("text/html"));
    matches!(reply.status().as_u16(), 400 | 404 | 405 | 406 | 501) || (reply.status().is_success() && is_page)
}

fn next_page(current: &Url, header: &str) -> Option<Url> {
    let mut links = header.split('<').filter_map(|link| link.split_once('>'));
    let (target, _) =
        links.find(|(_, parameters)| parameters.replace(['"', ' '], "").contains("rel=next"))?;
    current.join(target).ok()
}
