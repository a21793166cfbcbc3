//! The places where a policy names a Secret, a ConfigMap or a TrustRoot.

use serde_json::{Value, json};

/// Where policy-controller runs, and where the fleet looks for what a policy names.
pub(super) const NAMESPACE: &str = "cosign-system";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Reference {
    pub kind: &'static str,
    pub name: String,
    pub namespace: Option<String>,
    /// policy-controller looks for it in the Pod's namespace.
    pub is_in_each_namespace: bool,
}

/// Each with the value that makes it.
pub(super) fn of(value: &mut Value) -> Vec<(Reference, &mut Value)> {
    let fields = match value {
        Value::Array(items) => return items.iter_mut().flat_map(of).collect(),
        Value::Object(fields) => fields,
        _ => return Vec::new(),
    };
    let mut found = Vec::new();
    for (field, value) in fields {
        match field.as_str() {
            "secretRef" => found.extend(read("Secret", value, false)),
            "configMapRef" => found.extend(read("ConfigMap", value, false)),
            "trustRootRef" => found.extend(read("TrustRoot", value, false)),
            "signaturePullSecrets" => found.extend(
                value.as_array_mut().into_iter().flatten().filter_map(|item| read("Secret", item, true)),
            ),
            // Labels can have any name.
            "match" => {}
            _ => found.extend(of(value)),
        }
    }
    found
}

fn read<'a>(
    kind: &'static str,
    value: &'a mut Value,
    is_in_each_namespace: bool,
) -> Option<(Reference, &'a mut Value)> {
    let text = |value: Option<&Value>| value?.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
    let (name, namespace) = (text(value.get("name").or(Some(value)))?, text(value.get("namespace")));
    Some((Reference { kind, name, namespace, is_in_each_namespace }, value))
}

/// Makes a reference lead to `name`, in the usual namespace.
pub(super) fn point(reference: &mut Value, name: &str) {
    match reference.as_object_mut() {
        Some(fields) => drop((fields.remove("namespace"), fields.insert("name".to_owned(), json!(name)))),
        None => *reference = json!(name),
    }
}

pub(super) fn name_of(document: &Value) -> String {
    document.pointer("/metadata/name").and_then(Value::as_str).unwrap_or_default().to_owned()
}
