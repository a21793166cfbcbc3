//! The webhooks for ValidatingAdmissionPolicies that the service evaluates.

use std::collections::BTreeMap;

use countersign_client::{Connection, NoAnswer, call_by};
use countersign_proto::v1::object_service_client::ObjectServiceClient;
use countersign_proto::v1::{self, Finding, Intercept, Outcome, ReviewRequest, ReviewResponse};
use serde_json::Value;

use super::Webhooks;
use super::context::Context;
use super::record;
use super::review::Answer;
use crate::service::redact::{redact, without_pod_spec};

pub type Service = ObjectServiceClient<Connection>;

/// One call of a policies' webhook.
struct Review<'a> {
    webhooks: &'a Webhooks,
    context: &'a Context<'a>,
    /// None where the API server's copy of our configuration is of another revision. Every policy is then asked.
    intercept: Option<&'a Intercept>,
    objects: [Option<Value>; 2],
    /// The question without its objects and its owner.
    question: ReviewRequest,
}

/// `id` is that of the webhook, and `attributes` is the request without its objects.
pub(super) async fn answer(
    webhooks: &Webhooks,
    context: &Context<'_>,
    id: &str,
    attributes: Value,
    objects: [Option<Value>; 2],
) -> Answer {
    let served = webhooks.handover.served();
    let intercept = context.state.intercept(id, &served);
    let question = question(context, intercept.as_ref(), attributes).await;
    let objects = objects.map(|object| object.map(redact));
    let review = Review { webhooks, context, intercept: intercept.as_ref(), objects, question };

    let (mut reply, mut degraded) = review.consult().await;
    if context.revise_owner(&reply.findings).await {
        (reply, degraded) = review.consult().await;
    }
    webhooks.metrics.degraded.add(degraded.into(), &[]);
    let ReviewResponse { revision, mut findings, passed_policies, status_reason, audit_annotations, .. } =
        reply;
    findings.iter_mut().for_each(|finding| context.explain_owner(finding));
    webhooks.decisions.break_glass.soften(context, findings.iter_mut().collect()).await;

    let mut answer = record::explain(&findings);
    // As from the API server itself. The event has them all.
    answer.denials.truncate(1);
    answer.status_reason = Some(status_reason).filter(|reason| !reason.is_empty());
    answer.audit_annotations.extend(audit_annotations);
    if !findings.is_empty() || !passed_policies.is_empty() {
        let passed = passed_policies.into_iter().collect();
        record::record(&webhooks.recorder, context, findings, passed, revision, degraded).await;
    }
    answer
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
        attributes: attributes.to_string().into_bytes(),
        namespace_object: to_bytes(namespace),
        namespace_labels: context.namespace_labels.clone().map(|values| v1::Labels { values }),
        bindings: intercept.iter().flat_map(|intercept| intercept.bindings.keys().cloned()).collect(),
        ..ReviewRequest::default()
    }
}

impl Review<'_> {
    /// Also says whether the answer was made without the service.
    async fn consult(&self) -> (ReviewResponse, bool) {
        let skips_spec = self.intercept.is_some_and(|intercept| intercept.skips_spec);
        let mut reply = self.send(skips_spec).await;
        // In another revision a policy may read the spec, and must not find it empty.
        if skips_spec && reply.as_ref().is_ok_and(|reply| reply.needs_spec) {
            reply = self.send(false).await;
        }
        match reply {
            Ok(reply) => (reply, false),
            Err(why) => {
                tracing::warn!("deciding without the service: {}", why.cause);
                let revision = self.context.state.revision;
                (
                    ReviewResponse { revision, findings: self.unchecked(&why), ..ReviewResponse::default() },
                    true,
                )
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

    fn unchecked(&self, why: &NoAnswer) -> Vec<Finding> {
        let context = self.context;
        let intercepts = self.intercept.map_or(context.state.intercepts.as_slice(), std::slice::from_ref);
        let policies: BTreeMap<_, _> = intercepts
            .iter()
            .flat_map(|known| known.bindings.values().map(|policy| (policy, known.fails_closed)))
            .collect();
        let object = format!("{}/{}", context.request.kind.kind, context.name);
        let finding = |(policy, fails_closed): (&String, bool)| {
            let finding =
                super::degraded::unanswered(why, &object, policy, fails_closed && self.intercept.is_some());
            match context.exception(policy, None) {
                Some(exception) => Finding { exception, outcome: Outcome::Allow.into(), ..finding },
                None => finding,
            }
        };
        policies.into_iter().map(finding).collect()
    }
}

fn to_bytes(object: Option<Value>) -> Vec<u8> {
    object.map(|object| object.to_string().into_bytes()).unwrap_or_default()
}
