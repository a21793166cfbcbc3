//! Durations, written as Go writes them.

use super::{Library, leading_digits};
use crate::budget::Budget;
use crate::error::{Fault, Outcome};
use crate::value::{Value, Value::*};

pub const LIBRARY: Library =
    Library { signatures: "duration/1 .getHours/0 .getMinutes/0 .getSeconds/0 .getMilliseconds/0", call };

const SECOND: i64 = 1_000_000_000;

fn call<'a>(budget: &Budget, name: &str, args: &[Value<'a>]) -> Outcome<Value<'a>> {
    Ok(match (name, args) {
        ("duration", [Duration(nanos)]) => Duration(*nanos),
        ("duration", [Str(text)]) => {
            budget.text(text.len())?;
            Duration(parse(text).ok_or_else(|| Fault::new("not a duration such as '1h30m'"))?)
        }
        ("getHours", [Duration(nanos)]) => Int(nanos / (3600 * SECOND)),
        ("getMinutes", [Duration(nanos)]) => Int(nanos / (60 * SECOND)),
        ("getSeconds", [Duration(nanos)]) => Int(nanos / SECOND),
        ("getMilliseconds", [Duration(nanos)]) => Int(nanos / 1_000_000),
        _ => return Err(Fault::NoOverload),
    })
}

fn parse(text: &str) -> Option<i64> {
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let mut total = 0_i128;
    loop {
        let (whole, after) = leading_digits(rest);
        let (fraction, after) = after.strip_prefix('.').map_or(("", after), leading_digits);
        let (unit, after) =
            after.split_at(after.find(|c: char| c == '.' || c.is_ascii_digit()).unwrap_or(after.len()));
        let unit = match unit {
            _ if whole.is_empty() && fraction.is_empty() => return None,
            "ns" => 1,
            "us" | "µs" | "μs" => 1_000,
            "ms" => 1_000_000,
            "s" => SECOND,
            "m" => 60 * SECOND,
            "h" => 3600 * SECOND,
            _ => return None,
        };
        let number = |digits: &str| if digits.is_empty() { Some(0) } else { digits.parse::<u64>().ok() };
        let fraction = fraction.get(..18).unwrap_or(fraction);
        let part = number(fraction)? as f64 * (unit as f64 / 10_u64.pow(fraction.len() as u32) as f64);
        total = total.checked_add(i128::from(number(whole)?) * i128::from(unit) + part as i128)?;
        rest = after;
        if rest.is_empty() {
            return i64::try_from(if text.starts_with('-') { -total } else { total }).ok();
        }
    }
}
