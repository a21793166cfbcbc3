//! The ways to a repository: its mirrors and itself, each with the logins to try.

use std::num::NonZeroU32;
use std::sync::Arc;

use countersign_decision::Reason;
use countersign_policy::{Fault, Fingerprint, Registries, RegistrySettings};
use countersign_workload::{Credential, Digest, ImageRef, Logins, Registry, Repository};

use super::Client;

/// How the registries are reached for one image.
#[derive(Clone)]
pub struct Reach {
    pub client: Arc<Client>,
    pub registries: Arc<Registries>,
    /// From a cluster's pull secrets, for the image's own repository.
    pub forwarded: Arc<[Credential]>,
    /// For a scan: how many requests a second all scans together may send to one host.
    pub scan_rate: Option<NonZeroU32>,
}

/// One repository with one login.
#[derive(Clone)]
pub(crate) struct Route {
    pub repository: Repository,
    /// None for whatever the Docker config has.
    pub credential: Option<Credential>,
    /// The authority's `signaturePullSecrets`.
    pub signature_logins: Vec<Arc<Logins>>,
    pub settings: Arc<RegistrySettings>,
    pub registries: Arc<Registries>,
    pub scan_rate: Option<NonZeroU32>,
}

/// One host that may have what is looked for.
pub(crate) struct Stop {
    /// Each is tried if the one before is refused.
    routes: Vec<Route>,
    /// What a mirror lacks may still exist; what the origin lacks does not.
    pub is_origin: bool,
}

impl Reach {
    /// Extends a cache key, so that what one tenant's login fetched is not served to another.
    pub fn private_to_login(&self, key: Fingerprint) -> Fingerprint {
        if self.forwarded.is_empty() { key } else { Fingerprint::of(&(key, &self.forwarded)) }
    }

    /// The digest that an image's tag points to now.
    pub async fn resolve(&self, image: &ImageRef) -> Result<Digest, Fault> {
        let tag = image.tag().unwrap_or("latest");
        self.first(image.repository(), |route| async move { self.client.resolve(&route, tag).await }).await
    }

    /// Whether the registry, or a mirror of it, answers. Asking for a login is an answer.
    pub async fn ping(&self, registry: &Registry) -> Result<(), Fault> {
        let repository = format!("{registry}/ping").parse().map_err(|_| nowhere())?;
        let ping = |route| async move {
            self.client
                .ping(&route)
                .await
                .or_else(|fault| if fault.reason == Reason::RegistryDenied { Ok(()) } else { Err(fault) })
        };
        self.first(&repository, ping).await
    }

    /// The first answer from the image's mirrors or its own registry.
    pub(crate) async fn first<T, F>(&self, image: &Repository, read: impl Fn(Route) -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let mut result = Err(nowhere());
        for stop in self.stops(image, image, &[]) {
            result = stop.visit(&read).await;
            if result.is_ok() {
                break;
            }
        }
        result
    }

    pub(crate) fn stops(&self, image: &Repository, wanted: &Repository, logins: &[Arc<Logins>]) -> Vec<Stop> {
        let settings_of =
            |repository: &Repository| self.registries.get(repository.registry()).cloned().unwrap_or_default();
        let stop = |repository: Repository| {
            let settings = settings_of(&repository);
            let forwarded = self.forwarded.iter().filter(|_| repository.registry() == image.registry());
            let given =
                logins.iter().filter_map(|logins| logins.credential(&repository)).chain(forwarded.cloned());
            let own = settings.logins.as_ref().and_then(|logins| logins.credential(&repository));
            let route = |credential| Route {
                repository: repository.clone(),
                credential,
                signature_logins: logins.to_vec(),
                settings: Arc::clone(&settings),
                registries: Arc::clone(&self.registries),
                scan_rate: self.scan_rate,
            };
            Stop {
                routes: given.map(Some).chain([own]).map(route).collect(),
                is_origin: repository == *wanted,
            }
        };
        let settings = settings_of(wanted);
        let mirrors = settings.mirrors.iter().map(|mirror| mirror.of(wanted));
        mirrors.chain((!settings.mirrors_only).then(|| wanted.clone())).map(stop).collect()
    }
}

impl Stop {
    pub async fn visit<T, F>(self, read: impl Fn(Route) -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let mut refusal = None;
        for route in self.routes {
            match read(route).await {
                // The first refusal is that of the most particular login, and says if it was withheld.
                Err(fault) if fault.reason == Reason::RegistryDenied => refusal = refusal.or(Some(fault)),
                settled => return settled,
            }
        }
        Err(refusal.unwrap_or_else(nowhere))
    }
}

impl Route {
    /// What a token, or anything fetched with it, belongs to.
    pub fn identity(&self) -> (Repository, Option<Credential>) {
        (self.repository.clone(), self.credential.clone())
    }
}

fn nowhere() -> Fault {
    Fault::new(Reason::RegistryUnreachable, "There is no host to ask")
}
