//! The webhooks for centrally delivered ValidatingAdmissionPolicies.

use countersign_proto::v1::object_service_client::ObjectServiceClient;
use countersign_proto::v1::{self, Finding, Intercept, Outcome, ReviewRequest, ReviewResponse};
use countersign_proto::{Connection, NoAnswer, call_by};

use serde_json::Value;

use super::Webhooks;
use super::context::Context;
use super::record;
use super::review::Answer;
use crate::objects::redact;

pub type Service = ObjectServiceClient<Connection>;

/// `attributes` is the request without its objects. `intercept` is None where the API server's copy
/// of our configuration is of another revision, and then every policy is asked.
pub(super) async fn answer(
    webhooks: &Webhooks,
    context: &Context<'_>,
    intercept: Option<&Intercept>,
    mut attributes: Value,
    objects: [Option<Value>; 2],
) -> Answer {
    // The API server's own evaluator does not give it either.
    attributes.get_mut("uid").into_iter().for_each(|uid| *uid = "".into());
    let [object, old_object] = objects
        .map(|object| object.map(|object| redact(object).to_string().into_bytes()).unwrap_or_default());
    let reads_namespace = intercept.is_none_or(|intercept| intercept.reads_namespace)
        && context.request.kind.kind != "Namespace";
    let namespace =
        if reads_namespace { webhooks.directory.namespace(&context.request.namespace).await } else { None };
    let question = ReviewRequest {
        uid: context.request.uid.clone(),
        attributes: attributes.to_string().into_bytes(),
        object,
        old_object,
        namespace_object: namespace.map(|namespace| namespace.to_string().into_bytes()).unwrap_or_default(),
        namespace_labels: context.namespace_labels.clone().map(|values| v1::Labels { values }),
        owner: Some(context.owner.clone()),
        bindings: intercept.iter().flat_map(|intercept| intercept.bindings.keys().cloned()).collect(),
    };
    let reply = call_by(&webhooks.connection, context.deadline, &question, |request| async {
        webhooks.objects.clone().review(crate::link::traced(request)).await
    })
    .await;
    let degraded = reply.is_err();
    let ReviewResponse { revision, mut findings, passed_policies, status_reason, audit_annotations } = reply
        .unwrap_or_else(|why| {
            tracing::warn!("deciding without the service: {}", why.cause);
            webhooks.metrics.degraded.add(1, &[]);
            ReviewResponse {
                revision: context.state.revision,
                findings: unchecked(context, intercept, &why),
                ..ReviewResponse::default()
            }
        });
    webhooks.decisions.break_glass.soften(context, findings.iter_mut().collect()).await;

    let mut answer = record::explain(&findings);
    // As from the API server itself. The event has them all.
    answer.denials.truncate(1);
    answer.status_reason = Some(status_reason).filter(|reason| !reason.is_empty());
    answer.audit_annotations.extend(audit_annotations);
    if !findings.is_empty() || !passed_policies.is_empty() {
        record::record(
            &webhooks.recorder,
            context,
            findings,
            passed_policies.into_iter().collect(),
            revision,
            degraded,
        )
        .await;
    }
    answer
}

fn unchecked(context: &Context<'_>, intercept: Option<&Intercept>, why: &NoAnswer) -> Vec<Finding> {
    let intercepts =
        context.state.intercepts.iter().filter(|known| intercept.is_none_or(|called| called.id == known.id));
    let policies: std::collections::BTreeMap<_, _> = intercepts
        .flat_map(|known| known.bindings.values().map(|policy| (policy, known.fails_closed)))
        .collect();
    let finding = |(policy, fails_closed): (&String, bool)| {
        let finding = super::degraded::unanswered(
            why,
            &format!("{}/{}", context.request.kind.kind, context.name),
            policy,
            fails_closed && intercept.is_some(),
        );
        match context.exception(policy, None) {
            Some(exception) => Finding { exception, outcome: Outcome::Allow.into(), ..finding },
            None => finding,
        }
    };
    policies.into_iter().map(finding).collect()
}
