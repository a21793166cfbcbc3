//! `sprintf` as Go's `fmt` has it. Go never fails: it writes a mistake into the text, as in `%!d(MISSING)`.

use regorus::Value;

use super::Failure::Unsupported;
use super::{Call, Outcome, array_of, pattern, regorus, text_of};

const MAX_WIDTH: usize = 10_000;

/// OPA hands Go a number as a number, and everything else as a string.
enum Argument {
    Integer(i128),
    Float(f64),
    Text(String),
}

/// What stands between a percent sign and its verb.
#[derive(Default)]
struct Format<'a> {
    flags: &'a str,
    width: usize,
    precision: Option<usize>,
}

pub(super) fn sprintf(call: &Call<'_>) -> Outcome {
    let arguments = call.items(1)?.into_iter().map(Argument::new).collect::<Outcome<Vec<_>>>()?;
    let pieces = pattern!(r"(?s)([^%]+)|%([-+# 0]*)([0-9]*)(\.[0-9]*)?(?:\[([0-9]+)\])?(.?)")?;
    let mut result = String::new();
    let mut next = 0;
    let mut is_reordered = false;
    for piece in pieces.captures_iter(call.text(0)?) {
        let part = |index| piece.get(index).map(|part| part.as_str());
        if let Some(literal) = part(1) {
            result += literal;
            continue;
        }
        let format = Format {
            flags: part(2).unwrap_or_default(),
            width: count(part(3).unwrap_or_default())?,
            precision: part(4).map(|digits| count(digits.trim_start_matches('.'))).transpose()?,
        };
        let mut is_bad_index = false;
        if let Some(index) = part(5).map(count).transpose()? {
            is_reordered = true;
            is_bad_index = !(1..=arguments.len()).contains(&index);
            next = if is_bad_index { next } else { index - 1 };
        }
        match (part(6).and_then(|verb| verb.chars().next()), arguments.get(next)) {
            // These take a width from the arguments, or give one after an index.
            (Some('*' | '[' | '.' | '0'..='9'), _) => return Err(Unsupported),
            (None, _) if part(4) == Some(".") => return Err(Unsupported),
            (None, _) => result += "%!(NOVERB)",
            (Some('%'), _) => result.push('%'),
            (Some(verb), _) if is_bad_index => result += &format!("%!{verb}(BADINDEX)"),
            (Some(verb), None) => result += &format!("%!{verb}(MISSING)"),
            (Some(verb), Some(argument)) => {
                result += &format.write(verb, argument)?;
                next += 1;
            }
        }
    }
    if !is_reordered && next < arguments.len() {
        let extra = arguments.iter().skip(next).map(|argument| Format::default().with_type(argument));
        result += &format!("%!(EXTRA {})", extra.collect::<Outcome<Vec<_>>>()?.join(", "));
    }
    Ok(result.into())
}

fn count(digits: &str) -> Outcome<usize> {
    if digits.is_empty() {
        return Ok(0);
    }
    digits.parse().ok().filter(|count| *count <= MAX_WIDTH).ok_or(Unsupported)
}

impl Argument {
    fn new(value: &Value) -> Outcome<Self> {
        Ok(match value {
            Value::Number(number) if number.is_integer() => {
                Self::Integer(number.as_i128().ok_or(Unsupported)?)
            }
            Value::Number(number) => Self::Float(number.as_f64().ok_or(Unsupported)?),
            Value::String(text) => Self::Text(text.to_string()),
            _ => Self::Text(as_rego(value)?),
        })
    }

    fn go_type(&self) -> &'static str {
        match self {
            Self::Integer(_) => "int",
            Self::Float(_) => "float64",
            Self::Text(_) => "string",
        }
    }
}

/// A value as it is written in Rego.
fn as_rego(value: &Value) -> Outcome<String> {
    let list = |items: Vec<&Value>| items.into_iter().map(as_rego).collect::<Outcome<Vec<_>>>();
    Ok(match value {
        Value::String(_) => quote("%q", value.clone())?,
        Value::Number(number) => number.format_decimal(),
        Value::Array(items) => format!("[{}]", list(items.iter().collect())?.join(", ")),
        Value::Set(items) if items.is_empty() => "set()".to_owned(),
        Value::Set(items) => format!("{{{}}}", list(items.iter().collect())?.join(", ")),
        Value::Object(fields) => {
            let fields = fields.iter_sorted().map(|(key, value)| Ok(list(vec![key, value])?.join(": ")));
            format!("{{{}}}", fields.collect::<Outcome<Vec<_>>>()?.join(", "))
        }
        Value::Bool(truth) => truth.to_string(),
        Value::Null | Value::Undefined => "null".to_owned(),
    })
}

/// regorus has Go's table of printable characters, and its `%q` is exact.
fn quote(directive: &str, value: Value) -> Outcome<String> {
    text_of(&regorus("sprintf", &[directive.into(), array_of([value])])?).map(str::to_owned)
}

impl Format<'_> {
    fn write(&self, verb: char, argument: &Argument) -> Outcome<String> {
        // A larger integer reaches Go as a type with a format of its own.
        let is_big = matches!(argument, Argument::Integer(whole) if i64::try_from(*whole).is_err());
        if self.flags.contains('#') || (is_big && !"vd".contains(verb)) {
            return Err(Unsupported);
        }
        let quoting = if self.flags.contains('+') { "%+q" } else { "%q" };
        Ok(match (verb, argument) {
            ('T', _) => self.pad(&self.truncate(argument.go_type())),
            ('v' | 's', Argument::Text(text)) => self.pad(&self.truncate(text)),
            ('q', Argument::Text(text)) => self.pad(&quote(quoting, self.truncate(text).into())?),
            ('x' | 'X', Argument::Text(_)) if self.precision.is_some() || self.flags.contains(' ') => {
                return Err(Unsupported);
            }
            ('x', Argument::Text(text)) => self.pad(&hex::encode(text)),
            ('X', Argument::Text(text)) => self.pad(&hex::encode_upper(text)),
            ('v' | 'd' | 'b' | 'o' | 'x' | 'X', Argument::Integer(whole)) => self.integer(verb, *whole),
            ('q', Argument::Integer(whole)) => self.pad(&quote(quoting, (*whole).into())?),
            ('c', Argument::Integer(whole)) => {
                let character = u32::try_from(*whole).ok().and_then(char::from_u32);
                self.pad(&character.unwrap_or(char::REPLACEMENT_CHARACTER).to_string())
            }
            ('v' | 'e' | 'E' | 'f' | 'F' | 'g' | 'G', Argument::Float(float)) => self.float(verb, *float)?,
            ('O' | 'U', Argument::Integer(_)) | ('b' | 'x' | 'X', Argument::Float(_)) => {
                return Err(Unsupported);
            }
            _ if self.flags.contains('+') => return Err(Unsupported),
            _ => format!("%!{verb}({})", self.with_type(argument)?),
        })
    }

    fn with_type(&self, argument: &Argument) -> Outcome<String> {
        Ok(format!("{}={}", argument.go_type(), self.write('v', argument)?))
    }

    fn integer(&self, verb: char, whole: i128) -> String {
        let magnitude = whole.unsigned_abs();
        let digits = match verb {
            'b' => format!("{magnitude:b}"),
            'o' => format!("{magnitude:o}"),
            'x' => format!("{magnitude:x}"),
            'X' => format!("{magnitude:X}"),
            _ => magnitude.to_string(),
        };
        match self.precision {
            None => self.signed(verb, whole < 0, &digits),
            Some(0) if whole == 0 => " ".repeat(self.width),
            Some(precision) => {
                let flags = self.flags.replace('0', "");
                Format { flags: &flags, ..*self }.signed(verb, whole < 0, &format!("{digits:0>precision$}"))
            }
        }
    }

    fn float(&self, verb: char, float: f64) -> Outcome<String> {
        let magnitude = float.abs();
        let places = self.precision.unwrap_or(6);
        let digits = match verb {
            'f' | 'F' => format!("{magnitude:.places$}"),
            'e' | 'E' => with_go_exponent(&format!("{magnitude:.places$e}"))?,
            _ => self.general(magnitude)?,
        };
        let digits = if verb.is_uppercase() { digits.to_uppercase() } else { digits };
        Ok(self.signed(verb, float < 0.0, &digits))
    }

    /// Go's `%g`, which has an exponent only for a large or a small number.
    fn general(&self, magnitude: f64) -> Outcome<String> {
        let significant = self.precision.map(|precision| precision.max(1));
        let rounded: f64 = match significant {
            Some(digits) => format!("{magnitude:.*e}", digits - 1).parse().or(Err(Unsupported))?,
            None => magnitude,
        };
        if significant.is_some_and(|digits| digits > 15) {
            return Err(Unsupported);
        }
        let limit = 10_f64.powi(significant.map_or(Ok(6), i32::try_from).or(Err(Unsupported))?);
        if (1e-4..limit).contains(&rounded) {
            return Ok(rounded.to_string());
        }
        with_go_exponent(&format!("{rounded:e}"))
    }

    fn signed(&self, verb: char, is_negative: bool, digits: &str) -> String {
        let sign = if is_negative {
            "-"
        } else if self.flags.contains('+') && verb != 'v' {
            "+"
        } else if self.flags.contains(' ') {
            " "
        } else {
            ""
        };
        if self.flags.contains('0') && !self.flags.contains('-') {
            let width = self.width.saturating_sub(sign.len());
            return format!("{sign}{digits:0>width$}");
        }
        self.pad(&format!("{sign}{digits}"))
    }

    fn truncate(&self, text: &str) -> String {
        text.chars().take(self.precision.unwrap_or(usize::MAX)).collect()
    }

    fn pad(&self, text: &str) -> String {
        let width = self.width;
        if self.flags.contains('-') {
            format!("{text:<width$}")
        } else if self.flags.contains('0') {
            format!("{text:0>width$}")
        } else {
            format!("{text:>width$}")
        }
    }
}

/// Go writes an exponent with its sign and at least two digits.
fn with_go_exponent(scientific: &str) -> Outcome<String> {
    let (mantissa, exponent) = scientific.split_once('e').ok_or(Unsupported)?;
    Ok(format!("{mantissa}e{:+03}", exponent.parse::<i32>().or(Err(Unsupported))?))
}
