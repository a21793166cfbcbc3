//! CEL, with Kubernetes' libraries. An expression sees `input`, the input's usual fields by name, and `now`.

use countersign_cel::{EvalError, Program, Scope};
use countersign_policy::Ruling;
use serde_json::Value;

use crate::squeeze;

/// Of a statement, and then of a policy's result.
const FIELDS: [&str; 8] =
    ["subject", "predicateType", "predicate", "authorityMatches", "config", "typemeta", "metadata", "spec"];

pub(crate) fn run(text: &str, input: Option<&str>) -> Result<Ruling, String> {
    let names = [&FIELDS[..], &["input", "now"]].concat();
    Program::compile(text, &names, &[]).map_err(squeeze)?;
    let Some(input) = input else { return Ok(Ruling::Pass) };
    let input: Value = serde_json::from_str(input).map_err(squeeze)?;
    // JSON has no timestamps, so a comprehension of one item binds it.
    let with_clock = format!("[timestamp('{}')].map(now, {text}\n)[0]", jiff::Timestamp::now());
    let program = Program::compile(&with_clock, &names, &[]).map_err(squeeze)?;
    let values: Vec<_> = FIELDS
        .iter()
        .map(|name| (*name, input.get(name).unwrap_or(&Value::Null)))
        .chain([("input", &input)])
        .collect();
    match Scope::new(&values, &[]).evaluate(&program) {
        Ok(Value::Bool(true)) => Ok(Ruling::Pass),
        Ok(Value::Bool(false)) => Ok(Ruling::Fail(String::new())),
        Ok(_) => Err("it must give true or false".to_owned()),
        Err(EvalError::Failed(cause)) if cause.starts_with("no such key") => Ok(Ruling::Fail(cause)),
        Err(error) => Err(squeeze(error)),
    }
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
