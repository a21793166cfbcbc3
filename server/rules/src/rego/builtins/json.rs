//! JSON text, and paths into documents.

use std::collections::BTreeMap;

use regorus::Value;
use serde::de::IgnoredAny;

use super::Failure::{Undefined, Unsupported};
use super::{Call, Outcome, delegate, items_of, text_of};

/// Go escapes the characters that mean something in HTML or end a line in JavaScript.
const ESCAPED: [char; 5] = ['<', '>', '&', '\u{2028}', '\u{2029}'];

pub(super) fn marshal_with_options(call: &Call<'_>) -> Outcome {
    for (name, option) in call.value(1)?.as_object().or(Err(Unsupported))?.iter() {
        match (text_of(name), option) {
            (Ok("indent" | "prefix"), Value::String(text)) if text.contains(ESCAPED) => {
                return Err(Unsupported);
            }
            (Ok("indent" | "prefix"), Value::String(_)) | (Ok("pretty"), Value::Bool(_)) => {}
            _ => return Err(Undefined),
        }
    }
    marshal(call)
}

pub(super) fn marshal(call: &Call<'_>) -> Outcome {
    if !is_plain(call.value(0)?) {
        return Err(Unsupported);
    }
    let mut text = text_of(&delegate(call)?)?.to_owned();
    for character in ESCAPED {
        text = text.replace(character, &format!("\\u{:04x}", u32::from(character)));
    }
    Ok(text.into())
}

/// Whether every key is a string, and no number needs an exponent.
fn is_plain(value: &Value) -> bool {
    match value {
        Value::Number(number) if !number.is_integer() => {
            number.as_f64().is_some_and(|float| float.abs() >= 1e-4)
        }
        Value::Object(fields) => fields.iter().all(|(key, value)| key.as_string().is_ok() && is_plain(value)),
        _ => items_of(value).into_iter().all(is_plain),
    }
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

pub(super) fn is_valid(call: &Call<'_>) -> Outcome {
    Ok(call.text(0).is_ok_and(is_json).into())
}

pub(super) fn unmarshal(call: &Call<'_>) -> Outcome {
    let text = call.text(0)?;
    if is_json(text) {
        return delegate(call);
    }
    // OPA's decoder may stop after a whole value, and overlook what follows.
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    if let Some(Ok(_)) = values.next() { Err(Unsupported) } else { Err(Undefined) }
}

pub(super) fn filter(call: &Call<'_>) -> Outcome {
    select(call, true)
}

pub(super) fn remove(call: &Call<'_>) -> Outcome {
    select(call, false)
}

fn select(call: &Call<'_>, keeps_named: bool) -> Outcome {
    let paths = call.items(1)?.into_iter().map(path).collect::<Outcome<Vec<_>>>()?;
    prune(call.value(0)?, &paths.iter().map(Vec::as_slice).collect::<Vec<_>>(), keeps_named)
}

/// A path is an array of keys, or a JSON pointer whose first slash is optional.
fn path(written: &Value) -> Outcome<Vec<Value>> {
    let keys: Vec<Value> = match text_of(written) {
        Ok("") => Vec::new(),
        Ok(pointer) => {
            let keys = pointer.trim_start_matches('/').split('/');
            keys.map(|key| key.replace("~1", "/").replace("~0", "~").into()).collect()
        }
        Err(_) => items_of(written).into_iter().cloned().collect(),
    };
    if keys.is_empty() { Err(Unsupported) } else { Ok(keys) }
}

/// Keeps only what the paths name, or only the rest.
fn prune(value: &Value, paths: &[&[Value]], keeps_named: bool) -> Outcome {
    let prune_child = |key: &Value, child: &Value| {
        let below = paths.iter().filter_map(|path| path.strip_prefix(std::slice::from_ref(key)));
        let below: Vec<_> = below.collect();
        let is_named = below.iter().any(|rest| rest.is_empty());
        if is_named || below.is_empty() {
            return Ok((is_named == keeps_named).then(|| child.clone()));
        }
        prune(child, &below, keeps_named).map(Some)
    };
    match value {
        Value::Object(fields) => {
            let mut kept = BTreeMap::new();
            for (key, child) in fields.iter() {
                kept.extend(prune_child(key, child)?.map(|child| (key.clone(), child)));
            }
            Ok(kept.into())
        }
        Value::Array(items) => {
            let mut kept = Vec::new();
            for (index, child) in items.iter().enumerate() {
                kept.extend(prune_child(&index.to_string().into(), child)?);
            }
            Ok(kept.into())
        }
        Value::Set(_) => Err(Unsupported),
        scalar => Ok(scalar.clone()),
    }
}
