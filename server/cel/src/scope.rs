//! What the expressions of one policy share for one request: inputs, variables and a budget.

use std::cell::{Cell, OnceCell};

use serde_json::Value as Json;

use crate::budget::{Budget, MAX_VALUE_DEPTH};
use crate::error::{EvalError, Outcome, fail};
use crate::evaluate::Evaluation;
use crate::pattern::Patterns;
use crate::program::Program;
use crate::value::Value;

/// The values that expressions see.
pub struct Scope<'a> {
    values: &'a [(&'a str, &'a Json)],
    variables: Vec<Variable<'a>>,
    pub(crate) budget: Budget,
    pub(crate) patterns: Patterns,
    pub(crate) depth: Cell<usize>,
}

struct Variable<'a> {
    name: &'a str,
    program: &'a Program,
    started: Cell<bool>,
    outcome: OnceCell<Outcome<Value<'a>>>,
}

impl<'a> Scope<'a> {
    /// JSON whole numbers are int, others double. Each variable is evaluated at most once, on
    /// first use; its error is kept too.
    pub fn new(values: &'a [(&'a str, &'a Json)], variables: &'a [(String, Program)]) -> Self {
        let variables = variables
            .iter()
            .map(|(name, program)| Variable {
                name,
                program,
                started: Cell::new(false),
                outcome: OnceCell::new(),
            })
            .collect();
        Self { values, variables, budget: Budget::new(), patterns: Patterns::default(), depth: Cell::new(0) }
    }

    /// Each call may cost about what Kubernetes allows one expression, and all calls on one scope
    /// ten times that. A result that JSON cannot hold, such as a duration, is an error.
    pub fn evaluate(&self, program: &Program) -> Result<Json, EvalError> {
        Ok(self.budget.expression(|| self.json(&Evaluation::new(self).value(&program.root)?, 0))?)
    }

    pub(crate) fn named(&self, name: &str) -> Outcome<Value<'a>> {
        match self.values.iter().find(|(known, _)| *known == name) {
            Some((_, json)) => Ok(Value::from_json(json)),
            None => fail(format!("no such attribute(s): {name}")),
        }
    }

    pub(crate) fn variable(&self, name: &str) -> Outcome<Value<'a>> {
        let Some(variable) = self.variables.iter().find(|variable| variable.name == name) else {
            return fail(format!("no such key: {name}"));
        };
        if let Some(outcome) = variable.outcome.get() {
            return outcome.clone();
        }
        if variable.started.replace(true) {
            return fail(format!("variable '{name}' refers to itself"));
        }
        let outcome = self.budget.expression(|| Evaluation::new(self).value(&variable.program.root));
        variable.outcome.get_or_init(|| outcome).clone()
    }

    fn json(&self, value: &Value, depth: usize) -> Outcome<Json> {
        self.budget.step()?;
        self.budget.text(value.byte_len())?;
        Ok(match value {
            _ if depth > MAX_VALUE_DEPTH => return fail("value is nested too deeply"),
            Value::Null => Json::Null,
            Value::Bool(value) => Json::from(*value),
            Value::Int(n) => Json::from(*n),
            Value::Uint(n) => Json::from(*n),
            Value::Double(n) if n.is_finite() => Json::from(*n),
            Value::Str(text) => Json::from(&**text),
            Value::List(list) => {
                list.iter().map(|item| self.json(&item, depth + 1)).collect::<Outcome<_>>()?
            }
            Value::Map(map) => {
                let mut fields = serde_json::Map::new();
                for (key, item) in map.iter() {
                    let name = match self.json(&key, depth)? {
                        Json::String(name) => name,
                        other => other.to_string(),
                    };
                    fields.insert(name, self.json(&item, depth + 1)?);
                }
                Json::Object(fields)
            }
            other => return fail(format!("unsupported result of type {}", other.type_name())),
        })
    }
}
