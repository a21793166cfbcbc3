//! The webhooks that a cluster's state calls for.

use countersign_client::to_requirements;
use countersign_decision::NoMatch;
use countersign_proto::v1::settings::Workloads;
use countersign_proto::v1::{Intercept, Requirement};
use countersign_workload::{LabelSelector, MIRROR_ANNOTATION, RESULTS_ANNOTATION, Reads, WorkloadKind};
use serde_json::{Value, json};

use crate::cluster::call_check;
use crate::service::state::ClusterState;
use crate::webhook::{BREAK_GLASS, NODE_GROUPS};

/// One webhook, without what all have in common.
pub(super) struct Webhook {
    pub name: String,
    pub path: String,
    pub fields: Value,
}

impl Webhook {
    pub fn add_condition(&mut self, name: &str, expression: &str) {
        append(&mut self.fields, "matchConditions", [json!({"name": name, "expression": expression})]);
    }
}

pub(super) fn mutating(state: &ClusterState) -> Vec<Webhook> {
    for_images(state, "mutate", state.settings.workloads() == Workloads::Pin)
}

pub(super) fn validating(state: &ClusterState, intercepts: &[Intercept]) -> Vec<Webhook> {
    let for_policies = |Intercept { id, webhook_json, .. }: &Intercept| {
        let mut fields = serde_json::from_str(webhook_json).unwrap_or_default();
        confine(&mut fields, "", state);
        Webhook { name: format!("{id}.policies.countersign.dev"), path: format!("policies/{id}"), fields }
    };
    let for_images = for_images(state, "validate", state.settings.workloads() != Workloads::Skip);
    for_images
        .into_iter()
        .chain(for_break_glass(state, intercepts))
        .chain(intercepts.iter().map(for_policies))
        .collect()
}

/// It fails closed, so that the API server says why it cannot call. Only the shim's dry run matches it.
pub(super) fn for_call_check(own_namespace: &str) -> Webhook {
    const SECONDS: u32 = 3;
    let fields = json!({
        "rules": [rule("", "configmaps")],
        "failurePolicy": "Fail",
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": own_namespace}},
        "objectSelector": {"matchLabels": {call_check::LABEL: "true"}},
        "matchPolicy": "Equivalent",
        "timeoutSeconds": SECONDS,
    });
    Webhook { name: "call-check.countersign.dev".to_owned(), path: "call-check".to_owned(), fields }
}

/// Namespaces where nothing enforces get webhooks of their own, which the API server may skip with the shim down.
fn for_images(state: &ClusterState, path: &str, with_workloads: bool) -> Vec<Webhook> {
    let mut rules = vec![rule("", "pods"), rule("", "pods/ephemeralcontainers")];
    if with_workloads && judges_images(state) {
        rules.extend(WorkloadKind::TEMPLATED.map(|kind| rule(kind.group, kind.resource)));
    }
    let webhook = |(number, mut fields): (u32, Value)| {
        set(&mut fields, "rules", json!(rules));
        let mut webhook =
            Webhook { name: numbered(number, "images.countersign.dev"), path: path.to_owned(), fields };
        webhook.add_condition("may-change-the-verdict", &may_change_the_verdict(state.reads));
        webhook.add_condition("is-no-mirror-pod", &is_no_mirror_pod());
        confine(&mut webhook.fields, "", state);
        webhook
    };
    (1..).zip(by_failure_policy(&state.enforcing_images())).map(webhook).collect()
}

/// The first fields of the webhooks that share out all namespaces. They fail closed only in `enforcing`.
fn by_failure_policy(enforcing: &[LabelSelector]) -> Vec<Value> {
    let (strict, lenient) = LabelSelector::partition(enforcing);
    let parts = strict.iter().map(|part| (part, "Fail")).chain(lenient.iter().map(|part| (part, "Ignore")));
    let fields = |(part, failure_policy): (&LabelSelector, &str)| {
        let expressions: Value = to_requirements(part).iter().map(expression).collect();
        json!({
            "failurePolicy": failure_policy,
            "namespaceSelector": {"matchExpressions": expressions},
            "objectSelector": {},
            "matchPolicy": "Equivalent",
        })
    };
    parts.map(fields).collect()
}

fn numbered(number: u32, name: &str) -> String {
    if number == 1 { name.to_owned() } else { format!("{number}.{name}") }
}

fn judges_images(state: &ClusterState) -> bool {
    !state.cluster.policies.is_empty() || state.cluster.no_match != NoMatch::Allow
}

/// Where no other webhook for images sees workloads, these see the ones that ask to break glass.
/// They fail closed where Pods can be denied, since a change that nobody saw could fit a forged grant.
fn for_break_glass(state: &ClusterState, intercepts: &[Intercept]) -> Vec<Webhook> {
    let is_needed = match judges_images(state) {
        true => state.settings.workloads() == Workloads::Skip,
        false => !intercepts.is_empty(),
    };
    if !is_needed {
        return Vec::new();
    }
    let webhook = |(number, mut fields): (u32, Value)| {
        set(&mut fields, "rules", json!(WorkloadKind::TEMPLATED.map(|kind| rule(kind.group, kind.resource))));
        let name = numbered(number, "break-glass.images.countersign.dev");
        let mut webhook = Webhook { name, path: "validate".to_owned(), fields };
        let has_annotation = format!("{}.exists(reason, reason.hasValue())", break_glass_of("object"));
        webhook.add_condition("breaks-glass", &has_annotation);
        webhook.add_condition("may-change-the-verdict", &may_change_the_verdict(Reads::default()));
        confine(&mut webhook.fields, "", state);
        webhook
    };
    let enforcing = [state.enforcing_images(), state.enforcing_pod_specs()].concat();
    (1..).zip(by_failure_policy(&enforcing)).map(webhook).collect()
}

/// A CEL list of the annotation in each place where it may be.
fn break_glass_of(object: &str) -> String {
    let places = ["", ".?spec.?template", ".?spec.?jobTemplate.?spec.?template"];
    format!(
        "[{}]",
        places.map(|place| format!("{object}{place}.?metadata.?annotations[?'{BREAK_GLASS}']")).join(", ")
    )
}

fn rule(group: &str, resource: &str) -> Value {
    json!({"apiGroups": [group], "apiVersions": ["v1"], "resources": [resource], "operations": ["CREATE", "UPDATE"], "scope": "Namespaced"})
}

/// Keeps a webhook or a native policy to the namespaces that the settings select. The exclusions are
/// in the object itself, so those namespaces work with the shim down. `selectors` points to the part
/// that has the `namespaceSelector`.
pub fn confine(object: &mut Value, selectors: &str, state: &ClusterState) {
    let (patterns, names): (Vec<&String>, Vec<&String>) =
        state.scope.excluded.iter().partition(|name| name.contains('*'));
    let not_named = json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": names});
    let expressions = state.settings.namespace_selector.iter().map(expression).chain([not_named]);
    if let Some(part) = object.pointer_mut(selectors).and_then(Value::as_object_mut) {
        append(part.entry("namespaceSelector").or_insert(Value::Null), "matchExpressions", expressions);
    }
    if !patterns.is_empty() {
        let patterns: Vec<String> = patterns.iter().map(|pattern| pattern.replace('*', ".*")).collect();
        let test = format!(
            "!request.?namespace.orValue('').matches({})",
            json!(format!("^({})$", patterns.join("|")))
        );
        append(
            object,
            "matchConditions",
            [json!({"name": "countersign.dev/not-excluded", "expression": test})],
        );
    }
}

fn set(object: &mut Value, field: &str, value: Value) {
    if let Some(fields) = object.as_object_mut() {
        fields.insert(field.to_owned(), value);
    }
}

fn append(object: &mut Value, list: &str, items: impl IntoIterator<Item = Value>) {
    let mut fields = object.as_object().cloned().unwrap_or_default();
    let earlier = fields.remove(list).and_then(|list| list.as_array().cloned()).unwrap_or_default();
    fields.insert(list.to_owned(), earlier.into_iter().chain(items).collect());
    *object = fields.into();
}

fn expression(requirement: &Requirement) -> Value {
    let values = Some(&requirement.values).filter(|values| !values.is_empty());
    json!({"key": requirement.key, "operator": requirement.operator, "values": values})
}

/// A static Pod runs anyway, and without its mirror Pod nobody would see it. So that passes with the shim down.
fn is_no_mirror_pod() -> String {
    format!(
        "request.kind.kind != 'Pod' || !object.metadata.?annotations[?'{MIRROR_ANNOTATION}'].hasValue() \
         || !request.userInfo.?groups.orValue([]).exists(group, group in {})",
        json!(NODE_GROUPS)
    )
}

/// Other updates never reach the shim, so scaling, labels and finalizers work even with it down.
fn may_change_the_verdict(reads: Reads) -> String {
    let read = |object: &str| {
        let (spec, annotations) = (format!("{object}.spec"), format!("{object}.metadata.annotations"));
        format!(
            "[dyn(has({spec}.template) ? {spec}.template : has({spec}.jobTemplate) ? {spec}.jobTemplate : {spec}), \
             dyn(has({annotations}) && '{RESULTS_ANNOTATION}' in {annotations} ? [{annotations}['{RESULTS_ANNOTATION}']] : [])]"
        )
    };
    let mut expression =
        format!("request.operation != 'UPDATE' || {} != {}", read("object"), read("oldObject"));
    expression += &format!(" || {} != {}", break_glass_of("object"), break_glass_of("oldObject"));
    let parts =
        [("metadata.labels", reads.labels || reads.metadata), ("metadata.annotations", reads.metadata)];
    for (part, _) in parts.into_iter().filter(|(_, is_read)| *is_read) {
        expression += &format!(" || object.?{part} != oldObject.?{part}");
    }
    if reads.spec {
        expression += " || object.spec.exists(k, k != 'replicas' && oldObject.spec[?k] != object.spec[?k]) || oldObject.spec.exists(k, !(k in object.spec))";
    }
    expression
}
