//! Arithmetic, comparison, membership and size.

use super::Library;
use crate::budget::Budget;
use crate::compare::{contains, equal, order};
use crate::error::{Fault, Outcome, fail};
use crate::value::{Value, Value::*};

pub const LIBRARY: Library = Library {
    signatures: "_==_/2 _!=_/2 _<_/2 _<=_/2 _>_/2 _>=_/2 _+_/2 _-_/2 _*_/2 _/_/2 _%_/2 !_/1 -_/1 @in/2 \
        size/1 .size/0",
    call,
};

fn call<'a>(budget: &Budget, name: &str, args: &[Value<'a>]) -> Outcome<Value<'a>> {
    Ok(match (name, args) {
        ("_==_", [a, b]) if refuses_to_compare(a, b) => return Err(Fault::NoOverload),
        ("_==_", [a, b]) => Bool(equal(budget, a, b)?),
        ("_!=_", [a, b]) => Bool(!equal(budget, a, b)?),
        ("_<_", [a, b]) => Bool(order(budget, a, b)?.is_lt()),
        ("_<=_", [a, b]) => Bool(order(budget, a, b)?.is_le()),
        ("_>_", [a, b]) => Bool(order(budget, a, b)?.is_gt()),
        ("_>=_", [a, b]) => Bool(order(budget, a, b)?.is_ge()),
        ("!_", [Bool(value)]) => Bool(!value),
        ("-_", [Int(n)]) => Int(fit(-i128::from(*n))?),
        ("-_", [Duration(n)]) => Duration(fit(-i128::from(*n))?),
        ("-_", [Double(n)]) => Double(-n),
        ("@in", [item, List(list)]) => Bool(contains(budget, list, item)?),
        ("@in", [key, Map(map)]) => {
            budget.skim(key.byte_len())?;
            Bool(map.get(key).is_some())
        }
        ("size", [Str(text)]) => {
            budget.skim(text.len())?;
            Value::count(text.chars().count())
        }
        ("size", [Bytes(bytes)]) => Value::count(bytes.len()),
        ("size", [List(list)]) => Value::count(list.len()),
        ("size", [Map(map)]) => Value::count(map.len()),
        ("_+_", [a, b]) => add(budget, a, b)?,
        (_, [a, b]) => arithmetic(name, a, b)?,
        _ => return Err(Fault::NoOverload),
    })
}

/// Kubernetes' own types fail on `==` with another type, but only from the left.
fn refuses_to_compare(left: &Value, right: &Value) -> bool {
    matches!(left, Url(_) | Ip(_) | Cidr(_) | Quantity(_) | Semver(_) | Format(_))
        && !matches!(right, Null)
        && left.type_name() != right.type_name()
}

pub fn add<'a>(budget: &Budget, left: &Value<'a>, right: &Value<'a>) -> Outcome<Value<'a>> {
    budget.text(left.byte_len() + right.byte_len())?;
    Ok(match (left, right) {
        (Str(a), Str(b)) => Value::string([&**a, &**b].concat()),
        (Bytes(a), Bytes(b)) => Bytes([&**a, &**b].concat().into()),
        (List(a), List(b)) => {
            budget.items(a.len() + b.len())?;
            let mut items = Vec::with_capacity(a.len() + b.len());
            items.extend(a.iter().chain(b.iter()));
            Value::list(items)
        }
        _ => arithmetic("_+_", left, right)?,
    })
}

fn arithmetic<'a>(operator: &str, left: &Value, right: &Value) -> Outcome<Value<'a>> {
    Ok(match (operator, left, right) {
        ("_%_", Int(i64::MIN), Int(-1)) => return fail("integer overflow"),
        (_, Int(a), Int(b)) => Int(fit(whole(operator, (*a).into(), (*b).into())?)?),
        (_, Uint(a), Uint(b)) => Uint(fit(whole(operator, (*a).into(), (*b).into())?)?),
        ("_+_", Double(a), Double(b)) => Double(a + b),
        ("_-_", Double(a), Double(b)) => Double(a - b),
        ("_*_", Double(a), Double(b)) => Double(a * b),
        ("_/_", Double(a), Double(b)) => Double(a / b),
        ("_+_" | "_-_", Duration(a), Duration(b)) => {
            Duration(fit(whole(operator, (*a).into(), (*b).into())?)?)
        }
        ("_+_", Timestamp(t), Duration(d)) | ("_+_", Duration(d), Timestamp(t)) => {
            Timestamp(t.plus((*d).into())?)
        }
        ("_-_", Timestamp(t), Duration(d)) => Timestamp(t.plus(-i128::from(*d))?),
        ("_-_", Timestamp(a), Timestamp(b)) => Duration(fit(a.nanos() - b.nanos())?),
        _ => return Err(Fault::NoOverload),
    })
}

fn whole(operator: &str, a: i128, b: i128) -> Outcome<i128> {
    match operator {
        "_+_" => Ok(a + b),
        "_-_" => Ok(a - b),
        "_*_" => Ok(a.saturating_mul(b)),
        "_/_" => a.checked_div(b).ok_or_else(|| Fault::new("division by zero")),
        "_%_" => a.checked_rem(b).ok_or_else(|| Fault::new("modulus by zero")),
        _ => Err(Fault::NoOverload),
    }
}

pub fn fit<T: TryFrom<i128>>(n: i128) -> Outcome<T> {
    T::try_from(n).map_err(|_| Fault::new("integer overflow"))
}
