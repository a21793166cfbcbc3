//! Functions that OPA has only in the older syntax, which is the one that cosign reads.

use std::collections::BTreeSet;

use regorus::Value;

use super::{Call, Outcome, array_of};

pub(super) fn any(call: &Call<'_>) -> Outcome {
    Ok(call.items(0)?.into_iter().any(is_true).into())
}

pub(super) fn all(call: &Call<'_>) -> Outcome {
    Ok(call.items(0)?.into_iter().all(is_true).into())
}

pub(super) fn cast_array(call: &Call<'_>) -> Outcome {
    Ok(array_of(call.items(0)?.into_iter().cloned()))
}

pub(super) fn cast_set(call: &Call<'_>) -> Outcome {
    Ok(call.items(0)?.into_iter().cloned().collect::<BTreeSet<Value>>().into())
}

/// The other casts convert nothing. They are undefined for a value of another type.
pub(super) fn unchanged(call: &Call<'_>) -> Outcome {
    call.value(0).cloned()
}

fn is_true(value: &Value) -> bool {
    *value == Value::Bool(true)
}
