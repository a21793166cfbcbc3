//! Break glass: an annotation that admits a workload for a requester whom the cluster's RBAC allows to.
//! The annotation alone does nothing. What carries over to Pods is a [grant](grants).

mod grants;

use std::time::Duration;

use countersign_decision::{Finding, Outcome, Reason, Waiver};
use countersign_workload::text::{one_line, shorten};
use countersign_workload::{Workload, WorkloadKind};
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use kube::Api;
use kube::api::PostParams;
use serde_json::{Value, json};
use tokio::time::timeout;

use grants::{Grant, Grants, spec_hash};

use super::context::Context;
use crate::replica::store::SharedStore;

pub const ANNOTATION: &str = "countersign.dev/break-glass";
const LOOKUP_TIME: Duration = Duration::from_secs(2);
const REASON_LENGTH: usize = 300;

pub struct BreakGlass {
    kubernetes: kube::Client,
    grants: Grants,
}

/// Whether the requester may break glass in the request's namespace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Right {
    Given,
    NotGiven,
    Unknown,
}

/// On the object, or else on its Pod template.
pub fn reason_in(object: &Value) -> Option<String> {
    let places = ["", "/spec/template", "/spec/jobTemplate/spec/template"].into_iter();
    let mut reasons = places.filter_map(|place| {
        object.pointer(&format!("{place}/metadata/annotations"))?.get(ANNOTATION)?.as_str()
    });
    reasons
        .find(|reason| !reason.trim().is_empty())
        .map(|reason| one_line(&shorten(reason.trim(), REASON_LENGTH)))
}

impl BreakGlass {
    pub fn new(store: SharedStore) -> Self {
        Self { kubernetes: store.kubernetes.clone(), grants: Grants::new(store) }
    }

    /// Turns into warnings the denials that break glass covers.
    pub(super) async fn soften(&self, context: &Context<'_>, findings: Vec<&mut Finding>) {
        let denials: Vec<_> = findings.into_iter().filter(|finding| finding.denies()).collect();
        if denials.is_empty() {
            return;
        }
        let grant = match &context.break_glass {
            Some(reason) if self.right(context).await == Right::Given => Some(Grant::new(context, reason)),
            _ if context.is_from_controller() => {
                timeout(LOOKUP_TIME, self.grants.inherited(context)).await.ok().flatten()
            }
            _ => None,
        };
        for finding in denials {
            if let Some(grant) = &grant {
                grant.terms().apply(finding, &context.state.cluster.revocations);
            }
            if finding.denies() && context.break_glass.is_some() && !context.is_from_controller() {
                finding.remark(self.right(context).await.explanation());
            }
        }
    }

    /// Deals with a request that nothing else denies, and that sets the annotation or changes the Pod
    /// spec under it. Gives what to tell the requester.
    pub(super) async fn review(
        &self,
        context: &Context<'_>,
        new: &Workload,
        old: Option<&Workload>,
    ) -> Option<Finding> {
        let reason = context.break_glass.as_ref().filter(|_| !context.is_from_controller())?;
        let sets_annotation = old.is_none_or(|old| reason_in(old.object()).as_ref() != Some(reason));
        let changes_spec = old.is_some_and(|old| spec_hash(old.object()) != spec_hash(new.object()));
        if !sets_annotation && !changes_spec {
            return None;
        }
        let right = self.right(context).await;
        if new.kind() == WorkloadKind::POD {
            // On a Pod the annotation counts for this request alone, so it does no harm to store it.
            return (right != Right::Given).then(|| refusal(right, Outcome::Warn));
        }
        if right == Right::Given {
            return Some(self.grant(context, new, reason).await);
        }
        // An annotation that is not stored can be applied again, once the requester has the right.
        // An operator only copies it from its own resource's template, and would not try again.
        let may_deny = context.state.can_deny_workload(new, context.namespace_labels.as_ref());
        if sets_annotation && may_deny && context.controller().is_none() {
            return Some(refusal(right, Outcome::Deny));
        }
        let is_noted = context.request.dry_run == Some(true)
            || matches!(timeout(LOOKUP_TIME, self.grants.bar(context, new)).await, Ok(Ok(())));
        if !is_noted && may_deny {
            return Some(refusal(right, Outcome::Deny));
        }
        sets_annotation.then(|| refusal(right, Outcome::Warn))
    }

    async fn grant(&self, context: &Context<'_>, workload: &Workload, reason: &str) -> Finding {
        let is_stored = context.request.dry_run == Some(true)
            || matches!(timeout(LOOKUP_TIME, self.grants.give(context, workload, reason)).await, Ok(Ok(())));
        let effect = match is_stored {
            true => "this workload's Pods are admitted for 7 days",
            false => {
                "the shim could not store the grant, so Pods are still judged; try again with another reason"
            }
        };
        let message = format!("break glass by {} ({reason}): {effect}", context.request.user_info.username);
        let finding = Finding::about_object(None, Outcome::Warn, Reason::BreakGlass, message);
        Finding { waiver: is_stored.then_some(Waiver::BreakGlass), ..finding }
    }

    /// Asks RBAC once for each request.
    async fn right(&self, context: &Context<'_>) -> Right {
        let ask = async || match timeout(LOOKUP_TIME, self.ask_rbac(context)).await {
            Ok(Some(true)) => Right::Given,
            Ok(Some(false)) => Right::NotGiven,
            _ => Right::Unknown,
        };
        *context.break_glass_right.get_or_init(ask).await
    }

    async fn ask_rbac(&self, Context { request, .. }: &Context<'_>) -> Option<bool> {
        let user = &request.user_info;
        let review = json!({"metadata": {}, "spec": {
            "user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra,
            "resourceAttributes": {"group": "countersign.dev", "resource": "breakglass", "verb": "use", "namespace": request.namespace},
        }});
        let review: SubjectAccessReview = serde_json::from_value(review).ok()?;
        let answer = Api::all(self.kubernetes.clone()).create(&PostParams::default(), &review).await.ok()?;
        Some(answer.status?.allowed)
    }
}

impl Right {
    /// Says why the annotation did not help.
    fn explanation(self) -> &'static str {
        match self {
            Self::Given => "Break glass does not cover this.",
            Self::NotGiven => "You are not allowed to break glass here.",
            Self::Unknown => "Kubernetes did not say whether you may break glass here; try again.",
        }
    }
}

fn refusal(right: Right, outcome: Outcome) -> Finding {
    let fix = match outcome {
        Outcome::Deny => "and then apply it again",
        _ => "and then give it another reason. It has no effect as it is",
    };
    let message = format!(
        "break glass refused: {} Remove the annotation {ANNOTATION}, or ask for the verb use on breakglass.countersign.dev {fix}.",
        right.explanation()
    );
    Finding::about_object(None, outcome, Reason::BreakGlassRefused, message)
}
