//! String methods: the standard ones and version 2 of the strings extension. Indexes count characters.

use super::Library;
use crate::budget::Budget;
use crate::error::{Fault, Outcome, fail};
use crate::value::{List, Value, Value::*};

pub const LIBRARY: Library = Library {
    signatures: ".contains/1 .startsWith/1 .endsWith/1 .charAt/1 .indexOf/12 .lastIndexOf/12 .lowerAscii/0 \
        .upperAscii/0 .replace/23 .split/12 .substring/12 .trim/0 .join/01 strings.quote/1",
    call,
};

fn call<'a>(budget: &Budget, name: &str, args: &[Value<'a>]) -> Outcome<Value<'a>> {
    match (name, args) {
        ("join", [Value::List(list)]) => join(budget, list, ""),
        ("join", [Value::List(list), Str(separator)]) => join(budget, list, separator),
        ("startsWith" | "endsWith", [Str(text), Str(part)]) => {
            budget.skim(part.len())?;
            Ok(Bool(if name == "startsWith" { text.starts_with(&**part) } else { text.ends_with(&**part) }))
        }
        ("contains", [Str(text), Str(part)]) => {
            budget.charge(text.len() / 16)?;
            Ok(Bool(text.contains(&**part)))
        }
        (_, [Str(text), rest @ ..]) => {
            budget.text(args.iter().map(Value::byte_len).sum())?;
            method(budget, name, text, rest)
        }
        _ => Err(Fault::NoOverload),
    }
}

fn method<'a>(budget: &Budget, name: &str, text: &str, args: &[Value]) -> Outcome<Value<'a>> {
    Ok(match (name, args) {
        ("lowerAscii", []) => Value::string(text.to_ascii_lowercase()),
        ("upperAscii", []) => Value::string(text.to_ascii_uppercase()),
        ("trim", []) => Value::string(text.trim()),
        ("strings.quote", []) => Value::string(quote(text)),
        ("charAt", [Int(at)]) => Value::string(split_at(text, *at)?.1.chars().take(1).collect::<String>()),
        ("substring", [Int(start)]) => Value::string(split_at(text, *start)?.1),
        ("substring", [Int(start), Int(end)]) => Value::string(split_at(split_at(text, *end)?.0, *start)?.1),
        ("indexOf", [Str(part)]) => position(text, text.find(&**part)),
        ("lastIndexOf", [Str(part)]) => position(text, text.rfind(&**part)),
        ("indexOf" | "lastIndexOf", [Str(part), Int(from)]) => {
            index_from(name == "indexOf", text, part, *from)?
        }
        ("replace", [Str(old), Str(new)]) => replace(budget, text, old, new, -1)?,
        ("replace", [Str(old), Str(new), Int(limit)]) => replace(budget, text, old, new, *limit)?,
        ("split", [Str(separator)]) => split(budget, text, separator, -1)?,
        ("split", [Str(separator), Int(limit)]) => split(budget, text, separator, *limit)?,
        _ => return Err(Fault::NoOverload),
    })
}

fn split_at(text: &str, index: i64) -> Outcome<(&str, &str)> {
    let mut boundaries = text.char_indices().map(|(at, _)| at).chain([text.len()]);
    match usize::try_from(index).ok().and_then(|index| boundaries.nth(index)) {
        Some(at) => Ok(text.split_at(at)),
        None => fail(format!("index out of range: {index}")),
    }
}

fn position<'a>(text: &str, byte: Option<usize>) -> Value<'a> {
    byte.and_then(|at| text.get(..at)).map_or(Int(-1), |before| Value::count(before.chars().count()))
}

fn index_from<'a>(forwards: bool, text: &str, part: &str, from: i64) -> Outcome<Value<'a>> {
    if part.is_empty() {
        return Ok(Int(from));
    }
    let (before, after) = match split_at(text, from) {
        Err(_) if from > 0 => (text, ""),
        halves => halves?,
    };
    let byte = if after.is_empty() {
        None
    } else if forwards {
        after.find(part).map(|at| before.len() + at)
    } else {
        text.split_at(text.floor_char_boundary(before.len() + part.len())).0.rfind(part)
    };
    Ok(position(text, byte))
}

/// A negative limit means none.
pub fn at_most(limit: i64) -> usize {
    usize::try_from(limit).unwrap_or(usize::MAX)
}

fn replace<'a>(budget: &Budget, text: &str, old: &str, new: &str, limit: i64) -> Outcome<Value<'a>> {
    budget.text(text.matches(old).take(at_most(limit)).count().saturating_mul(new.len()))?;
    Ok(Value::string(text.replacen(old, new, at_most(limit))))
}

fn split<'a>(budget: &Budget, text: &str, separator: &str, limit: i64) -> Outcome<Value<'a>> {
    let piece = |piece: &str| budget.charge(4).map(|()| Value::string(piece));
    let pieces: Outcome<_> = if separator.is_empty() {
        // Go gives each character, with no empty piece at either end.
        let count = at_most(limit).min(text.chars().count());
        text.splitn(count + 1, "").skip(1).map(piece).collect()
    } else {
        text.splitn(at_most(limit), separator).map(piece).collect()
    };
    pieces.map(Value::list)
}

fn join<'a>(budget: &Budget, list: &List, separator: &str) -> Outcome<Value<'a>> {
    let mut joined = String::new();
    for (index, item) in list.iter().enumerate() {
        let Str(item) = item else {
            return fail(format!("join: invalid input of type {}", item.type_name()));
        };
        budget.text(4 + separator.len() + item.len())?;
        joined.extend([if index == 0 { "" } else { separator }, &item]);
    }
    Ok(Value::string(joined))
}

/// The short escape of a character, which Go and CEL have in common.
pub fn escape(c: char) -> Option<&'static str> {
    Some(match c {
        '\x07' => r"\a",
        '\x08' => r"\b",
        '\x0c' => r"\f",
        '\n' => r"\n",
        '\r' => r"\r",
        '\t' => r"\t",
        '\x0b' => r"\v",
        '\\' => r"\\",
        '"' => "\\\"",
        _ => return None,
    })
}

fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match escape(c) {
            Some(escaped) => quoted += escaped,
            None => quoted.push(c),
        }
    }
    quoted + "\""
}
