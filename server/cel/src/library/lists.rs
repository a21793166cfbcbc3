//! Kubernetes' list methods, and the sets extension.

use std::cmp::Ordering;

use super::Library;
use super::operators::add;
use crate::budget::Budget;
use crate::compare::{contains, equal, order};
use crate::error::{Fault, Outcome, fail};
use crate::value::{List, Value, Value::Bool};

pub const LIBRARY: Library = Library {
    signatures: ".isSorted/0 .sum/0 .min/0 .max/0 .indexOf/1 .lastIndexOf/1 \
        sets.contains/2 sets.equivalent/2 sets.intersects/2",
    call,
};

fn call<'a>(budget: &Budget, name: &str, args: &[Value<'a>]) -> Outcome<Value<'a>> {
    let [Value::List(list), rest @ ..] = args else { return Err(Fault::NoOverload) };
    match (name, rest) {
        ("isSorted", []) => is_sorted(budget, list).map(Bool),
        ("sum", []) => sum(budget, list),
        ("min", []) => extreme(budget, name, list, Ordering::Greater),
        ("max", []) => extreme(budget, name, list, Ordering::Less),
        ("indexOf", [item]) => position(budget, list, item, 0..list.len()),
        ("lastIndexOf", [item]) => position(budget, list, item, (0..list.len()).rev()),
        ("sets.contains", [Value::List(other)]) => Ok(Bool(!any(budget, other, false, list)?)),
        ("sets.intersects", [Value::List(other)]) => Ok(Bool(any(budget, list, true, other)?)),
        ("sets.equivalent", [Value::List(other)]) => {
            Ok(Bool(!any(budget, other, false, list)? && !any(budget, list, false, other)?))
        }
        _ => Err(Fault::NoOverload),
    }
}

/// Whether any of `items` is `present` in `list`, or else absent from it.
fn any(budget: &Budget, items: &List, present: bool, list: &List) -> Outcome<bool> {
    for item in items.iter() {
        budget.charge(1)?;
        if contains(budget, list, &item)? == present {
            return Ok(true);
        }
    }
    Ok(false)
}

fn position<'a>(
    budget: &Budget,
    list: &List,
    wanted: &Value,
    indexes: impl Iterator<Item = usize>,
) -> Outcome<Value<'a>> {
    for (index, item) in indexes.filter_map(|index| Some((index, list.get(index)?))) {
        if equal(budget, &item, wanted)? {
            return Ok(Value::count(index));
        }
    }
    Ok(Value::Int(-1))
}

fn sum<'a>(budget: &Budget, list: &List<'a>) -> Outcome<Value<'a>> {
    budget.charge(list.len())?;
    let mut items = list.iter();
    match items.next() {
        None => Ok(Value::Int(0)),
        Some(first @ (Value::Int(_) | Value::Uint(_) | Value::Double(_) | Value::Duration(_))) => {
            items.try_fold(first, |sum, item| add(budget, &sum, &item))
        }
        Some(_) => Err(Fault::NoOverload),
    }
}

/// The server requires each item to have an order, but passes over two that cannot be compared.
fn is_ordered(budget: &Budget, previous: &Value, item: &Value, wanted: Ordering) -> Outcome<bool> {
    if let Err(Fault::NoOverload) = order(budget, item, item) {
        return Err(Fault::NoOverload);
    }
    match order(budget, previous, item) {
        Err(Fault::OverBudget) => Err(Fault::OverBudget),
        outcome => Ok(outcome.is_ok_and(|found| found == wanted)),
    }
}

fn is_sorted(budget: &Budget, list: &List) -> Outcome<bool> {
    for (previous, item) in list.get(0).into_iter().chain(list.iter()).zip(list.iter()) {
        if is_ordered(budget, &previous, &item, Ordering::Greater)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn extreme<'a>(budget: &Budget, name: &str, list: &List<'a>, beaten: Ordering) -> Outcome<Value<'a>> {
    let Some(first) = list.get(0) else { return fail(format!("{name} called on empty list")) };
    list.iter()
        .try_fold(first, |best, item| Ok(if is_ordered(budget, &best, &item, beaten)? { item } else { best }))
}
