//! Looks for cosign's signatures in one place, and checks them.

use std::sync::Arc;

use countersign_decision::Reason;
use countersign_policy::{Check, Evidence, Fault, Rejection, SignatureFormat};
use futures::future::join_all;

use crate::budget::Share;
use crate::cosign::check::{self, Checked, SigstoreTrust};
use crate::cosign::fetch::{Place, Sought, Storage};
use crate::found::{Found, merge};
use crate::limits;
use crate::listing::Listing;
use crate::registry::Route;
use crate::search::{Search, Visit};

/// One authority's turn at the search.
struct Verification<'a> {
    check: &'a Arc<Check>,
    trusted: &'a Arc<SigstoreTrust>,
    share: &'a Share<'a>,
}

impl Search {
    /// Fails only where another login may do better.
    pub(crate) async fn visit_cosign(
        &self,
        route: Route,
        prefix: &str,
        check: &Arc<Check>,
        trusted: &Arc<SigstoreTrust>,
        share: &Share<'_>,
    ) -> Result<Visit, Fault> {
        let verification = &Verification { check, trusted, share };
        let rounds: &[&[Storage]] = match verification.check.criteria.format {
            None => &[&Storage::ALL],
            Some(SignatureFormat::Notation) => &[],
            Some(SignatureFormat::Bundle) => &[&[Storage::Bundle]],
            // Most are in tags, and then a referrers API that is slow or broken holds up nothing.
            Some(SignatureFormat::Legacy) => &[&[Storage::Tag], &[Storage::Referrer]],
        };
        let mut visit = Visit { evidence: Evidence::default(), fault: None, route };
        for storages in rounds {
            let was_complete = visit.evidence.is_complete;
            let (found, fault) = self.fetch(&visit.route, prefix, storages, verification).await;
            let (evidence, log_fault) = self.weigh(found, verification).await?;
            merge(&mut visit.evidence, evidence, verification.check);
            if visit.evidence.statement_bytes() <= limits::SMALL_BYTES {
                verification.share.release();
            }
            // Legacy referrers and logs are seldom used, and are often out of reach. So they add to what
            // is complete without them, and never take it away.
            let fault = fault.filter(|_| !was_complete);
            let log_fault = log_fault.filter(|_| !visit.evidence.is_complete);
            visit.fault = fault.or(log_fault);
            let has_all = visit.evidence.is_complete && !verification.check.needs_all();
            if has_all || visit.fault.is_some() {
                break;
            }
        }
        if check.criteria.format.is_none() && sought(check) == Sought::Signatures {
            visit.evidence.rejections.extend(self.listing(&visit.route).unread_notation_signatures().await);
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
        if found.iter().all(|(_, found)| found.layers.is_empty()) {
            let refusal = found.iter().find_map(|(_, found)| found.refusal.clone());
            fault = self.fault_behind(route, refusal).await.or(fault);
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
        if unlogged.is_empty() || (evidence.is_complete && !verification.check.needs_all()) {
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
        merge(&mut evidence, more.evidence, verification.check);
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
    pub(crate) async fn diagnose(&self, route: Route, prefix: &str, check: &Check) -> Option<Rejection> {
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
        let listing = Listing::new(Arc::clone(client), route.clone(), platform);
        lists_any(&Place::new(listing, prefix.to_owned()), sought).await.then_some(())
    }
}

fn sought(check: &Check) -> Sought {
    if check.criteria.attestations.is_empty() { Sought::Signatures } else { Sought::Attestations }
}

async fn lists_any(place: &Place, sought: Sought) -> bool {
    join_all(Storage::ALL.map(|storage| place.lists(storage, sought))).await.contains(&true)
}
