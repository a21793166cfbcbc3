//! Making and opening optional values.

use super::Library;
use crate::budget::Budget;
use crate::error::{Fault, Outcome, fail};
use crate::value::{Value, Value::*};

pub const LIBRARY: Library = Library {
    signatures: "optional.of/1 optional.ofNonZeroValue/1 optional.none/0 optional.unwrap/1 .unwrapOpt/0 \
        .hasValue/0 .value/0 .first/0 .last/0",
    call,
};

fn call<'a>(budget: &Budget, name: &str, args: &[Value<'a>]) -> Outcome<Value<'a>> {
    Ok(match (name, args) {
        ("optional.of", [value]) => Value::optional(Some(value.clone())),
        ("optional.ofNonZeroValue", [value]) => Value::optional((!is_zero(value)).then(|| value.clone())),
        ("optional.none", []) => Optional(None),
        ("hasValue", [Optional(value)]) => Bool(value.is_some()),
        ("value", [Optional(Some(value))]) => (**value).clone(),
        ("value", [Optional(None)]) => return fail("optional.none() dereference"),
        ("first", [List(list)]) => Value::optional(list.get(0)),
        ("last", [List(list)]) => Value::optional(list.get(list.len().saturating_sub(1))),
        ("optional.unwrap" | "unwrapOpt", [List(list)]) => {
            budget.items(list.len())?;
            let present = list.iter().filter_map(|item| match item {
                Optional(value) => value.as_deref().cloned().map(Ok),
                _ => Some(Err(Fault::NoOverload)),
            });
            Value::list(present.collect::<Outcome<_>>()?)
        }
        _ => return Err(Fault::NoOverload),
    })
}

fn is_zero(value: &Value) -> bool {
    match value {
        Null | Bool(false) | Int(0) | Uint(0) | Duration(0) => true,
        Double(n) => *n == 0.0,
        Str(_) | Bytes(_) => value.byte_len() == 0,
        List(list) => list.len() == 0,
        Map(map) => map.len() == 0,
        Timestamp(time) => time.is_zero(),
        _ => false,
    }
}
