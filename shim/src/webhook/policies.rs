//! The webhooks for ValidatingAdmissionPolicies that the service evaluates.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use countersign_client::{Connection, NoAnswer, call_by, from_finding};
use countersign_decision::{Finding, unanswered_object};
use countersign_proto::v1::object_service_client::ObjectServiceClient;
use countersign_proto::v1::{self, Intercept, ReviewRequest, ReviewResponse};
use jiff::Timestamp;
use serde_json::Value;

use super::Webhooks;
use super::context::Context;
use super::record::{self, Recorded};
use super::review::Answer;
use crate::service::redact::{redact, without_pod_spec};

pub type ObjectService = ObjectServiceClient<Connection>;

/// One call of a policies' webhook.
struct PolicyCall<'a> {
    webhooks: &'a Webhooks,
    context: &'a Context<'a>,
    id: &'a str,
    /// None where the API server's copy of our configuration is of another revision. Every policy is then asked.
    intercept: Option<&'a Intercept>,
    objects: [Option<Value>; 2],
    /// The question without its objects and its owner.
    question: ReviewRequest,
}

/// What the policies of one webhook made of the request.
#[derive(Default)]
struct ObjectDecision {
    revision: i64,
    findings: Vec<Finding>,
    passed_policies: Vec<String>,
    /// The reason of the first denial's Status.
    status_reason: String,
    audit_annotations: BTreeMap<String, String>,
    /// Made without the service.
    degraded: bool,
}

/// `id` is that of the webhook, and `attributes` is the request without its objects. None where nothing
/// can be found out about the webhook, so that the API server must go by its `failurePolicy`.
pub(super) async fn answer(
    webhooks: &Webhooks,
    context: &Context<'_>,
    id: &str,
    attributes: Value,
    objects: [Option<Value>; 2],
) -> Option<Answer> {
    let served = webhooks.handover.served();
    let intercept = context.state.intercept(id, &served);
    let question = question(context, intercept.as_ref(), attributes).await;
    let objects = objects.map(|object| object.map(redact));
    let review = PolicyCall { webhooks, context, id, intercept: intercept.as_ref(), objects, question };

    let mut decision = review.consult().await?;
    if context.revise_owner(&decision.findings).await {
        decision = review.consult().await?;
    }
    let ObjectDecision {
        revision,
        mut findings,
        passed_policies,
        status_reason,
        audit_annotations,
        degraded,
    } = decision;
    webhooks.metrics.degraded.add(degraded.into(), &[]);
    for finding in &mut findings {
        context.explain_owner(finding);
    }
    webhooks.decisions.break_glass.soften(context, findings.iter_mut().collect()).await;

    let mut answer = record::explain(&findings);
    // As from the API server itself. The event has them all.
    answer.denials.truncate(1);
    answer.status_reason = Some(status_reason).filter(|reason| !reason.is_empty());
    answer.audit_annotations.extend(audit_annotations);
    if !findings.is_empty() || !passed_policies.is_empty() {
        let passed = passed_policies.into_iter().collect();
        let recorded = Recorded { findings, images: &[], passed, revision, degraded, admission: None };
        record::record(&webhooks.recorder, context, recorded).await;
    }
    Some(answer)
}

async fn question(
    context: &Context<'_>,
    intercept: Option<&Intercept>,
    mut attributes: Value,
) -> ReviewRequest {
    // The API server's own evaluator does not give it either.
    if let Some(uid) = attributes.get_mut("uid") {
        *uid = "".into();
    }
    let reads_namespace = intercept.is_none_or(|intercept| intercept.reads_namespace)
        && context.request.kind.kind != "Namespace";
    let namespace =
        if reads_namespace { context.directory.namespace(&context.request.namespace).await } else { None };
    ReviewRequest {
        uid: context.request.uid.clone(),
        revision: context.state.revision,
        attributes: attributes.to_string().into_bytes(),
        namespace_object: to_bytes(namespace),
        namespace_labels: context.namespace_labels.clone().map(|values| v1::Labels { values }),
        bindings: intercept.iter().flat_map(|intercept| intercept.bindings.keys().cloned()).collect(),
        ..ReviewRequest::default()
    }
}

impl PolicyCall<'_> {
    async fn consult(&self) -> Option<ObjectDecision> {
        let skips_spec = self.intercept.is_some_and(|intercept| intercept.skips_spec);
        let mut reply = self.send(skips_spec).await;
        // In another revision a policy may read the spec, and must not find it empty.
        if skips_spec && reply.as_ref().is_ok_and(|reply| reply.needs_spec) {
            reply = self.send(false).await;
        }
        match reply {
            Ok(ReviewResponse {
                revision,
                findings,
                passed_policies,
                status_reason,
                audit_annotations,
                ..
            }) => {
                let findings = findings.into_iter().map(from_finding).collect();
                Some(ObjectDecision {
                    revision,
                    findings,
                    passed_policies,
                    status_reason,
                    audit_annotations,
                    degraded: false,
                })
            }
            Err(why) => {
                tracing::warn!("deciding without the service: {}", why.cause);
                let findings = self.unanswered(&why).await?;
                Some(ObjectDecision {
                    revision: self.context.state.revision,
                    findings,
                    degraded: true,
                    ..ObjectDecision::default()
                })
            }
        }
    }

    async fn send(&self, skips_spec: bool) -> Result<ReviewResponse, NoAnswer> {
        let [object, old_object] = self.objects.clone().map(|object| match skips_spec {
            true => to_bytes(object.map(without_pod_spec)),
            false => to_bytes(object),
        });
        let owner = Some(self.context.excepted_as());
        let question = ReviewRequest { object, old_object, owner, ..self.question.clone() };
        call_by(&self.webhooks.connection, self.context.deadline, &question, |request| async {
            self.webhooks.objects.clone().review(crate::service::link::traced(request)).await
        })
        .await
    }

    async fn unanswered(&self, why: &NoAnswer) -> Option<Vec<Finding>> {
        let context = self.context;
        let object = format!("{}/{}", context.request.kind.kind, context.name);
        let now = Timestamp::now();
        let Some(intercept) = self.intercept else {
            // Another shim has registered it for a later revision, so its policies are not known here.
            let fails_closed = self.webhooks.validating.fails_closed(self.id).await?;
            return Some(vec![unanswered_object(&object, None, &why.fault(), fails_closed, None, now)]);
        };
        let workload = context.excepted_workload();
        let policies: BTreeSet<&String> = intercept.bindings.values().collect();
        let finding = |policy: &String| {
            let exceptions = context.state.cluster.exceptions_to(policy);
            let exception = context.place(&workload).exception(exceptions, None, now);
            unanswered_object(
                &object,
                Some(policy),
                &why.fault(),
                intercept.fails_closed,
                exception.map(Arc::as_ref),
                now,
            )
        };
        Some(policies.into_iter().map(finding).collect())
    }
}

fn to_bytes(object: Option<Value>) -> Vec<u8> {
    object.map(|object| object.to_string().into_bytes()).unwrap_or_default()
}
