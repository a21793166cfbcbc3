//! Conversions between types, with Go's way of reading and writing numbers.

use super::Library;
use super::operators::fit;
use crate::budget::Budget;
use crate::compare::double;
use crate::error::{Fault, Outcome, fail};
use crate::value::{Text, Value, Value::*};

pub const LIBRARY: Library =
    Library { signatures: "bool/1 bytes/1 double/1 dyn/1 int/1 string/1 type/1 uint/1", call };

fn call<'a>(budget: &Budget, name: &str, args: &[Value<'a>]) -> Outcome<Value<'a>> {
    let [value] = args else { return Err(Fault::NoOverload) };
    if name == "type" {
        return Ok(Type(value.type_name()));
    }
    if name == "dyn" || name == value.type_name() {
        return Ok(value.clone());
    }
    budget.text(value.byte_len())?;
    let invalid = || Fault::new(format!("type conversion error from '{}' to '{name}'", value.type_name()));
    Ok(match (name, value) {
        ("string", _) => Str(to_text(value)?),
        ("bytes", Str(text)) => Bytes(text.as_bytes().into()),
        ("bool", Str(text)) => match &**text {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => Bool(true),
            "0" | "f" | "F" | "false" | "False" | "FALSE" => Bool(false),
            _ => return Err(invalid()),
        },
        ("double", Str(text)) => Double(parse_double(text).ok_or_else(invalid)?),
        ("double", _) => Double(double(value).ok_or(Fault::NoOverload)?),
        ("int", Uint(n)) => Int(fit((*n).into())?),
        ("int", Double(n)) if n.abs() < i64::MAX as f64 => Int(*n as i64),
        ("int", Str(text)) => Int(text.parse().map_err(|_| invalid())?),
        ("int", Duration(nanos)) => Int(*nanos),
        ("int", Timestamp(time)) => Int(time.seconds()),
        ("uint", Int(n)) => Uint(fit((*n).into())?),
        ("uint", Double(n)) if (0.0..u64::MAX as f64).contains(n) => Uint(*n as u64),
        ("uint", Str(text)) if !text.starts_with('+') => Uint(text.parse().map_err(|_| invalid())?),
        ("int" | "uint", Double(_)) => return fail("integer overflow"),
        _ => return Err(Fault::NoOverload),
    })
}

/// What `string()` gives.
pub fn to_text<'a>(value: &Value<'a>) -> Outcome<Text<'a>> {
    let text = match value {
        Str(text) => return Ok(text.clone()),
        Bool(value) => value.to_string(),
        Int(n) => n.to_string(),
        Uint(n) => n.to_string(),
        Double(n) => double_text(*n),
        Bytes(bytes) => String::from_utf8(bytes.to_vec())
            .map_err(|_| Fault::new("invalid UTF-8 in bytes, cannot convert to string"))?,
        Duration(nanos) => {
            format!("{}s", (nanos / 1_000_000_000) as f64 + (nanos % 1_000_000_000) as f64 / 1e9)
        }
        Timestamp(time) => time.text()?,
        Ip(address) => address.to_string(),
        Cidr(cidr) => cidr.to_string(),
        _ => return Err(Fault::NoOverload),
    };
    Ok(Text::Shared(text.into()))
}

/// Go's `%g`.
fn double_text(n: f64) -> String {
    if n.is_infinite() {
        return if n > 0.0 { "+Inf" } else { "-Inf" }.into();
    }
    let scientific = format!("{n:e}");
    match scientific.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) if !(-4..6).contains(&exponent) => format!("{digits}e{exponent:+03}"),
        _ => n.to_string(),
    }
}

/// Go refuses a number that is too large, where Rust rounds it to infinity.
fn parse_double(text: &str) -> Option<f64> {
    text.parse().ok().filter(|n: &f64| n.is_finite() || !text.contains(|c: char| c.is_ascii_digit()))
}
