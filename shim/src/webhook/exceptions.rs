//! Whose exceptions a request may use. One that names a workload counts only for a checked owner.

use std::sync::Arc;

use countersign_decision::{Cause, Exception, Finding, Outcome, Place, Reason, WorkloadName};
use countersign_proto::v1::Owner;
use jiff::Timestamp;

use super::context::Context;
use super::ownership::Doubt;

impl Context<'_> {
    /// The workload whose exceptions count. Until [`Self::revise_owner`] has checked, it is the claimed one.
    pub fn excepted_as(&self) -> Owner {
        match self.checked_owner.get() {
            None => self.owner.clone(),
            Some(Ok(owner)) => owner.clone(),
            Some(Err(_)) => Owner::default(),
        }
    }

    pub fn excepted_workload(&self) -> WorkloadName {
        workload_name(self.excepted_as())
    }

    /// The service sends only this cluster's policies and exceptions, so the place needs no cluster.
    pub fn place<'p>(&'p self, workload: &'p WorkloadName) -> Place<'p> {
        let namespace_labels = self.namespace_labels.as_ref();
        Place { namespace: &self.request.namespace, namespace_labels, workload, ..Place::nowhere() }
    }

    /// Checks the claimed owner if one of the findings depends on it. Returns whether the claim was
    /// wrong, so that the request must be judged again.
    pub async fn revise_owner<'f>(&self, findings: impl IntoIterator<Item = &'f Finding>) -> bool {
        let Some(claim) = self.claim.as_ref().filter(|claim| claim.needs_check()) else { return false };
        if self.checked_owner.get().is_some() {
            return false;
        }
        if !findings.into_iter().any(|finding| self.depends_on_owner(finding)) {
            return false;
        }
        let check = claim.check(&self.directory.kubernetes, &self.request.namespace);
        self.checked_owner.get_or_init(|| check).await;
        self.excepted_as() != self.owner
    }

    /// Tells the requester why an exception did not count. A failed lookup makes the finding a fault.
    pub fn explain_owner(&self, finding: &mut Finding) {
        let Some(Err(doubt)) = self.checked_owner.get() else { return };
        let Some(policy) = finding.policy.as_deref() else { return };
        if finding.outcome == Outcome::Allow || finding.involves_revocation() {
            return;
        }
        match doubt {
            Doubt::Refuted(why) if self.is_named_by_exception(policy) => {
                finding.remark(&format!("The exception for its owner does not count: {why}."));
            }
            Doubt::Unchecked(cause) if self.may_have_exception(policy) => {
                let what = if finding.image.is_empty() { &self.name } else { &finding.image };
                let detail = format!("It needs an exception, and its owner's was not found: {cause}");
                let fault = Finding::new(
                    what,
                    Some(policy),
                    finding.outcome,
                    &Cause::new(Reason::OwnerUnknown, detail),
                );
                *finding = Finding { image: finding.image.clone(), ..fault };
            }
            _ => {}
        }
    }

    fn depends_on_owner(&self, finding: &Finding) -> bool {
        let Some(policy) = &finding.policy else { return false };
        let Some(name) = finding.exception() else { return self.may_have_exception(policy) };
        // The service may know of an exception that this shim has not heard of yet.
        let used = self.state.cluster.exceptions_to(policy).iter().find(|exception| exception.name == name);
        used.is_none_or(|exception| exception.scope.workload.is_some())
    }

    /// Where the top owner is not known, any workload's exception in the namespace may be the object's.
    fn may_have_exception(&self, policy: &str) -> bool {
        let may_be_higher = self.controller().is_some_and(|controller| {
            *controller == self.owner && matches!(controller.kind.as_str(), "ReplicaSet" | "Job")
        });
        let is_for_a_neighbour = |Exception { scope, .. }: &Exception| {
            scope.workload.as_ref().is_some_and(|named| scope.covers_workload(&self.request.namespace, named))
        };
        self.is_named_by_exception(policy)
            || (may_be_higher && self.live_exceptions(policy).any(is_for_a_neighbour))
    }

    fn is_named_by_exception(&self, policy: &str) -> bool {
        let workload = workload_name(self.owner.clone());
        self.live_exceptions(policy).any(|Exception { scope, .. }| {
            scope.workload.is_some() && scope.covers_workload(&self.request.namespace, &workload)
        })
    }

    fn live_exceptions(&self, policy: &str) -> impl Iterator<Item = &Exception> {
        let now = Timestamp::now();
        let all = self.state.cluster.exceptions_to(policy).iter().map(Arc::as_ref);
        all.filter(move |exception| now < exception.expires)
    }
}

fn workload_name(Owner { kind, name, .. }: Owner) -> WorkloadName {
    WorkloadName { kind, name }
}
