//! What one cluster must have for the CEL policies: webhooks for some, and their own objects for the rest.

use std::collections::{BTreeMap, BTreeSet};

use countersign_workload::{LabelSelector, Labels, Mode, WorkloadName};
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::{Binding, Bound};
use crate::documents::{Exception, selector};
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
}

pub struct NativePolicy {
    pub name: String,
    pub spec: Value,
    /// By name.
    pub bindings: Vec<(String, Value)>,
}

impl PolicySet {
    pub fn intercepts(&self, cluster: &Labels) -> Vec<Intercept> {
        let mut intercepts = BTreeMap::new();
        for bound @ Bound { policy, .. } in self.cel_policies().filter(|bound| !bound.is_native) {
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
                });
                intercept.bindings.push((binding.name.clone(), policy.name.clone()));
                intercept.reads_namespace |= policy.reads_namespace;
            }
        }
        intercepts.into_values().collect()
    }

    pub fn native_policies(&self, cluster: &str, labels: &Labels, now: Timestamp) -> Vec<NativePolicy> {
        let native = |bound: &Bound| {
            let mut counts = BTreeMap::<&str, u32>::new();
            let bindings = self.regions(bound, labels).map(|(binding, region, mode)| {
                let name = match *counts.entry(&binding.name).and_modify(|count| *count += 1).or_insert(1) {
                    1 => binding.name.clone(),
                    number => format!("{:.240}.stage-{number}", binding.name),
                };
                (name, native_binding(binding, &region, mode, self.is_demoted(binding, mode)))
            });
            let bindings: Vec<_> = bindings.collect();

            let mut spec = bound.policy.spec.as_object().cloned().unwrap_or_default();
            spec.remove("background");
            let exceptions = self.exceptions(&bound.policy.name).iter();
            let live = exceptions.filter(|exception| {
                now < exception.expires
                    && exception.scope.images.is_empty()
                    && exception.is_for_cluster(cluster, labels)
            });
            let tests: Vec<String> = live.map(|exception| covered_by(exception)).collect();
            if !tests.is_empty() {
                let condition = json!({"name": "countersign.dev/not-excepted", "expression": format!("!(true in [{}])", tests.join(", "))});
                let own = spec.get("matchConditions").and_then(Value::as_array).cloned().unwrap_or_default();
                spec.insert("matchConditions".to_owned(), own.into_iter().chain([condition]).collect());
            }
            (!bindings.is_empty()).then(|| NativePolicy {
                name: bound.policy.name.clone(),
                spec: spec.into(),
                bindings,
            })
        };
        self.cel_policies().filter(|bound| bound.is_native).filter_map(native).collect()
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
            regions.sort_by_key(|(_, mode)| std::cmp::Reverse(*mode));
            regions.into_iter().map(move |(region, mode)| (binding.as_ref(), region, mode))
        })
    }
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

/// An exception's scope in CEL. The API server cannot look an owner up, so it goes by names.
fn covered_by(Exception { scope, .. }: &Exception) -> String {
    let patterns: Vec<String> = scope.namespaces.iter().map(|pattern| pattern.replace('*', ".*")).collect();
    let namespace = (!patterns.is_empty()).then(|| {
        format!("request.?namespace.orValue('').matches({})", json!(format!("^({})$", patterns.join("|"))))
    });
    let workload = scope.workload.as_ref().map(|WorkloadName { kind, name }| {
        let between = match kind.as_str() {
            "CronJob" => "Job",
            _ => "ReplicaSet",
        };
        let (made, kind, name) = (json!(format!("^{}-[a-z0-9]+$", regex::escape(name))), json!(kind), json!(name));
        format!(
            "(request.kind.kind == {kind} && request.?name.orValue('') == {name} || (object != null ? object : oldObject).?metadata.?ownerReferences.orValue([])\
             .exists(o, o.kind == {kind} && o.name == {name} || o.kind == '{between}' && o.name.matches({made})))"
        )
    });
    ["true".to_owned()].into_iter().chain(namespace).chain(workload).collect::<Vec<_>>().join(" && ")
}
