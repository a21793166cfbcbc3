//! Rego's built-in functions, as OPA has them.
//!
//! In OPA a function that fails leaves its expression undefined, so a `deny` rule that calls it
//! vanishes. That is safe only where OPA fails too. Every call therefore goes through [`table`], and
//! gives OPA's value, or is undefined as in OPA, or ends the evaluation with an error.

mod arithmetic;
mod encoding;
mod glob;
mod json;
mod network;
mod numbers;
mod objects;
mod older;
mod patterns;
mod sprintf;
mod strings;
mod table;
mod time;
mod value_type;
mod versions;
mod yaml;

use std::sync::{Arc, OnceLock};

use regorus::unstable::{BUILTINS, Expr, Ref, Source, Span};
use regorus::{Engine, Value};

pub(super) use value_type::Type;

/// These cannot fail, and regorus gives them special care: one is read once, and the other iterates.
const LEFT_TO_REGORUS: [&str; 2] = ["time.now_ns", "walk"];

/// The name of the first function that gave [`Failure::Unsupported`] in an evaluation.
pub(super) type FirstUnsupported = Arc<OnceLock<&'static str>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Failure {
    /// OPA fails on these arguments too. The differential test must have a case for each use.
    Undefined,
    /// OPA may have an answer, and we cannot be sure to give the same.
    Unsupported,
}

type Outcome<T = Value> = Result<T, Failure>;

pub(super) struct Builtin {
    name: &'static str,
    pub(super) parameters: &'static [Type],
    pub(super) result: Type,
    run: fn(&Call<'_>) -> Outcome,
}

/// A call whose arguments have the types that the function asks for.
struct Call<'a> {
    name: &'static str,
    arguments: &'a [Value],
}

pub(super) fn find(name: &str) -> Option<&'static Builtin> {
    table::BUILTINS.iter().find(|builtin| builtin.name == name)
}

pub(super) fn exists(name: &str) -> bool {
    LEFT_TO_REGORUS.contains(&name) || find(name).is_some()
}

/// Puts our functions in the place of those of regorus.
pub(super) fn install(engine: &mut Engine, unsupported: &FirstUnsupported) -> anyhow::Result<()> {
    for builtin in table::BUILTINS {
        let unsupported = Arc::clone(unsupported);
        let extension = move |arguments: Vec<Value>| match builtin.call(&arguments) {
            Ok(value) => Ok(value),
            Err(Failure::Undefined) => Ok(Value::Undefined),
            Err(Failure::Unsupported) => {
                unsupported.get_or_init(|| builtin.shown_name());
                anyhow::bail!("unsupported arguments")
            }
        };
        let arity = u8::try_from(builtin.parameters.len())?;
        engine.add_extension(builtin.name.to_owned(), arity, Box::new(extension))?;
    }
    Ok(())
}

impl Builtin {
    /// An operator is shown by OPA's name for it, such as `plus`.
    pub(super) fn shown_name(&self) -> &'static str {
        self.name.trim_start_matches('_')
    }

    fn call(&self, arguments: &[Value]) -> Outcome {
        if !self.parameters.iter().zip(arguments).all(|(wanted, argument)| wanted.admits(argument)) {
            return Err(Failure::Undefined);
        }
        (self.run)(&Call { name: self.name, arguments })
    }
}

impl<'a> Call<'a> {
    fn value(&self, index: usize) -> Outcome<&'a Value> {
        self.arguments.get(index).ok_or(Failure::Unsupported)
    }

    fn text(&self, index: usize) -> Outcome<&'a str> {
        text_of(self.value(index)?)
    }

    fn integer(&self, index: usize) -> Outcome<i64> {
        self.value(index)?.as_i64().or(Err(Failure::Unsupported))
    }

    fn items(&self, index: usize) -> Outcome<Vec<&'a Value>> {
        Ok(items_of(self.value(index)?))
    }
}

fn text_of(value: &Value) -> Outcome<&str> {
    value.as_string().map(|text| &**text).or(Err(Failure::Unsupported))
}

/// The items of an array or a set. Any other value has none.
fn items_of(value: &Value) -> Vec<&Value> {
    match value {
        Value::Array(items) => items.iter().collect(),
        Value::Set(items) => items.iter().collect(),
        _ => Vec::new(),
    }
}

fn array_of<T: Into<Value>>(items: impl IntoIterator<Item = T>) -> Value {
    items.into_iter().map(Into::into).collect::<Vec<Value>>().into()
}

/// Leaves the call to regorus.
fn delegate(call: &Call<'_>) -> Outcome {
    regorus(call.name, call.arguments)
}

/// Calls a function of regorus. That it has no answer says nothing of OPA.
fn regorus(name: &str, arguments: &[Value]) -> Outcome {
    let (function, _) = BUILTINS.get(name).ok_or(Failure::Unsupported)?;
    // The function wants a place in a source file for each argument, but only for its error messages.
    let source = Source::from_contents(String::new(), "_".to_owned()).or(Err(Failure::Unsupported))?;
    let span = Span { source, line: 1, col: 1, start: 0, end: 1 };
    let place = Ref::new(Expr::Null { span: span.clone(), value: Value::Null, eidx: 0 });
    match function(&span, &vec![place; arguments.len()], arguments, true) {
        Ok(Value::Undefined) | Err(_) => Err(Failure::Unsupported),
        Ok(value) => Ok(value),
    }
}

/// A fixed pattern, compiled when it is first used.
macro_rules! pattern {
    ($source:expr) => {{
        static COMPILED: std::sync::LazyLock<Option<regex::Regex>> =
            std::sync::LazyLock::new(|| regex::Regex::new($source).ok());
        COMPILED.as_ref().ok_or($crate::rego::builtins::Failure::Unsupported)
    }};
}
use pattern;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_function_of_regorus_escapes_the_table() {
        for (name, (_, arity)) in BUILTINS.iter().filter(|(name, _)| !name.starts_with("__")) {
            assert!(exists(name), "{name}");
            assert!(find(name).is_none_or(|ours| ours.parameters.len() == usize::from(*arity)), "{name}");
        }
    }
}
