//! Arithmetic. OPA rounds to 64 significant bits and regorus to 53, which shows where a result is
//! compared with a decimal number, as in `0.1 + 0.2 > 0.3`.

use std::cmp::Ordering;

use num_bigint::{BigInt, Sign};
use regorus::Value;

use super::Failure::{Undefined, Unsupported};
use super::{Call, Outcome, objects};

/// A float keeps a decimal number of this many digits exactly.
const DIGITS: usize = 15;

#[derive(Clone, Copy)]
enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

pub(super) fn plus(call: &Call<'_>) -> Outcome {
    fold(Operator::Add, call.value(0)?, &[call.value(1)?])
}

pub(super) fn minus(call: &Call<'_>) -> Outcome {
    match (call.value(0)?, call.value(1)?) {
        (Value::Set(_), Value::Set(_)) => objects::difference(call),
        (left @ Value::Number(_), right @ Value::Number(_)) => fold(Operator::Subtract, left, &[right]),
        _ => Err(Undefined),
    }
}

pub(super) fn multiply(call: &Call<'_>) -> Outcome {
    fold(Operator::Multiply, call.value(0)?, &[call.value(1)?])
}

pub(super) fn divide(call: &Call<'_>) -> Outcome {
    if *call.value(1)? == Value::from(0) {
        return Err(Undefined);
    }
    fold(Operator::Divide, call.value(0)?, &[call.value(1)?])
}

pub(super) fn remainder(call: &Call<'_>) -> Outcome {
    let remainder = i128::from(call.integer(0)?).checked_rem(call.integer(1)?.into());
    remainder.map(Value::from).ok_or(Undefined)
}

pub(super) fn sum(call: &Call<'_>) -> Outcome {
    fold(Operator::Add, &Value::from(0), &call.items(0)?)
}

pub(super) fn product(call: &Call<'_>) -> Outcome {
    fold(Operator::Multiply, &Value::from(1), &call.items(0)?)
}

fn fold(operator: Operator, first: &Value, rest: &[&Value]) -> Outcome {
    let mut result = first.as_number().or(Err(Unsupported))?.clone();
    let mut has_fraction = !result.is_integer();
    for operand in rest {
        let operand = operand.as_number().or(Err(Unsupported))?;
        has_fraction |= !operand.is_integer();
        let next = match operator {
            Operator::Add => result.add(operand),
            Operator::Subtract => result.sub(operand),
            Operator::Multiply => result.mul(operand),
            Operator::Divide => result.divide(operand),
        };
        result = next.or(Err(Unsupported))?;
    }
    let result = Value::from(result);
    if has_fraction && let Some(float) = fold_decimals(operator, first, rest) {
        return from_float(float);
    }
    match (result.as_i128(), result.as_f64()) {
        // OPA would round an integer that has more significant bits.
        (Ok(whole), _) if whole.unsigned_abs().leading_zeros() + whole.trailing_zeros() < 64 => {
            Err(Unsupported)
        }
        (Ok(whole), _) => Ok(whole.into()),
        (_, Ok(float)) => from_float(float),
        _ => Err(Unsupported),
    }
}

/// A whole result is an integer, as it is in OPA.
pub(super) fn from_float(float: f64) -> Outcome {
    if !float.is_finite() {
        return Err(Unsupported);
    }
    if float.fract() == 0.0 {
        return Value::from_numeric_string(&format!("{:.0}", float + 0.0)).or(Err(Unsupported));
    }
    Ok(float.into())
}

/// Where the exact result is a short decimal number, gives a float on the same side of it as OPA's result.
fn fold_decimals(operator: Operator, first: &Value, rest: &[&Value]) -> Option<f64> {
    let mut exact = Fraction::from_decimal(first)?;
    let mut rounded = exact.rounded();
    for operand in rest {
        let operand = Fraction::from_decimal(operand)?;
        rounded = rounded.apply(operator, &operand.rounded()).rounded();
        exact = exact.apply(operator, &operand);
    }
    let nearest = exact.to_float()?;
    Fraction::from_decimal(&nearest.into())?;
    let error = rounded.apply(Operator::Subtract, &exact.rounded());
    Some(match error.sign() {
        Ordering::Equal => nearest,
        _ if nearest == 0.0 => error.to_float()?,
        Ordering::Less => nearest.next_down(),
        Ordering::Greater => nearest.next_up(),
    })
}

struct Fraction {
    numerator: BigInt,
    denominator: BigInt,
}

impl Fraction {
    /// A float with more digits is the rounded result of earlier arithmetic, and gives none.
    fn from_decimal(number: &Value) -> Option<Self> {
        let text = number.as_number().ok()?.format_decimal();
        let (whole, decimals) = text.split_once('.').unwrap_or((&text, ""));
        let digits = format!("{whole}{decimals}");
        if !decimals.is_empty() && digits.trim_start_matches(['-', '0']).len() > DIGITS {
            return None;
        }
        let denominator = BigInt::from(10).pow(u32::try_from(decimals.len()).ok()?);
        Some(Self { numerator: digits.parse().ok()?, denominator })
    }

    fn to_float(&self) -> Option<f64> {
        let scaled = &self.numerator * BigInt::from(10).pow(400) / &self.denominator;
        format!("{scaled}e-400").parse().ok()
    }

    fn sign(&self) -> Ordering {
        (self.numerator.sign() * self.denominator.sign()).cmp(&Sign::NoSign)
    }

    fn apply(&self, operator: Operator, other: &Self) -> Self {
        let left = &self.numerator * &other.denominator;
        let right = &other.numerator * &self.denominator;
        let common = &self.denominator * &other.denominator;
        match operator {
            Operator::Add => Self { numerator: left + right, denominator: common },
            Operator::Subtract => Self { numerator: left - right, denominator: common },
            Operator::Multiply => Self { numerator: &self.numerator * &other.numerator, denominator: common },
            Operator::Divide => Self { numerator: left, denominator: right },
        }
    }

    /// Rounds to 64 significant bits, and a tie to even.
    fn rounded(&self) -> Self {
        let divisor = self.denominator.magnitude();
        let scale = divisor.bits() + 66;
        let scaled = self.numerator.magnitude() << scale;
        let quotient = &scaled / divisor;
        let Some(dropped) = quotient.bits().checked_sub(64).filter(|dropped| *dropped > 0) else {
            return Self { numerator: BigInt::ZERO, denominator: 1.into() };
        };
        let is_tie = &quotient * divisor == scaled && quotient.trailing_zeros() == Some(dropped - 1);
        let rounds_up = quotient.bit(dropped - 1) && (!is_tie || quotient.bit(dropped));
        let magnitude = ((quotient >> dropped) + u8::from(rounds_up)) << dropped;
        let sign = self.numerator.sign() * self.denominator.sign();
        Self { numerator: BigInt::from_biguint(sign, magnitude), denominator: BigInt::from(1) << scale }
    }
}
