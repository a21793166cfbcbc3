//! Takes out of an object what must not leave its cluster.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_workload::{WorkloadKind, blank_env_values};
use serde_json::Value;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// Shorter text turns up in an annotation by chance.
const SHORTEST_COPY: usize = 8;

/// Every object goes through here on its way to the service. A Secret loses its values.
pub fn redact(mut object: Value) -> Value {
    let is = |field, text: &str| object.get(field).is_some_and(|value| value == text);
    if !(is("kind", "Secret") && is("apiVersion", "v1")) {
        return object;
    }
    let values = values_of(&object);
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|name, _| !matches!(name.as_str(), "data" | "stringData"));
    }
    // Tools keep a copy of the whole object in an annotation, each under a name of its own.
    let annotations = object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut);
    for (key, annotation) in annotations.into_iter().flatten() {
        let text = annotation.as_str().unwrap_or_default();
        let is_copy = key == LAST_APPLIED || text.contains("\"data\"") || text.contains("\"stringData\"");
        if is_copy || values.iter().any(|value| text.contains(value)) {
            *annotation = "".into();
        }
    }
    object
}

/// For policies that read no `spec`. Objects that hold no Pod spec stay as they are.
pub fn without_pod_spec(mut object: Value) -> Value {
    if WorkloadKind::of(&object).is_none() {
        return object;
    }
    if let Some(fields) = object.as_object_mut() {
        fields.remove("spec");
    }
    // An annotation may hold a copy of the spec.
    blank_env_values(&mut object);
    object
}

/// A Secret's values, in base64 and as text.
fn values_of(secret: &Value) -> Vec<String> {
    let mut values = Vec::new();
    let data = secret.get("data").and_then(Value::as_object);
    for encoded in data.into_iter().flatten().filter_map(|(_, value)| value.as_str()) {
        values.push(encoded.to_owned());
        values.extend(BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok()));
    }
    values.retain(|value| value.len() >= SHORTEST_COPY);
    values
}
