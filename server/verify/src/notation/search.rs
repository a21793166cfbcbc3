//! Looks for Notation signatures in one place, checks them, and asks whether those that hold are revoked.

use std::sync::Arc;

use countersign_decision::Reason;
use countersign_policy::{Evidence, Fault, NotationStores, NotationTerms, Rejection};
use futures::{StreamExt as _, stream};
use jiff::Timestamp;

use super::Envelopes;
use super::check::{Checked, Verifier, about};
use super::revocation::{Asker, Status};
use crate::limits;
use crate::registry::Route;
use crate::search::{Search, Visit};

impl Search {
    /// Fails only where another login may do better.
    pub(crate) async fn visit_notation(
        &self,
        route: Route,
        terms: &NotationTerms,
        stores: &Arc<NotationStores>,
    ) -> Result<Visit, Fault> {
        let envelopes = self.listing(&route).envelopes().await;
        let troubles = &envelopes.troubles;
        let mut evidence = Evidence { rejections: troubles.unread.clone(), ..Evidence::default() };
        let mut fault = troubles.fault.clone();
        if envelopes.attached.is_empty() {
            fault = self.fault_behind(&route, troubles.refusal.clone()).await.or(fault);
        } else {
            match self.check_envelopes(Arc::clone(&envelopes), terms, stores).await {
                Ok(results) => fault = self.weigh_envelopes(results, terms, &mut evidence).await.or(fault),
                Err(outage) => fault = Some(outage),
            }
        }
        match fault {
            Some(fault) if fault.reason == Reason::RegistryDenied && evidence.signatures.is_empty() => {
                Err(fault)
            }
            fault => Ok(Visit { evidence, fault, route }),
        }
    }

    async fn check_envelopes(
        &self,
        envelopes: Arc<Envelopes>,
        terms: &NotationTerms,
        stores: &Arc<NotationStores>,
    ) -> Result<Vec<Result<Checked, Rejection>>, Fault> {
        let describe = |route| async move { self.reach.client.describe(&route, &self.digest).await };
        let target = self.reach.first(&self.repository, describe).await?;
        let (terms, stores) = (terms.clone(), Arc::clone(stores));
        let checking = tokio::task::spawn_blocking(move || {
            let verifier =
                Verifier { terms: &terms, stores: &stores, target: &target, now: Timestamp::now() };
            envelopes.attached.iter().map(|one| verifier.check(&one.id, one.kind, &one.content)).collect()
        });
        checking.await.map_err(|_| Fault::new(Reason::Timeout, "The verification was interrupted"))
    }

    /// Returns the fault that has kept a signature from counting, if any has.
    async fn weigh_envelopes(
        &self,
        results: Vec<Result<Checked, Rejection>>,
        terms: &NotationTerms,
        evidence: &mut Evidence,
    ) -> Option<Fault> {
        let mut trusted = Vec::new();
        for result in results {
            match result {
                Ok(checked) => trusted.push(checked),
                Err(rejection) => evidence.rejections.push(rejection),
            }
        }
        let asker = &Asker { client: &self.reach.client, registries: &self.reach.registries };
        let ask = |checked: Checked| async move {
            let status = if terms.checks_revocation {
                asker.status(&checked).await
            } else {
                Ok(Status::Good { until: None })
            };
            (checked, status)
        };
        let answers: Vec<_> =
            stream::iter(trusted).map(ask).buffered(limits::PARALLEL_REQUESTS).collect().await;

        let mut fault = None;
        for (checked, status) in answers {
            match status {
                Ok(Status::Good { until }) => {
                    evidence.stale_at =
                        [evidence.stale_at, until, checked.check_again_at].into_iter().flatten().min();
                    evidence.details.insert(checked.signature.id.clone(), checked.details);
                    evidence.signatures.push(checked.signature);
                }
                Ok(Status::Revoked(detail)) => {
                    evidence
                        .rejections
                        .push(about(&checked.signature, Rejection::new(Reason::RevokedCertificate, detail)));
                }
                Err(cause) => fault = Some(Fault::new(Reason::TrustUnavailable, cause)),
            }
        }
        fault
    }
}
