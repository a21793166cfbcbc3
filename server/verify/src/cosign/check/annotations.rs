//! The annotations that a signer has added with `cosign sign -a`.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::limits;

/// Reads a JSON object. A value that is not text is given as JSON.
pub(super) fn read(annotations: &Value) -> BTreeMap<String, String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let entries = annotations.as_object().into_iter().flatten();
    let annotations: BTreeMap<_, _> = entries.map(|(key, value)| (key.clone(), text(value))).collect();
    let bytes: usize = annotations.iter().map(|(key, value)| key.len() + value.len()).sum();
    if bytes > limits::ANNOTATION_BYTES { BTreeMap::new() } else { annotations }
}
