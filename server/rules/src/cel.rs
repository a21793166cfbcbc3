//! CEL. An expression sees `input`, each of the input's fields by its own name, and `now`.

use std::collections::HashMap;
use std::sync::Arc;

use cel::{Context, Env, ExecutionError, Value, extensions};
use countersign_policy::Ruling;

use crate::squeeze;

pub(crate) fn run(text: &str, input: Option<&str>) -> Result<Ruling, String> {
    let mut env = Env::stdlib().with_optional_support(true);
    for extension in [extensions::strings, extensions::lists, extensions::math, extensions::encoders] {
        env.add_extension(extension).map_err(squeeze)?;
    }
    let program = env.compile(text).map_err(squeeze)?;
    let Some(input) = input else { return Ok(Ruling::Pass) };
    let input: serde_json::Value = serde_json::from_str(input).map_err(squeeze)?;
    let clock = env.compile(&format!("timestamp('{}')", jiff::Timestamp::now())).map_err(squeeze)?;
    let mut context = Context::with_env(Arc::new(env));
    for (name, value) in input.as_object().into_iter().flatten() {
        context.add_variable_from_value(name, convert(value));
    }
    // Added last, so that a statement cannot bring its own.
    context.add_variable_from_value("input", convert(&input));
    context.add_variable_from_value("now", clock.execute(&context).map_err(squeeze)?);
    match program.execute(&context) {
        Ok(Value::Bool(true)) => Ok(Ruling::Pass),
        Ok(Value::Bool(false)) => Ok(Ruling::Fail(String::new())),
        Ok(_) => Err("it must give true or false".to_owned()),
        Err(ExecutionError::NoSuchKey(key)) => Ok(Ruling::Fail(format!("there is no field {key}"))),
        Err(error) => Err(squeeze(error)),
    }
}

/// The crate's own conversion makes whole numbers unsigned, so that `n + 1` fails.
fn convert(value: &serde_json::Value) -> Value {
    use serde_json::Value as Json;
    match value {
        Json::Null => Value::Null,
        Json::Bool(value) => Value::Bool(*value),
        Json::Number(number) => {
            number.as_i64().map_or_else(|| Value::Float(number.as_f64().unwrap_or(f64::NAN)), Value::Int)
        }
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => items.iter().map(convert).collect::<Vec<_>>().into(),
        Json::Object(fields) => fields
            .iter()
            .map(|(name, value)| (name.clone(), convert(value)))
            .collect::<HashMap<_, _>>()
            .into(),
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
        assert_eq!(ruling("predicate.m == 1"), Ok(Ruling::Fail("there is no field m".into())));
        assert!(ruling("predicate.n").is_err());
    }
}
