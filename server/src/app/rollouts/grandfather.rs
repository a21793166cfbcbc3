//! The Exceptions with which `promote --grandfather` spares what fails today.

use std::collections::BTreeSet;

use countersign_decision::GRANDFATHERED;
use countersign_policy::Fingerprint;
use jiff::Timestamp;
use serde_json::{Map, Value, json};

/// An Exception's name has at most this much of its workload's.
const READABLE_LENGTH: usize = 100;

pub(super) fn exception(
    policy: &str,
    [cluster, namespace, kind, name]: [&str; 4],
    images: Option<BTreeSet<String>>,
    expires: Timestamp,
) -> Value {
    let namespaces = if namespace.is_empty() { None } else { Some([namespace]) };
    let scope = json!({"policy": policy, "clusters": [cluster], "namespaces": namespaces, "workload": {"kind": kind, "name": name}, "images": images});
    document(name, &scope, expires)
}

/// This is for a Pod or a Job whose name changes from run to run.
pub(super) fn exception_for_namespace(
    policy: &str,
    cluster: &str,
    namespace: &str,
    images: BTreeSet<String>,
    expires: Timestamp,
) -> Value {
    document(
        namespace,
        &json!({"policy": policy, "clusters": [cluster], "namespaces": [namespace], "images": images}),
        expires,
    )
}

/// Its name follows from what it covers, so promoting again makes no second one.
fn document(name: &str, scope: &Value, expires: Timestamp) -> Value {
    let name = format!("{GRANDFATHERED}{}-{:.10}", readable(name), Fingerprint::of(scope).to_string());

    let mut spec: Map<String, Value> = scope.as_object().cloned().unwrap_or_default();
    spec.retain(|_, value| !value.is_null());
    spec.insert("reason".to_owned(), json!("It was failing when the policy was promoted"));
    spec.insert("expires".to_owned(), json!(format!("{expires:.0}")));
    json!({"apiVersion": "countersign.dev/v1", "kind": "Exception", "metadata": {"name": name}, "spec": spec})
}

fn readable(name: &str) -> String {
    let allowed = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    name.chars().take(READABLE_LENGTH).map(allowed).collect()
}
