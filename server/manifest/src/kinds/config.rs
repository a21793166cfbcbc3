//! The defaults of ConfigMaps, Secrets and Namespaces.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value;

use crate::json::{self, Object};
use crate::shape::{Field::*, Shape};

pub const CONFIG_MAP: Shape =
    Shape::of(&[("metadata", Kept), ("binaryData", Strings), ("data", Strings), ("immutable", Kept)]);

pub const SECRET: Shape = Shape::of(&[
    ("metadata", Kept),
    ("data", Strings),
    ("immutable", Kept),
    ("stringData", Strings),
    ("type", Text("Opaque")),
])
.then(fold_string_data);

pub const NAMESPACE: Shape = Shape::of(&[("metadata", Kept), ("status", Json(r#"{"phase": "Active"}"#))])
    .then(|namespace| {
        if let Some(name) = json::at(namespace, &["metadata", "name"]).cloned()
            && let Some(labels) = json::descendant(namespace, &["metadata", "labels"])
        {
            labels.insert("kubernetes.io/metadata.name".into(), name);
        }
        if let Some(spec) = json::child(namespace, "spec") {
            json::include(spec, "finalizers", "kubernetes");
        }
    });

fn fold_string_data(secret: &mut Object) {
    let Some(Value::Object(strings)) = secret.get("stringData").cloned() else { return };
    let Some(data) = json::child(secret, "data") else { return };
    for (key, value) in strings {
        data.insert(
            key,
            value.as_str().map(|text| BASE64_STANDARD.encode(text)).map_or(value, Value::String),
        );
    }
    secret.remove("stringData");
}
