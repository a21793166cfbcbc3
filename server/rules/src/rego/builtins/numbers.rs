//! Reading, writing and making numbers.

use std::hash::{BuildHasher as _, RandomState};
use std::sync::LazyLock;

use regorus::Value;

use super::Failure::{Undefined, Unsupported};
use super::arithmetic::{from_float, multiply};
use super::{Call, Outcome, delegate, pattern, regorus};

/// Each prefix stands for the next power of 1000, or with `i` of 1024.
const PREFIXES: &str = "kmgtpe";

/// OPA rounds a number between -1 and 0 as if it were positive.
pub(super) fn to_whole(call: &Call<'_>) -> Outcome {
    let number = call.value(0)?;
    if Value::from(-1) < *number && *number < Value::from(0) { Err(Unsupported) } else { delegate(call) }
}

pub(super) fn shift(call: &Call<'_>) -> Outcome {
    if call.integer(1)? < 0 { Err(Undefined) } else { delegate(call) }
}

pub(super) fn range_step(call: &Call<'_>) -> Outcome {
    if call.integer(2)? <= 0 { Err(Undefined) } else { delegate(call) }
}

/// The same arguments give the same number throughout one evaluation, which is one process.
pub(super) fn random(call: &Call<'_>) -> Outcome {
    static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    let bound = call.integer(1)?.unsigned_abs();
    Ok(SEED.hash_one((call.text(0)?, bound)).checked_rem(bound).unwrap_or(0).into())
}

/// Reads a string as Go's `ParseFloat` does, which takes more than JSON allows.
pub(super) fn to_number(call: &Call<'_>) -> Outcome {
    let Ok(text) = call.text(0) else { return delegate(call) };
    if pattern!(r"^[+-]?(0[xX]|[0-9.][0-9.eE+-]*_)")?.is_match(text) {
        return Err(Unsupported);
    }
    let float = text.parse::<f64>().ok().filter(|float| float.is_finite()).ok_or(Undefined)?;
    if let Ok(whole) = text.parse::<i128>() {
        return Ok(whole.into());
    }
    from_float(float)
}

pub(super) fn format_int(call: &Call<'_>) -> Outcome {
    if ![2, 8, 10, 16].map(Value::from).contains(call.value(1)?) {
        return Err(Undefined);
    }
    // regorus would write -0.5 as "-0".
    let rounding = if *call.value(0)? < Value::from(0) { "ceil" } else { "floor" };
    let whole = regorus(rounding, &[call.value(0)?.clone()])?;
    regorus(call.name, &[whole, call.value(1)?.clone()])
}

pub(super) fn parse_units(call: &Call<'_>) -> Outcome {
    let (amount, unit) = split_quantity(call.text(0)?)?;
    // Only its case tells milli from mega.
    let amount = if unit == "m" {
        Decimal { exponent: amount.exponent - 3, ..amount }
    } else {
        amount.times(&unit.to_lowercase())?
    };
    // OPA keeps ten decimal places.
    if amount.exponent < -10 {
        return Err(Unsupported);
    }
    amount.to_value()
}

pub(super) fn parse_bytes(call: &Call<'_>) -> Outcome {
    let (amount, unit) = split_quantity(call.text(0)?)?;
    let unit = unit.to_lowercase();
    let prefix = unit.strip_suffix('b').filter(|prefix| !prefix.is_empty()).unwrap_or(&unit);
    let exact = amount.times(prefix)?.truncated()?;
    // OPA multiplies in binary, so `0.7KB` may fall just short of a whole number, and lose one.
    let product = multiply(&Call {
        name: call.name,
        arguments: &[amount.to_value()?, Decimal { digits: 1, exponent: 0 }.times(prefix)?.to_value()?],
    })?;
    let falls_short = exact > 0 && product < Value::from(exact);
    Ok((exact - i128::from(falls_short)).into())
}

/// The number `digits` times ten to the power of `exponent`.
#[derive(Clone, Copy)]
struct Decimal {
    digits: i128,
    exponent: i32,
}

impl Decimal {
    fn times(self, unit: &str) -> Outcome<Self> {
        if unit.is_empty() {
            return Ok(self);
        }
        let (prefix, base) = unit.strip_suffix('i').map_or((unit, 1000_i128), |prefix| (prefix, 1024));
        let mut powers = (1..).zip(PREFIXES.chars());
        let (power, _) = powers.find(|(_, known)| prefix.chars().eq([*known])).ok_or(Undefined)?;
        Ok(Self { digits: self.digits.checked_mul(base.pow(power)).ok_or(Unsupported)?, ..self })
    }

    fn truncated(self) -> Outcome<i128> {
        let scale = 10_i128.checked_pow(self.exponent.unsigned_abs()).ok_or(Unsupported)?;
        let whole =
            if self.exponent < 0 { Some(self.digits / scale) } else { self.digits.checked_mul(scale) };
        whole.ok_or(Unsupported)
    }

    fn to_value(self) -> Outcome {
        if self.exponent >= 0 {
            return self.truncated().map(Value::from);
        }
        from_float(format!("{}e{}", self.digits, self.exponent).parse().or(Err(Unsupported))?)
    }
}

fn split_quantity(text: &str) -> Outcome<(Decimal, String)> {
    let text = text.replace('"', "");
    let syntax = pattern!(r"^([+-]?[0-9]*)(?:\.([0-9]*))?(?:[eE]([+-]?[0-9]+))?([A-Za-z]*)$")?;
    let Some(parts) = syntax.captures(&text) else {
        // Go's lower case of the Kelvin sign, for one, is a unit.
        return Err(if text.is_ascii() { Undefined } else { Unsupported });
    };
    let part = |index| parts.get(index).map_or("", |part| part.as_str());
    let digits = format!("{}{}", part(1), part(2));
    if !digits.contains(|character: char| character.is_ascii_digit()) {
        return Err(Undefined);
    }
    let written_exponent =
        if part(3).is_empty() { 0 } else { part(3).parse::<i16>().or(Err(Unsupported))? };
    let places = i16::try_from(part(2).len()).or(Err(Unsupported))?;
    let exponent = i32::from(written_exponent) - i32::from(places);
    Ok((Decimal { digits: digits.parse().or(Err(Unsupported))?, exponent }, part(4).to_owned()))
}
