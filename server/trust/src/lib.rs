//! Fetches trust material: public keys from a KMS, Sigstore trusted roots through TUF, rules by URL, and
//! the keys and tokens of identity providers. It also asks AWS Signer what is revoked.

mod aws;
pub mod aws_signer;
mod http;
mod kms;
pub mod oidc;
mod tuf;

use std::time::Duration;

use anyhow::{Context as _, ensure};
use countersign_policy::{Fingerprint, Source, TufOrigin, TufRepository};
use sigstore_verify::trust_root::SigstoreInstance;

use http::Http;

const FETCH_TIME: Duration = Duration::from_secs(30);

/// Where the root comes from that policies use unless they name another.
#[derive(Default)]
pub struct DefaultRoot {
    /// None for Sigstore's own.
    pub mirror: Option<url::Url>,
    /// A TUF `root.json`. None for Sigstore's own.
    pub tuf_root: Option<String>,
    /// Use the built-in copy, and never ask for a newer one.
    pub is_frozen: bool,
}

pub struct Fetcher {
    http: Http,
    default_root: DefaultRoot,
}

pub struct Fetched {
    pub text: String,
    /// To be given to the next fetch, which then refuses TUF metadata older than this one saw.
    pub memory: String,
}

impl Fetcher {
    pub fn new(default_root: DefaultRoot) -> anyhow::Result<Self> {
        Ok(Self { http: Http::new()?, default_root })
    }

    /// What to store the material under.
    pub fn key(&self, source: &Source) -> Fingerprint {
        match (source, &self.default_root.tuf_root) {
            (Source::PublicRoot, Some(root)) => Fingerprint::of(&("default", root)),
            _ => source.fingerprint(),
        }
    }

    /// What can be used without fetching anything.
    pub fn built_in(&self, source: &Source) -> Option<&'static str> {
        let is_public = matches!(source, Source::PublicRoot) && self.default_root.tuf_root.is_none();
        is_public.then(|| SigstoreInstance::PublicGood.embedded_trusted_root_json())
    }

    pub fn should_refresh(&self, source: &Source) -> bool {
        source.can_change() && !(self.default_root.is_frozen && self.built_in(source).is_some())
    }

    pub async fn fetch(&self, source: &Source, memory: &str) -> anyhow::Result<Fetched> {
        let plain = |text| Fetched { text, memory: String::new() };
        let fetch = async {
            match source {
                Source::Kms(key) => Ok(plain(kms::public_key(&self.http, key).await?.to_pem())),
                Source::PublicRoot => tuf::trusted_root(&self.http, &self.default_repository(), memory).await,
                Source::Tuf(repository) => tuf::trusted_root(&self.http, repository, memory).await,
                Source::Rule { url, checksum } => {
                    let content = http::body(self.http.get(url.clone())).await?;
                    ensure!(checksum.covers(&content), "its content does not match sha256sum");
                    Ok(plain(String::from_utf8(content).context("it is not text")?))
                }
            }
        };
        tokio::time::timeout(FETCH_TIME, fetch).await.context("it took too long")?
    }

    fn default_repository(&self) -> TufRepository {
        let (DefaultRoot { mirror, tuf_root, .. }, public) =
            (&self.default_root, SigstoreInstance::PublicGood);
        TufRepository {
            name: String::new(),
            origin: TufOrigin::Mirror(mirror.as_ref().map_or(public.tuf_url(), url::Url::as_str).to_owned()),
            root: tuf_root.clone().unwrap_or_else(|| String::from_utf8_lossy(public.tuf_root()).into_owned()),
            targets: "targets".to_owned(),
            target: None,
        }
    }
}
