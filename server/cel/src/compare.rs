//! Equality and order, across numeric types too.

use std::cmp::Ordering;

use crate::budget::{Budget, MAX_VALUE_DEPTH};
use crate::error::{Fault, Outcome, fail};
use crate::value::{List, Value, Value::*};

pub fn equal(budget: &Budget, left: &Value, right: &Value) -> Outcome<bool> {
    equal_within(budget, left, right, 2 * MAX_VALUE_DEPTH)
}

fn equal_within(budget: &Budget, left: &Value, right: &Value, depth: usize) -> Outcome<bool> {
    budget.charge(1)?;
    let Some(depth) = depth.checked_sub(1) else { return fail("value is nested too deeply") };
    match (left, right) {
        (Value::List(a), Value::List(b)) if a.len() == b.len() => {
            for (a, b) in a.iter().zip(b.iter()) {
                if !equal_within(budget, &a, &b, depth)? {
                    return Ok(false);
                }
            }
            Ok(true)
        }
        (Map(a), Map(b)) if a.len() == b.len() => {
            for (key, a) in a.iter() {
                budget.skim(key.byte_len())?;
                match b.get(&key) {
                    Some(b) if equal_within(budget, &a, &b, depth)? => {}
                    _ => return Ok(false),
                }
            }
            Ok(true)
        }
        (Optional(Some(a)), Optional(Some(b))) => equal_within(budget, a, b, depth),
        _ => {
            budget.skim(left.byte_len().min(right.byte_len()))?;
            Ok(equal_scalars(left, right))
        }
    }
}

fn equal_scalars(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Null, Null) | (Optional(None), Optional(None)) => true,
        (Str(a), Str(b)) => **a == **b,
        (Type(a), Type(b)) => a == b,
        (Url(a), Url(b)) => a == b,
        (Ip(a), Ip(b)) => a == b,
        (Cidr(a), Cidr(b)) => a == b,
        (Quantity(a), Quantity(b)) => a.compare(b).is_eq(),
        (Semver(a), Semver(b)) => a.compare(b).is_eq(),
        (Format(a), Format(b)) => a.name == b.name,
        _ => partial_order(left, right) == Some(Some(Ordering::Equal)),
    }
}

pub fn order(budget: &Budget, left: &Value, right: &Value) -> Outcome<Ordering> {
    budget.charge(1)?;
    budget.skim(left.byte_len().min(right.byte_len()))?;
    partial_order(left, right)
        .ok_or(Fault::NoOverload)?
        .ok_or_else(|| Fault::new("NaN values cannot be ordered"))
}

/// Nothing for types without an order, and an inner nothing for NaN.
fn partial_order(left: &Value, right: &Value) -> Option<Option<Ordering>> {
    Some(match (left, right) {
        (Bool(a), Bool(b)) => a.partial_cmp(b),
        (Int(a), Int(b)) | (Duration(a), Duration(b)) => a.partial_cmp(b),
        (Uint(a), Uint(b)) => a.partial_cmp(b),
        (Int(a), Uint(b)) => i128::from(*a).partial_cmp(&i128::from(*b)),
        (Uint(a), Int(b)) => i128::from(*a).partial_cmp(&i128::from(*b)),
        (Str(a), Str(b)) => (**a).partial_cmp(&**b),
        (Bytes(a), Bytes(b)) => a.partial_cmp(b),
        (Timestamp(a), Timestamp(b)) => a.nanos().partial_cmp(&b.nanos()),
        // Go rounds the integer to a double too.
        _ => double(left)?.partial_cmp(&double(right)?),
    })
}

pub fn double(value: &Value) -> Option<f64> {
    match value {
        Int(n) => Some(*n as f64),
        Uint(n) => Some(*n as f64),
        Double(n) => Some(*n),
        _ => None,
    }
}

pub fn contains(budget: &Budget, list: &List, wanted: &Value) -> Outcome<bool> {
    for item in list.iter() {
        if equal(budget, wanted, &item)? {
            return Ok(true);
        }
    }
    Ok(false)
}
