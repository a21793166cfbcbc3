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
use countersign_policy::{Fault, Registries};
use countersign_workload::{Digest, Registry};
use futures::future::OptionFuture;
use reqwest::header::LINK;
use reqwest::{Method, StatusCode};
use url::Url;

pub use credentials::DockerConfig;
pub use guard::{Boundary, registry_at};
use oci::{Descriptor, Manifest};
pub use reach::Reach;
pub(crate) use reach::Route;
pub(crate) use transport::Reply;
use transport::Transport;

use crate::cosign::Rekor;
use crate::limits;
use crate::notation::{Revocations, Target};

const MAX_REMEMBERED_IMAGES: u64 = 100_000;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot set up HTTPS for registries: {0}; check that the system's CA certificates are installed")]
    Https(#[from] reqwest::Error),
    #[error("{path}: not a Docker config file: {cause}")]
    DockerConfig { path: String, cause: String },
}

pub struct Client {
    transport: Transport,
    /// Registries whose last answer showed no working referrers API.
    without_referrers: moka::sync::Cache<Registry, ()>,
    /// By an image's digest, the first platform that it lists, if it is an index.
    first_platforms: moka::sync::Cache<Digest, Option<Digest>>,
    pub(crate) rekor: Rekor,
    pub(crate) revocations: Revocations,
}

/// Why something that a registry lists could not be read.
pub(crate) enum ReadError {
    /// The registry failed. The thing may be fine.
    Fault(Fault),
    /// The registry itself answered 403 for a list, which is how some say that there is none.
    Forbidden(Fault),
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
            ReadError::Fault(fault) | ReadError::Forbidden(fault) => fault,
            ReadError::Malformed(detail) => Self::new(Reason::RegistryError, detail),
        }
    }
}

/// The referrers of a digest, and what may have hidden more.
#[derive(Default)]
pub(crate) struct Referrers {
    pub manifests: Vec<Descriptor>,
    pub errors: Vec<ReadError>,
}

impl Client {
    pub fn new(boundary: Boundary, credentials: DockerConfig) -> Result<Self, ClientError> {
        Ok(Self {
            transport: Transport::new(boundary, credentials)?,
            without_referrers: moka::sync::Cache::new(hosts::MAX_HOSTS),
            first_platforms: moka::sync::Cache::new(MAX_REMEMBERED_IMAGES),
            rekor: Rekor::new()?,
            revocations: Revocations::new()?,
        })
    }

    /// Returns a client for a URL that is no registry's, under the same address guard. It follows no redirect.
    pub fn guarded_http(&self, url: &Url, registries: &Registries) -> Result<reqwest::Client, Fault> {
        self.transport.guarded_http(url, registries)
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
        let reply = self.transport.send(route, Method::GET, &url).await?;
        if reply.is_forbidden_by(&url) {
            return Err(ReadError::Forbidden(reply.fault()));
        }
        let Some(reply) = reply.found()? else { return Ok(None) };
        // A proxy's login page comes with 200 too, so a reply that is no manifest is a fault.
        let body = reply.body(limits::MANIFEST_BYTES).await?;
        Ok(Some(Manifest::parse(&body).map_err(Fault::from)?))
    }

    pub(crate) async fn manifest(&self, route: &Route, digest: &Digest) -> Result<Manifest, ReadError> {
        Manifest::parse(&self.content(route, "manifests", digest, limits::MANIFEST_BYTES).await?)
    }

    /// It is remembered, since Docker Hub counts each reading of a manifest as a pull.
    pub(crate) async fn first_platform(
        &self,
        route: &Route,
        digest: &Digest,
    ) -> Result<Option<Digest>, Fault> {
        if let Some(known) = self.first_platforms.get(digest) {
            return Ok(known);
        }
        let listed = self.manifest(route, digest).await?.manifests;
        let first = listed.iter().find(|listed| listed.can_run()).and_then(|listed| listed.digest().ok());
        self.first_platforms.insert(digest.clone(), first.clone());
        Ok(first)
    }

    /// Asks for the headers alone where those will do, since Docker Hub counts each reading as a pull.
    pub(crate) async fn describe(&self, route: &Route, digest: &Digest) -> Result<Target, Fault> {
        let url = self.transport.url(route, &format!("manifests/{digest}"))?;
        let missing = || Fault::new(Reason::ImageNotFound, format!("{} has no {digest}", route.repository));
        let type_of =
            |reply: &Reply| Some(reply.header("content-type")?.split(';').next()?.trim().to_owned());
        let head = self.transport.send(route, Method::HEAD, &url).await?;
        let size = head.header("content-length").and_then(|size| size.parse().ok()).filter(|size| *size > 0);
        // A proxy's login page comes with 200 too.
        let is_manifest =
            head.status().is_success() && head.header("docker-content-digest") == Some(&digest.to_string());
        if let Some((media_type, size)) = type_of(&head).zip(size).filter(|_| is_manifest) {
            return Ok(Target { digest: digest.clone(), media_type, size });
        }
        let reply = self.get(route, &url).await?.ok_or_else(missing)?;
        let media_type = type_of(&reply).unwrap_or_default();
        let body = reply.body(limits::MANIFEST_BYTES).await?;
        if !digest.covers(&body) {
            return Err(Fault::new(
                Reason::RegistryError,
                format!("What was served as {digest} has another digest"),
            ));
        }
        Ok(Target { digest: digest.clone(), media_type, size: body.len() })
    }

    /// Whether the registry lets this login see the image itself.
    pub(crate) async fn shows(&self, route: &Route, digest: &Digest) -> Result<bool, Fault> {
        let url = self.transport.url(route, &format!("manifests/{digest}"))?;
        Ok(self.transport.send(route, Method::HEAD, &url).await?.status().is_success())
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

    /// Asks the referrers API, and reads the fallback tag where that is lacking or fails.
    pub(crate) async fn referrers(&self, route: &Route, digest: &Digest) -> Referrers {
        let registry = route.repository.registry();
        let tag = oci::tag_for(digest);
        let fallback = || self.manifest_by_tag(route, &tag);
        // The API is asked even where it was lacking: one repository's 404 says nothing sure of another's.
        let early = OptionFuture::from(self.without_referrers.contains_key(registry).then(fallback));
        let (answer, early) = tokio::join!(self.ask_referrers_api(route, digest), early);
        let mut found = Referrers::default();
        match answer {
            Ok(Some(listed)) => {
                self.without_referrers.invalidate(registry);
                return listed;
            }
            Ok(None) => {}
            Err(error) => found.errors.push(error),
        }
        self.without_referrers.insert(registry.clone(), ());
        let index = match early {
            Some(index) => index,
            None => fallback().await,
        };
        match index {
            Ok(index) => found.manifests = index.unwrap_or_default().manifests,
            Err(error) => found.errors.push(error),
        }
        found
    }

    /// None where the registry has no such API.
    async fn ask_referrers_api(
        &self,
        route: &Route,
        digest: &Digest,
    ) -> Result<Option<Referrers>, ReadError> {
        let mut url = self.transport.url(route, &format!("referrers/{digest}"))?;
        let mut found = Referrers::default();
        for page in 0..limits::REFERRER_PAGES {
            let reply = self.transport.send(route, Method::GET, &url).await?;
            if page == 0 && lacks_referrers_api(&reply) {
                return Ok(None);
            }
            if page == 0 && reply.is_forbidden_by(&url) {
                return Err(ReadError::Forbidden(reply.fault()));
            }
            let reply = reply
                .found()?
                .ok_or_else(|| Fault::new(Reason::RegistryError, "A page of referrers is gone"))?;
            let next = reply.header(LINK.as_str()).and_then(|link| next_page(&url, link));
            let body = reply.body(limits::MANIFEST_BYTES).await?;
            found.manifests.extend(Manifest::parse(&body).map_err(Fault::from)?.manifests);
            match next {
                Some(next) => url = next,
                None => return Ok(Some(found)),
            }
        }
        let detail = format!("The list of referrers has more than {} pages", limits::REFERRER_PAGES);
        found.errors.push(ReadError::Malformed(detail));
        Ok(Some(found))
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
