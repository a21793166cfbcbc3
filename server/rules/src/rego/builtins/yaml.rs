//! OPA reads YAML 1.1, where `no` is false and `010` is 8, and regorus reads YAML 1.2. Only documents
//! that mean the same in both are supported.

use regorus::Value;

use super::Failure::Unsupported;
use super::{Call, Outcome, delegate, items_of, pattern, regorus, text_of};

pub(super) fn unmarshal(call: &Call<'_>) -> Outcome {
    let text = call.text(0)?;
    // These are tags, merges, and words or numbers whose meaning changed.
    let changed = pattern!(
        r"(?mi)(^|[\s\[{,:])(!|<<|(y|n|yes|no|on|off|[+-]?(0[0-9box][0-9a-f_]*|[0-9.]+_[0-9_.]*|\.inf|\.nan))\s*($|[\]},:#]))"
    )?;
    if changed.is_match(text) {
        return Err(Unsupported);
    }
    let document = regorus("yaml.unmarshal", call.arguments)?;
    if has_string_keys(&document) { Ok(document) } else { Err(Unsupported) }
}

fn has_string_keys(value: &Value) -> bool {
    match value {
        Value::Object(fields) => {
            fields.iter().all(|(key, value)| key.as_string().is_ok() && has_string_keys(value))
        }
        _ => items_of(value).into_iter().all(has_string_keys),
    }
}

pub(super) fn is_valid(call: &Call<'_>) -> Outcome {
    if call.text(0).is_err() {
        return Ok(false.into());
    }
    unmarshal(call).map(|_| true.into())
}

pub(super) fn marshal(call: &Call<'_>) -> Outcome {
    if is_written_alike(call.value(0)?)? { delegate(call) } else { Err(Unsupported) }
}

/// The two quote, fold and sort differently, except for plain words and integers.
fn is_written_alike(value: &Value) -> Outcome<bool> {
    let parts = match value {
        Value::Number(number) => return Ok(number.as_i64().is_some()),
        Value::String(text) => {
            let is_word = pattern!("^[A-Za-z][A-Za-z0-9_./-]*$")?.is_match(text);
            return Ok(is_word && !pattern!("(?i)^(y|n|yes|no|on|off|true|false|null)$")?.is_match(text));
        }
        Value::Object(fields) => {
            let letters = pattern!("^[A-Za-z]+$")?;
            if !fields.iter().all(|(key, _)| text_of(key).is_ok_and(|key| letters.is_match(key))) {
                return Ok(false);
            }
            fields.iter().flat_map(|(key, value)| [key, value]).collect()
        }
        _ => items_of(value),
    };
    parts.into_iter().try_fold(true, |all, part| Ok(all && is_written_alike(part)?))
}
