//! Looks in each place where an authority says that signatures live, until it has all that is asked.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use countersign_decision::Reason;
use countersign_policy::{Check, Evidence, Fault, Rejection, SignatureFormat};
use countersign_workload::{Credential, Digest, Repository};
use futures::future::join_all;

use crate::cosign::check::{self, Trusted};
use crate::cosign::fetch::{Place, Sought};
use crate::registry::{Reach, Route};

const FORMATS: [SignatureFormat; 2] = [SignatureFormat::Legacy, SignatureFormat::Bundle];

/// The search for one image. Authorities that share it share what it fetches.
pub struct Search {
    reach: Reach,
    repository: Repository,
    digest: Digest,
    places: Mutex<HashMap<PlaceKey, Arc<Place>>>,
}

type PlaceKey = ((Repository, Option<Credential>), String);

/// What one place had, and the fault that may have hidden more.
struct Visit {
    evidence: Evidence,
    fault: Option<Fault>,
    route: Route,
}

impl Search {
    pub fn new(reach: Reach, repository: Repository, digest: Digest) -> Self {
        Self { reach, repository, digest, places: Mutex::default() }
    }

    /// Fails if something is missing and a fault may have hidden it.
    pub async fn verify(&self, check: &Arc<Check>, trusted: &Arc<Trusted>) -> Result<Evidence, Fault> {
        let (mut evidence, mut fault, mut answered) = (Evidence::default(), None, None);
        // A rule may refuse what has been found, so then nothing that could be there may be missed.
        let needs_all = check.criteria.attestations.iter().any(|wanted| wanted.keep_statement);
        for location in &check.criteria.locations {
            let wanted = location.repository.as_ref().unwrap_or(&self.repository);
            let mut fault_here = None;
            for stop in self.reach.stops(&self.repository, wanted, &location.logins) {
                let is_origin = stop.is_origin;
                match stop.visit(|route| self.visit(route, &location.tag_prefix, check, trusted)).await {
                    Ok(visit) => {
                        check::merge(&mut evidence, visit.evidence, check);
                        fault_here =
                            visit.fault.or(fault_here.filter(|_| !is_origin && !evidence.is_complete));
                        answered = Some((visit.route, &location.tag_prefix));
                    }
                    Err(refusal) => fault_here = Some(refusal),
                }
                if evidence.is_complete && !needs_all {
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
        if let Some((route, prefix)) = answered.filter(|_| evidence == Evidence::default()) {
            evidence.rejections.extend(self.diagnose(route, prefix, check).await);
        }
        Ok(evidence)
    }

    /// Fails only where another login may do better.
    async fn visit(
        &self,
        route: Route,
        prefix: &str,
        check: &Arc<Check>,
        trusted: &Arc<Trusted>,
    ) -> Result<Visit, Fault> {
        let place = &self.place(&route, prefix);
        let formats =
            FORMATS.into_iter().filter(|&format| check.criteria.format.is_none_or(|wanted| wanted == format));
        let found =
            join_all(formats.map(|format| async move { (format, place.get(format, sought(check)).await) }))
                .await;
        let fault = found.iter().find_map(|(_, found)| found.fault.clone());
        let digest = self.digest.clone();
        let check = Arc::clone(check);
        let trusted = Arc::clone(trusted);
        let evidence =
            tokio::task::spawn_blocking(move || check::check(&found, &digest, &check, &trusted)).await;
        let evidence =
            evidence.map_err(|_| Fault::new(Reason::Timeout, "The verification was interrupted"))?;
        match fault {
            Some(fault) if fault.reason == Reason::RegistryDenied && !evidence.is_complete => Err(fault),
            fault => Ok(Visit { evidence, fault, route }),
        }
    }

    /// With nothing found, looks for the usual near misses. It only improves the message.
    async fn diagnose(&self, route: Route, prefix: &str, check: &Check) -> Option<Rejection> {
        let (place, sought) = (self.place(&route, prefix), sought(check));
        let other_format =
            FORMATS.into_iter().find(|&format| check.criteria.format.is_some_and(|wanted| wanted != format));
        let (in_other_format, is_attested, has_signed_platform) = tokio::join!(
            async { place.lists(other_format?, sought).await.then_some(()) },
            async { sought == Sought::Signatures && lists_any(&place, Sought::Attestations).await },
            self.has_signed_platform(&route, prefix, sought),
        );
        let (reason, detail) = if in_other_format.is_some() {
            let reason =
                if sought == Sought::Signatures { Reason::NoSignature } else { Reason::NoAttestation };
            (reason, "There is one in the other format, which the policy's signatureFormat rules out")
        } else if has_signed_platform.is_some() {
            (Reason::IndexNotSigned, "Its platform images are signed, but the index that lists them is not")
        } else if is_attested {
            (Reason::AttestationOnly, "It has an attestation, which is not a signature")
        } else {
            return None;
        };
        Some(Rejection::new(reason, detail))
    }

    async fn has_signed_platform(&self, route: &Route, prefix: &str, sought: Sought) -> Option<()> {
        let client = &self.reach.client;
        let index = self
            .reach
            .first(&self.repository, |route| async move { Ok(client.manifest(&route, &self.digest).await?) });
        let platform =
            index.await.ok()?.manifests.into_iter().find(|platform| platform.can_run())?.digest().ok()?;
        lists_any(&Place::new(Arc::clone(client), route.clone(), platform, prefix.to_owned()), sought)
            .await
            .then_some(())
    }

    fn place(&self, route: &Route, prefix: &str) -> Arc<Place> {
        let new = || {
            Arc::new(Place::new(
                Arc::clone(&self.reach.client),
                route.clone(),
                self.digest.clone(),
                prefix.to_owned(),
            ))
        };
        let mut places = self.places.lock().unwrap_or_else(PoisonError::into_inner);
        Arc::clone(places.entry((route.identity(), prefix.to_owned())).or_insert_with(new))
    }
}

fn sought(check: &Check) -> Sought {
    if check.criteria.attestations.is_empty() { Sought::Signatures } else { Sought::Attestations }
}

async fn lists_any(place: &Place, sought: Sought) -> bool {
    join_all(FORMATS.map(|format| place.lists(format, sought))).await.contains(&true)
}
