//! Fields, indexes and `has()`.

use crate::error::{Outcome, fail};
use crate::library::to_text;
use crate::tree::Access;
use crate::value::{Key, Value};

pub fn select<'a>(operand: &Value<'a>, key: &Value<'a>, access: Access) -> Outcome<Value<'a>> {
    let found = match operand {
        Value::Optional(None) => None,
        Value::Optional(Some(inner)) => find(inner, key)?,
        _ => find(operand, key)?,
    };
    match (access, operand, found) {
        (Access::Test, _, found) => Ok(Value::Bool(found.is_some())),
        (Access::Optional, _, found) | (_, Value::Optional(_), found) => Ok(Value::optional(found)),
        (_, _, Some(value)) => Ok(value),
        (_, Value::List(_), None) => fail(format!("index out of bounds: {}", &*to_text(key)?)),
        (_, _, None) => fail(format!("no such key: {}", &*to_text(key)?)),
    }
}

fn find<'a>(operand: &Value<'a>, key: &Value<'a>) -> Outcome<Option<Value<'a>>> {
    if !matches!(key, Value::Str(_) | Value::Int(_) | Value::Uint(_) | Value::Double(_) | Value::Bool(_)) {
        return fail(format!("invalid qualifier type: {}", key.type_name()));
    }
    match operand {
        Value::Map(map) => Ok(map.get(key)),
        Value::List(list) => match Key::of(key)? {
            Key::Whole(index) => Ok(usize::try_from(index).ok().and_then(|index| list.get(index))),
            _ => fail(format!("unsupported index type '{}' in list", key.type_name())),
        },
        // To the server, null and scalars simply have no fields.
        _ => Ok(None),
    }
}
