//! The defaults of ConfigMaps, Secrets and Namespaces.

use serde_json::Value;

use crate::json::{self, Object};
use crate::shape::{Field::*, Shape};

const BASE64: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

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
        data.insert(key, value.as_str().map(base64).map_or(value, Value::String));
    }
    secret.remove("stringData");
}

fn base64(text: &str) -> String {
    let mut encoded = String::new();
    for chunk in text.as_bytes().chunks(3) {
        let bits =
            chunk.iter().zip([16, 8, 0]).fold(0, |bits, (byte, shift)| bits | usize::from(*byte) << shift);
        for (place, shift) in [18, 12, 6, 0].into_iter().enumerate() {
            let digit = BASE64.get(bits >> shift & 63).filter(|_| place <= chunk.len());
            encoded.push(digit.copied().map_or('=', char::from));
        }
    }
    encoded
}
