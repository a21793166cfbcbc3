//! Looks in each place where an authority says that signatures live, until it has all that is asked.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use countersign_decision::Reason;
use countersign_policy::{Check, Evidence, Fault, NotationStores, Rejection, Signer};
use countersign_workload::{Credential, Digest, Repository};
use futures::FutureExt as _;
use futures::future::BoxFuture;

use crate::budget::Share;
use crate::cosign::{Place, SigstoreTrust};
use crate::found::merge;
use crate::listing::Listing;
use crate::registry::{Reach, Route};

/// The search for one image. Authorities that share it share what it fetches.
pub struct Search {
    pub(crate) reach: Reach,
    pub(crate) repository: Repository,
    pub(crate) digest: Digest,
    listings: Mutex<HashMap<RouteKey, Arc<Listing>>>,
    places: Mutex<HashMap<(RouteKey, String), Arc<Place>>>,
}

type RouteKey = (Repository, Option<Credential>);

/// An authority's trust material, parsed once.
pub enum Trusted {
    Sigstore(Arc<SigstoreTrust>),
    Notation(Arc<NotationStores>),
}

/// What one place had, and the fault that may have hidden more.
pub(crate) struct Visit {
    pub evidence: Evidence,
    pub fault: Option<Fault>,
    pub route: Route,
}

impl Trusted {
    pub fn new(check: &Check) -> Result<Self, Fault> {
        if !matches!(check.criteria.signer, Signer::Notation(_)) {
            return Ok(Self::Sigstore(Arc::new(SigstoreTrust::new(&check.anchors)?)));
        }
        let text = check.anchors.certificate_authorities.as_ref().map_or("", |stores| stores.text());
        Ok(Self::Notation(Arc::new(serde_json::from_str(text).map_err(|_| unusable())?)))
    }
}

impl Search {
    pub fn new(reach: Reach, repository: Repository, digest: Digest) -> Self {
        Self { reach, repository, digest, listings: Mutex::default(), places: Mutex::default() }
    }

    /// Fails if something is missing and a fault may have hidden it.
    pub async fn verify(
        &self,
        check: &Arc<Check>,
        trusted: &Trusted,
        share: &Share<'_>,
    ) -> Result<Evidence, Fault> {
        let (mut evidence, mut fault, mut answered) = (Evidence::default(), None, None);
        for location in &check.criteria.locations {
            let wanted = location.repository.as_ref().unwrap_or(&self.repository);
            let mut fault_here = None;
            for stop in self.reach.stops(&self.repository, wanted, &location.logins) {
                let is_origin = stop.is_origin;
                match stop.visit(|route| self.visit(route, &location.tag_prefix, check, trusted, share)).await
                {
                    Ok(visit) => {
                        merge(&mut evidence, visit.evidence, check);
                        fault_here =
                            visit.fault.or(fault_here.filter(|_| !is_origin && !evidence.is_complete));
                        answered = Some((visit.route, &location.tag_prefix));
                    }
                    Err(refusal) => fault_here = Some(refusal),
                }
                if evidence.is_complete && !check.needs_all() {
                    return Ok(evidence);
                }
                if evidence.is_complete && fault_here.is_none() {
                    break;
                }
            }
            fault = fault.or(fault_here);
        }
        if let Some(fault) = fault {
            return Err(fault);
        }
        // A cosign authority only mentions Notation's signatures.
        let is_mention = |rejection: &Rejection| rejection.reason == Reason::NoSignature;
        let has_nothing = evidence.signatures.is_empty()
            && evidence.attestations.is_empty()
            && evidence.rejections.iter().all(is_mention);
        if let Some((route, prefix)) =
            answered.filter(|_| has_nothing && matches!(trusted, Trusted::Sigstore(_)))
        {
            evidence.rejections.extend(self.diagnose(route, prefix, check).await);
        }
        Ok(evidence)
    }

    /// Fails only where another login may do better. It is boxed, since its callers' futures are deep enough.
    fn visit<'a>(
        &'a self,
        route: Route,
        prefix: &'a str,
        check: &'a Arc<Check>,
        trusted: &'a Trusted,
        share: &'a Share<'_>,
    ) -> BoxFuture<'a, Result<Visit, Fault>> {
        match (trusted, &check.criteria.signer) {
            (Trusted::Sigstore(trusted), _) => {
                self.visit_cosign(route, prefix, check, trusted, share).boxed()
            }
            (Trusted::Notation(stores), Signer::Notation(terms)) => {
                self.visit_notation(route, terms, stores).boxed()
            }
            (Trusted::Notation(_), _) => std::future::ready(Err(unusable())).boxed(),
        }
    }

    /// Some registries answer 403 for a tag that does not exist. It is a refusal only if they show us nothing.
    pub(crate) async fn fault_behind(&self, route: &Route, refusal: Option<Fault>) -> Option<Fault> {
        let refusal = refusal?;
        match self.reach.client.shows(route, &self.digest).await {
            Ok(true) => None,
            Err(outage) if outage.reason != Reason::RegistryDenied => Some(outage),
            Ok(false) | Err(_) => Some(refusal),
        }
    }

    pub(crate) fn listing(&self, route: &Route) -> Arc<Listing> {
        let new = || Listing::new(Arc::clone(&self.reach.client), route.clone(), self.digest.clone());
        let mut listings = self.listings.lock().unwrap_or_else(PoisonError::into_inner);
        Arc::clone(listings.entry(route.identity()).or_insert_with(new))
    }

    pub(crate) fn place(&self, route: &Route, prefix: &str) -> Arc<Place> {
        let new = || Arc::new(Place::new(self.listing(route), prefix.to_owned()));
        let mut places = self.places.lock().unwrap_or_else(PoisonError::into_inner);
        Arc::clone(places.entry((route.identity(), prefix.to_owned())).or_insert_with(new))
    }
}

fn unusable() -> Fault {
    Fault::new(Reason::TrustUnavailable, "The trust material is unusable")
}
