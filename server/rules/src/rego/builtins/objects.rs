//! Functions of arrays, sets and objects where regorus and OPA differ.

use std::collections::BTreeSet;

use regorus::Value;

use super::Failure::{Undefined, Unsupported};
use super::{Call, Outcome, delegate, items_of, regorus};

pub(super) fn count(call: &Call<'_>) -> Outcome {
    match call.text(0) {
        Ok(text) => Ok(text.chars().count().into()),
        Err(_) => delegate(call),
    }
}

pub(super) fn extreme(call: &Call<'_>) -> Outcome {
    if call.items(0)?.is_empty() { Err(Undefined) } else { sort(call) }
}

/// OPA puts objects before sets, and regorus puts them after.
pub(super) fn sort(call: &Call<'_>) -> Outcome {
    let items = call.items(0)?;
    let has_sets = items.iter().any(|item| item.as_set().is_ok());
    let has_objects = items.iter().any(|item| item.as_object().is_ok());
    if has_sets && has_objects { Err(Unsupported) } else { delegate(call) }
}

/// Evaluates `value in collection`.
pub(super) fn is_member(call: &Call<'_>) -> Outcome {
    let wanted = call.value(0)?;
    let is_found = match call.value(1)? {
        Value::Array(items) => items.iter().any(|item| item == wanted),
        Value::Set(items) => items.contains(wanted),
        Value::Object(fields) => fields.iter().any(|(_, value)| value == wanted),
        _ => false,
    };
    Ok(is_found.into())
}

/// Evaluates `key, value in collection`. In OPA a set has no keys.
pub(super) fn is_entry(call: &Call<'_>) -> Outcome {
    let key = call.value(0)?;
    let found = match call.value(2)? {
        Value::Array(items) => {
            items.iter().enumerate().find(|(index, _)| Value::from(*index) == *key).map(|(_, item)| item)
        }
        Value::Object(fields) => fields.get(key),
        _ => None,
    };
    Ok((found == Some(call.value(1)?)).into())
}

pub(super) fn union(call: &Call<'_>) -> Outcome {
    regorus("__builtin_sets.union", call.arguments)
}

pub(super) fn intersection(call: &Call<'_>) -> Outcome {
    regorus("__builtin_sets.intersection", call.arguments)
}

pub(super) fn difference(call: &Call<'_>) -> Outcome {
    let removed = call.value(1)?.as_set().or(Err(Unsupported))?;
    let kept = call.items(0)?.into_iter().filter(|item| !removed.contains(item));
    Ok(kept.cloned().collect::<BTreeSet<_>>().into())
}

pub(super) fn subset(call: &Call<'_>) -> Outcome {
    match (call.value(0)?, call.value(1)?) {
        (Value::Array(items), Value::Set(wanted)) => {
            // OPA counts an item that repeats as often as it does, and finds nothing in an empty array.
            let found = items.iter().filter(|item| wanted.contains(item));
            if wanted.is_empty() || found.clone().count() > found.collect::<BTreeSet<_>>().len() {
                return Err(Unsupported);
            }
            delegate(call)
        }
        (Value::Array(_), Value::Array(_)) | (Value::Set(_), Value::Set(_)) => delegate(call),
        (whole @ Value::Object(_), part @ Value::Object(_)) => Ok(holds(whole, part)?.into()),
        _ => Err(Undefined),
    }
}

/// Inside an object, OPA only compares collections of one kind.
fn holds(whole: &Value, part: &Value) -> Outcome<bool> {
    match (whole, part) {
        (Value::Object(whole), Value::Object(part)) => {
            for (key, wanted) in part.iter() {
                if !whole.get(key).map_or(Ok(false), |found| holds(found, wanted))? {
                    return Ok(false);
                }
            }
            Ok(true)
        }
        (Value::Array(_), Value::Array(_)) | (Value::Set(_), Value::Set(_)) => {
            Ok(regorus("object.subset", &[whole.clone(), part.clone()])? == Value::from(true))
        }
        _ => Ok(whole == part),
    }
}

/// The two agree on a forest. Where a node can be reached twice, OPA's paths depend on its order of visits.
pub(super) fn reachable_paths(call: &Call<'_>) -> Outcome {
    let graph = call.value(0)?.as_object().or(Err(Unsupported))?;
    let mut seen = BTreeSet::new();
    for root in call.items(1)?.into_iter().filter(|root| graph.get(root).is_some()) {
        let mut pending = vec![root];
        seen.clear();
        while let Some(node) = pending.pop() {
            if !seen.insert(node) || *node == Value::from("") {
                return Err(Unsupported);
            }
            pending.extend(items_of(graph.get(node).ok_or(Unsupported)?));
        }
    }
    delegate(call)
}
