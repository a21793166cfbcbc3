//! The functions that take a regular expression.

use regex::Regex;

use super::Library;
use super::strings::at_most;
use crate::budget::Budget;
use crate::error::{Fault, Outcome};
use crate::value::{Value, Value::*};

/// A call whose pattern is a string goes to [`search`] instead, with the pattern compiled.
pub const LIBRARY: Library = Library {
    signatures: "matches/2 .matches/1 .find/1 .findAll/12",
    call: |_, _, _| Err(Fault::NoOverload),
};

pub fn search<'a>(budget: &Budget, name: &str, regex: &Regex, args: &[Value<'a>]) -> Outcome<Value<'a>> {
    let [Str(text), Str(pattern), rest @ ..] = args else { return Err(Fault::NoOverload) };
    budget.charge((1 + text.len() / 4).saturating_mul(1 + pattern.len() / 8))?;
    let limit = match (name, rest) {
        ("matches", []) => return Ok(Bool(regex.is_match(text))),
        ("find", []) => return Ok(Value::string(regex.find(text).map_or("", |found| found.as_str()))),
        ("findAll", []) => usize::MAX,
        ("findAll", [Int(limit)]) => at_most(*limit),
        _ => return Err(Fault::NoOverload),
    };
    let found = regex.find_iter(text).take(limit).map(|found| {
        // The search for each match may read to the end of the text.
        budget.charge(4 + (text.len() - found.start()) / 1024)?;
        Ok(Value::string(found.as_str()))
    });
    found.collect::<Outcome<_>>().map(Value::list)
}
