//! Resource quantities, such as `500m` and `1Gi`.

use std::cmp::Ordering;

use super::{Library, comparison, leading_digits};
use crate::budget::Budget;
use crate::error::{Fault, Outcome};
use crate::value::Value::{self, Bool, Double, Int, Str};

pub const LIBRARY: Library = Library {
    signatures: "quantity/1 isQuantity/1 sign/1 .isInteger/0 .asInteger/0 .asApproximateFloat/0 .add/1 .sub/1 \
        .isLessThan/1 .isGreaterThan/1 .compareTo/1",
    call,
};

/// Anything finer is rounded up.
const NANO: i64 = -9;

/// `digits` times ten to the power of `scale`.
#[derive(Debug, Clone, Copy)]
pub struct Quantity {
    digits: i128,
    scale: i64,
    /// Whether Kubernetes would hold it in 64 bits. It calls no other an integer, whatever its value.
    compact: bool,
}

fn call<'a>(budget: &Budget, name: &str, args: &[Value<'a>]) -> Outcome<Value<'a>> {
    budget.text(args.iter().map(Value::byte_len).sum())?;
    let made = |quantity: Option<Quantity>, problem| {
        quantity.map(|quantity| Value::Quantity(quantity.into())).ok_or_else(|| Fault::new(problem))
    };
    Ok(match (name, args) {
        ("quantity", [Str(text)]) => made(Quantity::parse(text), "not a quantity such as '500m' or '1Gi'")?,
        ("isQuantity", [Str(text)]) => Bool(Quantity::parse(text).is_some()),
        ("sign", [Value::Quantity(q)]) => Int(q.digits.signum() as i64),
        ("isInteger", [Value::Quantity(q)]) => Bool(q.integer().is_some()),
        ("asInteger", [Value::Quantity(q)]) => {
            Int(q.integer().ok_or_else(|| Fault::new("cannot convert value to integer"))?)
        }
        ("asApproximateFloat", [Value::Quantity(q)]) => {
            Double(q.digits as f64 * format!("1e{}", q.scale).parse().unwrap_or(f64::NAN))
        }
        ("add" | "sub", [Value::Quantity(q), other]) => {
            let mut other = match other {
                Value::Quantity(other) => **other,
                Int(n) => Quantity { digits: (*n).into(), scale: 0, compact: true },
                _ => return Err(Fault::NoOverload),
            };
            if name == "sub" {
                other.digits = other.digits.saturating_neg();
            }
            made(q.plus(other), "quantity has too many digits")?
        }
        (_, [Value::Quantity(a), Value::Quantity(b)]) => comparison(name, a.compare(b))?,
        _ => return Err(Fault::NoOverload),
    })
}

impl Quantity {
    fn parse(text: &str) -> Option<Self> {
        let (whole, rest) = leading_digits(text.strip_prefix(['+', '-']).unwrap_or(text));
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), leading_digits);
        let (twos, tens) = multiplier(suffix).filter(|_| !text.is_empty())?;
        let no_digits = whole.is_empty() && fraction.is_empty();
        let whole = Some(whole.trim_start_matches('0')).filter(|whole| !whole.is_empty()).unwrap_or("0");
        let scale = tens - fraction.len() as i64;
        let compact = match twos {
            0 => whole.len() + fraction.len() <= 18 && scale >= NANO,
            _ => fraction.is_empty() && whole.len() + twos * 3 / 10 <= 14,
        };
        let digits = [whole, fraction].concat().parse::<i128>().ok()?.checked_mul(1 << twos)?;
        let mut quantity = Self { digits, scale, compact };
        if !compact {
            quantity = Some(quantity.rounded_up()).filter(|_| !no_digits)?;
            let largest = Self { digits: i64::MAX.into(), scale: 0, compact };
            if twos > 0 && quantity.compare(&largest).is_gt() {
                quantity = largest;
            }
        }
        quantity.digits *= if text.starts_with('-') { -1 } else { 1 };
        Some(quantity)
    }

    fn rounded_up(self) -> Self {
        if self.scale >= NANO {
            return self.digits_at(NANO).map_or(self, |digits| Self { digits, scale: NANO, ..self });
        }
        let digits = match power_of_ten(NANO - self.scale) {
            Some(unit) => self.digits / unit + (self.digits % unit).signum(),
            None => self.digits.signum(),
        };
        Self { digits, scale: NANO, ..self }
    }

    /// The digits at a scale that is no coarser, if they fit.
    fn digits_at(self, scale: i64) -> Option<i128> {
        if self.digits == 0 { Some(0) } else { self.digits.checked_mul(power_of_ten(self.scale - scale)?) }
    }

    fn integer(self) -> Option<i64> {
        self.digits_at(0).filter(|_| self.compact && self.scale >= 0)?.try_into().ok()
    }

    fn plus(self, other: Self) -> Option<Self> {
        let compact = self.compact && other.compact;
        if other.digits == 0 {
            return Some(Self { compact, ..self });
        }
        if self.digits == 0 {
            return Some(Self { compact, ..other });
        }
        let scale = self.scale.min(other.scale);
        let digits = self.digits_at(scale)?.checked_add(other.digits_at(scale)?)?;
        Some(Self { digits, scale, compact: compact && i64::try_from(digits).is_ok() })
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        let scale = self.scale.min(other.scale);
        match (self.digits_at(scale), other.digits_at(scale)) {
            (Some(a), Some(b)) => a.cmp(&b),
            // The one that does not fit is the further from zero.
            (None, _) => self.digits.cmp(&0),
            (_, None) => 0.cmp(&other.digits),
        }
    }
}

fn power_of_ten(exponent: i64) -> Option<i128> {
    10_i128.checked_pow(exponent.try_into().ok()?)
}

/// The powers of two and of ten that a suffix stands for.
fn multiplier(suffix: &str) -> Option<(usize, i64)> {
    let binary =
        ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].into_iter().zip((10..).step_by(10).map(|twos| (twos, 0)));
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    let decimal = decimal.into_iter().zip((NANO..).step_by(3).map(|tens| (0, tens)));
    match binary.chain(decimal).find(|(known, _)| *known == suffix) {
        Some((_, powers)) => Some(powers),
        None => Some((0, suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into())),
    }
}
