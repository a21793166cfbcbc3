//! Quantities as the API server writes them: `0.5` is "500m" and "1024Mi" is "1Gi".

use serde_json::Value;

/// Precisions, in billionths. Lists of resources are rounded up to the coarser one.
pub const NANO: u128 = 1;
pub const MILLI: u128 = 1_000_000;
const ONE: u128 = 1_000_000_000;

/// Powers of 1000, from the smallest precision.
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

#[derive(Clone, Copy)]
enum Suffix {
    /// A power of ten, by letter.
    Decimal(i32),
    /// A power of ten, as in `1e3`.
    Exponent(i32),
    /// A power of 1024.
    Binary(u32),
}

/// Leaves alone what is no quantity, or is beyond 128 bits.
pub fn normalise(value: &mut Value, precision: u128) {
    let text = match &*value {
        Value::Null => "0".to_owned(),
        Value::Number(number) => number
            .as_f64()
            .filter(|_| number.is_f64())
            .map_or_else(|| number.to_string(), |float| float.to_string()),
        Value::String(text) => text.trim().to_owned(),
        _ => return,
    };
    if let Some(text) = canonical(&text, precision) {
        *value = text.into();
    }
}

fn canonical(text: &str, precision: u128) -> Option<String> {
    let sign = if text.starts_with('-') { "-" } else { "" };
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at_checked(end)?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let places = i32::try_from(fraction.len()).ok()?;
    let suffix = parse_suffix(suffix)?;

    let (mantissa, scale) = match suffix {
        Suffix::Decimal(power) | Suffix::Exponent(power) => (digits, power.checked_sub(places)?),
        Suffix::Binary(power) => (digits.checked_mul(1024_u128.pow(power))?, -places),
    };
    let shift = scale.checked_add(9)?;
    let factor = 10_u128.checked_pow(shift.unsigned_abs())?;
    let exact = if shift < 0 { mantissa.div_ceil(factor) } else { mantissa.checked_mul(factor)? };
    let nanos = exact.checked_next_multiple_of(precision)?;

    // The server keeps the spelling of what looks canonical at a glance, such as "1.500".
    let looks_canonical = match suffix {
        Suffix::Binary(_) => places == 0 && !digits.is_multiple_of(8),
        _ => scale % 3 == 0 && shift >= 0 && !digits.is_multiple_of(1000) && whole.contains(|c| c != '0'),
    };
    Some(match nanos {
        0 => "0".to_owned(),
        _ if looks_canonical && nanos == exact => text.to_owned(),
        _ => format!("{sign}{}", write(nanos, suffix)?),
    })
}

fn parse_suffix(text: &str) -> Option<Suffix> {
    let find = |names: &[&str]| names.iter().zip(0_u8..).find(|(name, _)| **name == text).map(|(_, at)| at);
    find(&DECIMAL)
        .map(|at| Suffix::Decimal(i32::from(at) * 3 - 9))
        .or_else(|| find(&BINARY).map(|at| Suffix::Binary(at.into())))
        .or_else(|| text.strip_prefix(['e', 'E'])?.parse().ok().map(Suffix::Exponent))
}

/// Writes an amount above zero with the largest suffix of its family that leaves a whole number.
fn write(nanos: u128, family: Suffix) -> Option<String> {
    if matches!(family, Suffix::Binary(_)) && nanos >= 1024 * ONE && nanos.is_multiple_of(ONE) {
        let (number, power) = factor_out((nanos / ONE).min(i64::MAX.unsigned_abs().into()), 1024);
        return Some(format!("{number}{}", BINARY.get(usize::from(power))?));
    }
    let (number, power) = factor_out(nanos, 1000);
    Some(match (family, i32::from(power) * 3 - 9) {
        (Suffix::Exponent(_), exponent) if exponent != 0 => format!("{number}e{exponent}"),
        _ => format!("{number}{}", DECIMAL.get(usize::from(power))?),
    })
}

fn factor_out(mut number: u128, base: u128) -> (u128, u8) {
    let mut power = 0;
    while number >= base && number.is_multiple_of(base) {
        number /= base;
        power += 1;
    }
    (number, power)
}
