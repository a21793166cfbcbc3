//! `'…'.format([…])`, as version 2 of the strings extension has it: numbers are in American style.

use super::strings::escape;
use super::{Library, leading_digits, to_text};
use crate::budget::{Budget, MAX_VALUE_DEPTH};
use crate::error::{Fault, Outcome, fail};
use crate::value::{Value, Value::*};

pub const LIBRARY: Library = Library { signatures: ".format/1", call };

const DEFAULT_PRECISION: usize = 6;

fn call<'a>(budget: &Budget, _: &str, args: &[Value<'a>]) -> Outcome<Value<'a>> {
    let [Str(template), List(values)] = args else { return Err(Fault::NoOverload) };
    budget.text(template.len())?;
    let (mut out, mut rest, mut values) = (String::new(), &**template, values.iter());
    while let Some((before, clause)) = rest.split_once('%') {
        out += before;
        let (precision, clause) = match clause.strip_prefix('.').map(leading_digits) {
            Some((digits, clause)) => {
                (digits.parse::<u16>().map_err(|_| Fault::new("invalid precision"))?.into(), clause)
            }
            None if clause.starts_with('%') => {
                out.push('%');
                rest = clause.split_at(1).1;
                continue;
            }
            None => (DEFAULT_PRECISION, clause),
        };
        let mut chars = clause.chars();
        let verb = chars.next().ok_or_else(|| Fault::new("unexpected end of format string"))?;
        let value = values.next().ok_or_else(|| Fault::new("too few arguments for the format string"))?;
        let text = clause_text(budget, verb, precision, &value)?;
        budget.text(4 + text.len())?;
        out += &text;
        rest = chars.as_str();
    }
    Ok(Value::string(out + rest))
}

fn clause_text(budget: &Budget, verb: char, precision: usize, value: &Value) -> Outcome<String> {
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    Ok(match (verb, value) {
        ('s', List(_) | Map(_) | Null | Type(_)) => member(budget, value, 0)?,
        ('s', Str(_) | Bool(_) | Int(_) | Uint(_) | Double(_) | Bytes(_) | Duration(_) | Timestamp(_)) => {
            to_text(value)?.to_string()
        }
        ('X', _) => clause_text(budget, 'x', precision, value)?.to_ascii_uppercase(),
        ('x', Str(text)) => hex(text.as_bytes()),
        ('x', Bytes(bytes)) => hex(bytes),
        ('b', Bool(value)) => u8::from(*value).to_string(),
        ('d' | 'b' | 'o' | 'x', Int(n)) => {
            format!("{}{}", if *n < 0 { "-" } else { "" }, in_base(verb, n.unsigned_abs()))
        }
        ('d' | 'b' | 'o' | 'x', Uint(n)) => in_base(verb, *n),
        ('f' | 'e', Str(text)) if matches!(&**text, "NaN" | "Infinity" | "-Infinity") => {
            clause_text(budget, verb, precision, &Double(text.parse().unwrap_or(f64::NAN)))?
        }
        ('f', Double(n)) => fixed(*n, precision),
        // The server takes the precision for a width here.
        ('e', Double(n)) => format!("{:>precision$}", scientific(*n)),
        _ => return fail(format!("error during formatting: %{verb} cannot format {}", value.type_name())),
    })
}

fn in_base(verb: char, n: u64) -> String {
    match verb {
        'b' => format!("{n:b}"),
        'o' => format!("{n:o}"),
        'x' => format!("{n:x}"),
        _ => n.to_string(),
    }
}

fn fixed(n: f64, precision: usize) -> String {
    if !n.is_finite() {
        return n.to_string().replace("inf", "∞");
    }
    let plain = format!("{:.precision$}", n.abs());
    let (whole, fraction) = leading_digits(&plain);
    let mut out = String::from(if n < 0.0 { "-" } else { "" });
    for (index, digit) in whole.chars().enumerate() {
        if index > 0 && (whole.len() - index) % 3 == 0 {
            out.push(',');
        }
        out.push(digit);
    }
    out + fraction
}

fn scientific(n: f64) -> String {
    let plain = format!("{n:.DEFAULT_PRECISION$e}");
    let Some((digits, exponent)) = plain.split_once('e') else { return fixed(n, 0) };
    let sign = if exponent.starts_with('-') { "⁻" } else { "" };
    let raised: String = format!("{:0>2}", exponent.trim_start_matches('-'))
        .chars()
        .filter_map(|digit| "⁰¹²³⁴⁵⁶⁷⁸⁹".chars().nth(digit.to_digit(10)? as usize))
        .collect();
    format!("{digits}×10{sign}{raised}")
}

/// A value as it is written inside a list or map.
fn member(budget: &Budget, value: &Value, depth: usize) -> Outcome<String> {
    let inner = |value: &Value| member(budget, value, depth + 1);
    let text = match value {
        _ if depth > MAX_VALUE_DEPTH => return fail("value is nested too deeply"),
        List(list) => {
            format!("[{}]", list.iter().map(|item| inner(&item)).collect::<Outcome<Vec<_>>>()?.join(", "))
        }
        Map(map) => {
            let mut entries = Vec::new();
            for (key, value) in map.iter() {
                entries.push([inner(&key)?, inner(&value)?]);
            }
            entries.sort();
            format!("{{{}}}", entries.iter().map(|entry| entry.join(":")).collect::<Vec<_>>().join(", "))
        }
        _ => scalar_member(value)?,
    };
    budget.text(16 + text.len())?;
    Ok(text)
}

fn scalar_member(value: &Value) -> Outcome<String> {
    Ok(match value {
        Null => "null".into(),
        Type(name) => (*name).into(),
        Bool(_) | Int(_) | Uint(_) => to_text(value)?.to_string(),
        Double(n) if n.is_finite() => format!("{n:.DEFAULT_PRECISION$}"),
        Str(_) | Double(_) => go_quote(&to_text(value)?),
        Bytes(_) => format!("b{}", go_quote(&to_text(value)?)),
        Duration(_) => format!("duration({})", go_quote(&to_text(value)?)),
        Timestamp(_) => format!("timestamp({})", go_quote(&to_text(value)?)),
        _ => return fail(format!("error during formatting: cannot format {}", value.type_name())),
    })
}

/// Go's `%q`.
pub fn go_quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match escape(c) {
            Some(escaped) => quoted += escaped,
            None if c.is_ascii_control() => quoted += &format!("\\x{:02x}", u32::from(c)),
            None if c.is_control() || (c.is_whitespace() && c != ' ') => {
                quoted += &format!("\\u{:04x}", u32::from(c));
            }
            None => quoted.push(c),
        }
    }
    quoted + "\""
}
