//! CEL, with Kubernetes' libraries. An expression sees `input`, the input's usual fields by name, and `now`.

use countersign_cel::{EvalError, Program, Scope};
use countersign_policy::Ruling;
use serde_json::Value;

use crate::{INPUT_FIELDS, squeeze};

/// The interpreter's errors may quote the input, which may hold secrets. Only these words of them are shown.
const KNOWN_CAUSES: [&str; 20] = [
    "no such overload",
    "index out of bounds",
    "index out of range",
    "division by zero",
    "modulus by zero",
    "integer overflow",
    "timestamp overflow",
    "type conversion error",
    "error parsing regexp",
    "error during formatting",
    "called on empty list",
    "optional.none() dereference",
    "expected iterable type",
    "nested too deeply",
    "unknown time zone",
    "not a timestamp",
    "not a duration",
    "not a version",
    "not an IP address",
    "not a CIDR range",
];

pub(crate) fn run(text: &str, input: Option<&str>) -> Result<Ruling, String> {
    let names = [&INPUT_FIELDS[..], &["input", "now"]].concat();
    Program::compile(text, &names, &[]).map_err(squeeze)?;
    let Some(input) = input else { return Ok(Ruling::Pass) };
    let input: Value =
        serde_json::from_str(input).or(Err("its input is not JSON, or is nested too deeply"))?;
    // JSON has no timestamps, so a comprehension of one item binds it.
    let with_clock = format!("[timestamp('{}')].map(now, {text}\n)[0]", jiff::Timestamp::now());
    let program = Program::compile(&with_clock, &names, &[]).map_err(squeeze)?;
    let values: Vec<_> = INPUT_FIELDS
        .iter()
        .map(|name| (*name, input.get(name).unwrap_or(&Value::Null)))
        .chain([("input", &input)])
        .collect();
    match Scope::new(&values, &[]).evaluate(&program) {
        Ok(Value::Bool(true)) => Ok(Ruling::Pass),
        Ok(Value::Bool(false)) => Ok(Ruling::Fail(String::new())),
        Ok(_) => Err("it must give true or false".to_owned()),
        Err(EvalError::Failed(cause)) => without_values(&cause, text),
        Err(error @ EvalError::OverBudget) => Err(squeeze(error)),
    }
}

fn without_values(cause: &str, text: &str) -> Result<Ruling, String> {
    if let Some(key) = cause.strip_prefix("no such key: ") {
        // A key that the rule does not spell out came from the input.
        return Ok(Ruling::Fail(if text.contains(key) { cause } else { "no such key" }.to_owned()));
    }
    let known = KNOWN_CAUSES.into_iter().find(|known| cause.contains(known));
    Err(known.unwrap_or("a function cannot use its arguments").to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expression_sees_the_input_and_the_real_time() {
        let ruling = |text| run(text, Some(r#"{"predicate": {"n": 1}, "now": "2001-01-01T00:00:00Z"}"#));
        assert_eq!(ruling("predicate.n + 1 == 2 && input.predicate.n == 1"), Ok(Ruling::Pass));
        assert_eq!(ruling("now > timestamp('2020-01-01T00:00:00Z')"), Ok(Ruling::Pass));
        assert_eq!(ruling("predicate.m == 1"), Ok(Ruling::Fail("no such key: m".into())));
        assert!(ruling("predicate.n").is_err());
    }
}
