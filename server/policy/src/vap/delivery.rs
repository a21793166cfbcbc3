//! What one cluster must have for the CEL policies: webhooks for some, and their own objects for the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use countersign_decision::{Exception, Mode, help_ending};
use countersign_workload::text::one_line;
use countersign_workload::{LabelSelector, Labels};
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::{Binding, Bound, native_exceptions};
use crate::documents::selector;
use crate::fingerprint::Fingerprint;
use crate::set::PolicySet;

const HAS_NAMESPACE: &str = "request.?namespace.orValue('') != '' || request.kind.kind == 'Namespace'";

/// One webhook. Bindings that intercept the same requests share it.
pub struct Intercept {
    /// Stands for `webhook`, so it stays the same when bindings come and go.
    pub id: String,
    /// Its rules, selectors, `matchPolicy` and `failurePolicy`.
    pub webhook: Value,
    /// Each with its policy's name.
    pub bindings: Vec<(String, String)>,
    pub reads_namespace: bool,
    pub reads_spec: bool,
}

pub struct NativePolicy {
    pub name: String,
    pub spec: Value,
    /// By name.
    pub bindings: Vec<(String, Value)>,
    /// Keeps others from taking the names by which the policy knows an excepted workload's Pods.
    pub guard: Option<Box<NativePolicy>>,
}

/// The objects that one binding may judge in a scan, among those of its policy's resources.
pub struct ScanScope {
    pub namespaces: LabelSelector,
    pub objects: LabelSelector,
}

impl PolicySet {
    pub fn intercepts(&self, cluster: &Labels) -> Vec<Intercept> {
        self.intercepts_for(self.cel_policies().filter(|bound| !bound.is_native), cluster)
    }

    /// The webhooks that native policies have until the API server enforces them. Each is for one policy.
    pub fn stand_ins(&self, cluster: &Labels) -> Vec<Intercept> {
        let native = self.cel_policies().filter(|bound| bound.has_stand_in);
        native.flat_map(|bound| self.intercepts_for([bound], cluster)).collect()
    }

    fn intercepts_for<'a>(
        &self,
        policies: impl IntoIterator<Item = &'a Bound>,
        cluster: &Labels,
    ) -> Vec<Intercept> {
        let mut intercepts = BTreeMap::new();
        for bound @ Bound { policy, .. } in policies {
            let mut seen = BTreeSet::new();
            for (binding, region, mode) in self.regions(bound, cluster) {
                let (constraints, resources) = (&policy.constraints, &binding.resources);
                // An object with no namespace is in every region, and must be judged once.
                let conditions = (!seen.insert(&binding.name))
                    .then(|| json!({"name": "countersign.dev/has-namespace", "expression": HAS_NAMESPACE}));
                let webhook = json!({
                    "matchConditions": Vec::from_iter(conditions),
                    "rules": constraints.rules,
                    "namespaceSelector": selector::to_json(&constraints.namespaces.and(&resources.namespaces).and(&region)),
                    // Each of the two may match another of the old and the new object, so they cannot be joined.
                    "objectSelector": selector::to_json(if resources.objects.0.is_empty() { &constraints.objects } else { &resources.objects }),
                    "matchPolicy": if constraints.is_exact { "Exact" } else { "Equivalent" },
                    "failurePolicy": if mode == Mode::Enforce && policy.fails_closed { "Fail" } else { "Ignore" },
                });
                let id = format!("{:.8}", Fingerprint::of(&webhook).to_string());
                let intercept = intercepts.entry(id.clone()).or_insert(Intercept {
                    id,
                    webhook,
                    bindings: Vec::new(),
                    reads_namespace: false,
                    reads_spec: false,
                });
                intercept.bindings.push((binding.name.clone(), policy.name.clone()));
                intercept.reads_namespace |= policy.reads_namespace;
                intercept.reads_spec |= policy.reads_spec;
            }
        }
        intercepts.into_values().collect()
    }

    pub fn native_policies(&self, cluster: &str, labels: &Labels, now: Timestamp) -> Vec<NativePolicy> {
        let native = |bound: &Bound| {
            let applies = |exception: &&Exception| {
                now < exception.expires
                    && exception.scope.images.is_empty()
                    && exception.is_for_cluster(cluster, labels)
            };
            let exceptions = self.exceptions(&bound.policy.name).iter().map(Arc::as_ref).filter(applies);
            self.native_policy(bound, labels, &Vec::from_iter(exceptions), now)
        };
        self.cel_policies().filter(|bound| bound.is_native).filter_map(native).collect()
    }

    pub fn scan_scopes(&self, bound: &Bound, cluster: &Labels) -> Vec<ScanScope> {
        let constraints = &bound.policy.constraints;
        let scope = |(binding, region, _): (&Binding, LabelSelector, Mode)| ScanScope {
            namespaces: constraints.namespaces.and(&binding.resources.namespaces).and(&region),
            objects: constraints.objects.and(&binding.resources.objects),
        };
        self.regions(bound, cluster).map(scope).collect()
    }

    /// None where the policy is off in the whole cluster.
    fn native_policy(
        &self,
        bound: &Bound,
        cluster: &Labels,
        exceptions: &[&Exception],
        now: Timestamp,
    ) -> Option<NativePolicy> {
        let mut counts = BTreeMap::<&str, u32>::new();
        let mut bindings = Vec::new();
        for (binding, region, mode) in self.regions(bound, cluster) {
            let name = match *counts.entry(&binding.name).and_modify(|count| *count += 1).or_insert(1) {
                1 => binding.name.clone(),
                number => format!("{:.240}.stage-{number}", binding.name),
            };
            bindings.push((name, native_binding(binding, &region, mode, self.is_demoted(binding, mode))));
        }
        if bindings.is_empty() {
            return None;
        }
        let mut spec = bound.policy.spec.as_object().cloned().unwrap_or_default();
        spec.remove("background");
        // All namespaces share the messages, so only a wave for the whole cluster can be told of.
        let enforces = self.regions(bound, cluster).any(|(_, _, mode)| mode == Mode::Enforce);
        let outlook = self.rollout(&bound.policy.name).outlook(cluster, None, now).filter(|_| !enforces);
        let mut ending =
            outlook.map(|outlook| format!(" ({})", outlook.trim_end_matches('.'))).unwrap_or_default();
        ending.extend(bound.policy.help.as_deref().map(help_ending));
        if !ending.is_empty() {
            end_messages_with(&mut spec, &ending);
        }
        if !exceptions.is_empty() {
            let mut conditions =
                spec.get("matchConditions").and_then(Value::as_array).cloned().unwrap_or_default();
            conditions.extend(native_exceptions::not_excepted(exceptions, bound.may_match("", "pods")));
            spec.insert("matchConditions".to_owned(), conditions.into());
        }
        let guard = guard(bound, exceptions, &bindings).map(Box::new);
        Some(NativePolicy { name: bound.policy.name.clone(), spec: spec.into(), bindings, guard })
    }

    pub(super) fn is_demoted(&self, binding: &Binding, mode: Mode) -> bool {
        mode == Mode::Warn && self.rollout(&binding.policy).has_stages()
    }

    /// For each binding, the strictest comes first.
    fn regions<'a>(
        &'a self,
        bound: &'a Bound,
        cluster: &'a Labels,
    ) -> impl Iterator<Item = (&'a Binding, LabelSelector, Mode)> {
        bound.bindings.iter().flat_map(move |binding| {
            let mut regions = self.rollout(&binding.policy).staging(binding.mode(), cluster).regions();
            regions.sort_by_key(|(_, mode)| *mode != Mode::Enforce);
            regions.into_iter().map(move |(region, mode)| (binding.as_ref(), region, mode))
        })
    }
}

/// The API server takes a validation's `messageExpression`, else its `message`, else words of its own.
fn end_messages_with(spec: &mut Map<String, Value>, ending: &str) {
    let validations = spec.get_mut("validations").and_then(Value::as_array_mut).into_iter().flatten();
    for validation in validations.filter_map(Value::as_object_mut) {
        let text = |field| Some(validation.get(field)?.as_str()?.trim()).filter(|text| !text.is_empty());
        let expression = one_line(text("expression").unwrap_or_default());
        let message =
            text("message").map_or_else(|| format!("failed expression: {expression}"), str::to_owned);
        // The line break ends any comment, and a JSON string is a CEL string too.
        let computed =
            text("messageExpression").map(|computed| format!("({computed}\n) + {}", json!(ending)));
        validation.insert("message".to_owned(), format!("{message}{ending}").into());
        validation.extend(computed.map(|computed| ("messageExpression".to_owned(), computed.into())));
    }
}

/// It denies in the namespaces where the policy's own `bindings` do.
fn guard(bound: &Bound, exceptions: &[&Exception], bindings: &[(String, Value)]) -> Option<NativePolicy> {
    if !bound.may_match("", "pods") {
        return None;
    }
    let spec = native_exceptions::guard(&bound.policy.name, exceptions)?;
    let guard_name = |name: &str| format!("{:.230}.exception-guard", name);
    let name = guard_name(&bound.policy.name);
    let mut guard_bindings = Vec::new();
    for (binding, spec) in bindings {
        let mut actions = spec.get("validationActions").and_then(Value::as_array).into_iter().flatten();
        if actions.any(|action| action == "Deny") {
            let resources = json!({"namespaceSelector": spec.pointer("/matchResources/namespaceSelector")});
            let spec =
                json!({"policyName": name, "validationActions": ["Deny"], "matchResources": resources});
            guard_bindings.push((guard_name(binding), spec));
        }
    }
    (!guard_bindings.is_empty()).then_some(NativePolicy { name, spec, bindings: guard_bindings, guard: None })
}

fn native_binding(binding: &Binding, region: &LabelSelector, mode: Mode, is_demoted: bool) -> Value {
    let object = |value: Option<&Value>| value.and_then(Value::as_object).cloned().unwrap_or_default();
    let mut spec: Map<_, _> = object(Some(&binding.spec));
    spec.insert("validationActions".to_owned(), json!(binding.actions(mode).names()));
    let mut resources = object(spec.get("matchResources"));
    resources
        .insert("namespaceSelector".to_owned(), selector::to_json(&binding.resources.namespaces.and(region)));
    spec.insert("matchResources".to_owned(), resources.into());
    if let Some(reference) = &binding.params {
        // The API server would deny for a missing param even under Warn.
        let action = if reference.is_required && !is_demoted { "Deny" } else { "Allow" };
        let mut params = object(spec.get("paramRef"));
        params.insert("parameterNotFoundAction".to_owned(), action.into());
        spec.insert("paramRef".to_owned(), params.into());
    }
    spec.into()
}
