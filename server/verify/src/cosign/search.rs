//! Looks in each place where an authority says that signatures live, until it has all that is asked.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use countersign_decision::Reason;
use countersign_policy::{Check, Evidence, Fault, Rejection, SignatureFormat};
use countersign_workload::{Credential, Digest, Repository};
use futures::future::join_all;

use crate::budget::Share;
use crate::cosign::check::{self, Checked, Trusted};
use crate::cosign::fetch::{Place, Sought, Storage};
use crate::cosign::found::Found;
use crate::limits;
use crate::registry::{Reach, Route};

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

/// One authority's turn at the search.
struct Verification<'a> {
    check: &'a Arc<Check>,
    trusted: &'a Arc<Trusted>,
    share: &'a Share<'a>,
}

impl Search {
    pub fn new(reach: Reach, repository: Repository, digest: Digest) -> Self {
        Self { reach, repository, digest, places: Mutex::default() }
    }

    /// Fails if something is missing and a fault may have hidden it.
    pub async fn verify(
        &self,
        check: &Arc<Check>,
        trusted: &Arc<Trusted>,
        share: &Share<'_>,
    ) -> Result<Evidence, Fault> {
        let verification = &Verification { check, trusted, share };
        let (mut evidence, mut fault, mut answered) = (Evidence::default(), None, None);
        for location in &check.criteria.locations {
            let wanted = location.repository.as_ref().unwrap_or(&self.repository);
            let mut fault_here = None;
            for stop in self.reach.stops(&self.repository, wanted, &location.logins) {
                let is_origin = stop.is_origin;
                match stop.visit(|route| self.visit(route, &location.tag_prefix, verification)).await {
                    Ok(visit) => {
                        check::merge(&mut evidence, visit.evidence, check);
                        fault_here =
                            visit.fault.or(fault_here.filter(|_| !is_origin && !evidence.is_complete));
                        answered = Some((visit.route, &location.tag_prefix));
                    }
                    Err(refusal) => fault_here = Some(refusal),
                }
                if evidence.is_complete && !needs_all(check) {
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
        verification: &Verification<'_>,
    ) -> Result<Visit, Fault> {
        let rounds: &[&[Storage]] = match verification.check.criteria.format {
            None => &[&Storage::ALL],
            Some(SignatureFormat::Bundle) => &[&[Storage::Bundle]],
            // Most are in tags, and then a referrers API that is slow or broken holds up nothing.
            Some(SignatureFormat::Legacy) => &[&[Storage::Tag], &[Storage::Referrer]],
        };
        let mut visit = Visit { evidence: Evidence::default(), fault: None, route };
        for storages in rounds {
            let was_complete = visit.evidence.is_complete;
            let (found, fault) = self.fetch(&visit.route, prefix, storages, verification).await;
            let (evidence, log_fault) = self.weigh(found, verification).await?;
            check::merge(&mut visit.evidence, evidence, verification.check);
            if visit.evidence.statement_bytes() <= limits::SMALL_BYTES {
                verification.share.release();
            }
            // Legacy referrers and logs are seldom used, and are often out of reach. So they add to what
            // is complete without them, and never take it away.
            let fault = fault.filter(|_| !was_complete);
            let log_fault = log_fault.filter(|_| !visit.evidence.is_complete);
            visit.fault = fault.or(log_fault);
            let has_all = visit.evidence.is_complete && !needs_all(verification.check);
            if has_all || visit.fault.is_some() {
                break;
            }
        }
        match visit.fault {
            Some(fault) if fault.reason == Reason::RegistryDenied && !visit.evidence.is_complete => {
                Err(fault)
            }
            _ => Ok(visit),
        }
    }

    /// Returns what is stored there, and the fault that may have hidden more.
    async fn fetch(
        &self,
        route: &Route,
        prefix: &str,
        storages: &[Storage],
        verification: &Verification<'_>,
    ) -> (Vec<(SignatureFormat, Arc<Found>)>, Option<Fault>) {
        let place = self.place(route, prefix);
        let found = place.get(storages, sought(verification.check), verification.share).await;
        let found: Vec<_> = storages.iter().map(|storage| storage.format()).zip(found).collect();
        let mut fault = found.iter().find_map(|(_, found)| found.fault.clone());
        // Some registries answer 403 for a tag that does not exist. It is a refusal only if they show us nothing.
        if let Some(refusal) = found.iter().find_map(|(_, found)| found.refusal.clone())
            && found.iter().all(|(_, found)| found.layers.is_empty())
        {
            match self.reach.client.shows(route, &self.digest).await {
                Ok(true) => {}
                Err(outage) if outage.reason != Reason::RegistryDenied => fault = Some(outage),
                Ok(false) | Err(_) => fault = Some(refusal),
            }
        }
        (found, fault)
    }

    /// Checks what was found. A signature that lacks only its log entry is checked again with the log's.
    async fn weigh(
        &self,
        found: Vec<(SignatureFormat, Arc<Found>)>,
        verification: &Verification<'_>,
    ) -> Result<(Evidence, Option<Fault>), Fault> {
        let Checked { mut evidence, unlogged } = self.check(found, verification).await?;
        if unlogged.is_empty() || (evidence.is_complete && !needs_all(verification.check)) {
            return Ok((evidence, None));
        }
        let logs = verification.trusted.searchable_logs();
        let mut logged = Found::default();
        for signature in unlogged {
            match self.reach.client.rekor.find(&logs, &signature.entry_ids).await {
                Ok(Some(entry)) => {
                    evidence.rejections.retain(|rejection| *rejection != signature.rejection);
                    logged.layers.push(signature.with_entry(&entry));
                }
                Ok(None) => {}
                Err(fault) => logged.fault = Some(fault),
            }
        }
        let fault = logged.fault.clone();
        let more = self.check(vec![(SignatureFormat::Legacy, Arc::new(logged))], verification).await?;
        check::merge(&mut evidence, more.evidence, verification.check);
        Ok((evidence, fault))
    }

    async fn check(
        &self,
        found: Vec<(SignatureFormat, Arc<Found>)>,
        verification: &Verification<'_>,
    ) -> Result<Checked, Fault> {
        let digest = self.digest.clone();
        let check = Arc::clone(verification.check);
        let trusted = Arc::clone(verification.trusted);
        let checking = tokio::task::spawn_blocking(move || check::check(&found, &digest, &check, &trusted));
        checking.await.map_err(|_| Fault::new(Reason::Timeout, "The verification was interrupted"))
    }

    /// With nothing found, looks for the usual near misses. It only improves the message.
    async fn diagnose(&self, route: Route, prefix: &str, check: &Check) -> Option<Rejection> {
        let (place, sought) = (self.place(&route, prefix), sought(check));
        let is_ruled_out =
            |storage: &Storage| check.criteria.format.is_some_and(|wanted| wanted != storage.format());
        let ruled_out = Storage::ALL.into_iter().filter(is_ruled_out);
        let (in_other_format, is_attested, has_signed_platform) = tokio::join!(
            join_all(ruled_out.map(|storage| place.lists(storage, sought))),
            async { sought == Sought::Signatures && lists_any(&place, Sought::Attestations).await },
            self.has_signed_platform(&route, prefix, sought),
        );
        let (reason, detail) = if in_other_format.contains(&true) {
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
        let first_platform = |route| async move { client.first_platform(&route, &self.digest).await };
        let platform = self.reach.first(&self.repository, first_platform).await.ok()??;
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

/// A rule may refuse what has been found, so then nothing that could be there may be missed.
fn needs_all(check: &Check) -> bool {
    check.criteria.attestations.iter().any(|wanted| wanted.keep_statement)
}

fn sought(check: &Check) -> Sought {
    if check.criteria.attestations.is_empty() { Sought::Signatures } else { Sought::Attestations }
}

async fn lists_any(place: &Place, sought: Sought) -> bool {
    join_all(Storage::ALL.map(|storage| place.lists(storage, sought))).await.contains(&true)
}
