//! ValidatingAdmissionPolicies outside admission: installing the native ones, and listing objects for scans.

mod counts;
pub mod native;
pub mod scan;

use serde_json::Value;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Every object goes through here on its way to the service.
pub fn redact(mut object: Value) -> Value {
    let is = |field, text: &str| object.get(field).is_some_and(|value| value == text);
    if is("kind", "Secret") && is("apiVersion", "v1") {
        object
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|name, _| !matches!(name.as_str(), "data" | "stringData")));
        // Tools keep a copy of the whole object in an annotation, each under a name of its own.
        let annotations =
            object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut).into_iter().flatten();
        for (key, value) in annotations {
            if key == LAST_APPLIED
                || value
                    .as_str()
                    .is_some_and(|text| text.contains("\"data\"") || text.contains("\"stringData\""))
            {
                *value = "".into();
            }
        }
    }
    object
}
