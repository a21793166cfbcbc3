//! Rego, as cosign asks it: `data.sigstore.isCompliant`.

mod builtins;
mod calls;
mod negations;
mod operators;
mod reach;
mod safety;
mod syntax;
mod types;

use countersign_policy::Ruling;
use regorus::Engine;
use regorus::unstable::{Module, Ref};
use serde::Deserialize;
use serde_json::Value;

use crate::squeeze;

const FILE: &str = "rule";
const PACKAGE: &str = "data.sigstore";
const RULE: &str = "isCompliant";

/// One element of `isCompliant` where that is a set.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Response {
    result: bool,
    error: String,
    warning: String,
}

/// With no input, the rule is only checked.
pub(crate) fn run(text: &str, input: Option<&str>) -> Result<Ruling, String> {
    let module = check(text, input.is_none())?;
    let as_in_opa = with_opa_negations(text, &module)?;
    let ruling = evaluate(&as_in_opa, input)?;
    if ruling != Ruling::Pass || as_in_opa == text {
        return Ok(ruling);
    }
    // In OPA's reading a `deny` rule with `not input.absent > 0` does not fire. As it is written it
    // does, and its author may rely on that, so both readings must pass.
    evaluate(text, input)
}

/// Compiles the text with OPA's operators and functions, and runs it if there is an input.
fn evaluate(text: &str, input: Option<&str>) -> Result<Ruling, String> {
    let unsupported = builtins::FirstUnsupported::default();
    let module = module_of(&mut parse(text)?)?;
    let mut engine = parse(&operators::as_calls(text, &module)?)?;
    builtins::install(&mut engine, &unsupported).map_err(squeeze)?;
    engine.compile_with_entrypoint(&format!("{PACKAGE}.{RULE}").into()).map_err(squeeze)?;
    let Some(input) = input else { return Ok(Ruling::Pass) };
    engine.set_input_json(input).map_err(|_| "its input is not JSON, or is nested too deeply")?;
    let answer = engine.eval_rule(format!("{PACKAGE}.{RULE}"));
    // regorus drops an error in a few places, so the record counts even where there is an answer.
    let answer = match (answer, unsupported.get().copied()) {
        (Ok(answer), None) => answer,
        (Ok(_), name) => return Err(describe("", text, name)),
        (Err(error), name) => return Err(describe(&error.to_string(), text, name)),
    };
    Ok(match serde_json::to_value(answer).unwrap_or_default() {
        Value::Bool(true) => Ruling::Pass,
        Value::Array(items) => {
            let responses: Vec<Response> =
                items.into_iter().filter_map(|item| serde_json::from_value(item).ok()).collect();
            if responses.iter().any(|response| response.result && response.warning.is_empty()) {
                return Ok(Ruling::Pass);
            }
            let words = responses.into_iter().flat_map(|response| [response.error, response.warning]);
            Ruling::Fail(words.filter(|words| !words.is_empty()).collect::<Vec<_>>().join("; "))
        }
        _ => Ruling::Fail(String::new()),
    })
}

/// Refuses what OPA would not compile. A new rule is checked whole. In one that is being evaluated, and
/// may have been stored by an older version, only the parts that bear on the verdict are.
fn check(text: &str, is_new: bool) -> Result<Ref<Module>, String> {
    let mut written = parse(text)?;
    let module = module_of(&mut written)?;
    let is_declared = |name: &str| written.has_declared_rule_rooted_at(FILE, name).unwrap_or(false);
    if written.get_packages().map_err(squeeze)? != [PACKAGE] || !is_declared(RULE) {
        return Err(format!("it must have `package sigstore` and a rule named {RULE}"));
    }
    calls::check(text, &is_declared)?;
    let rules = if is_new { reach::all_rules(&module) } else { reach::rules_behind(&module, RULE) };
    types::check(&module, &rules, &is_declared)?;
    safety::check(&module, &rules)?;
    Ok(module)
}

fn with_opa_negations(text: &str, module: &Ref<Module>) -> Result<String, String> {
    let mut text = text.to_owned();
    let mut module = module.clone();
    let mut round = 0;
    while let Some(rewritten) = negations::move_operands(&text, &module, round)? {
        module = module_of(&mut parse(&rewritten)?)?;
        text = rewritten;
        round += 1;
    }
    Ok(text)
}

fn module_of(engine: &mut Engine) -> Result<Ref<Module>, String> {
    engine.get_modules().first().cloned().ok_or_else(|| "it is empty".to_owned())
}

/// Reads the older syntax, which cosign takes, or else the newer one.
fn parse(text: &str) -> Result<Engine, String> {
    let parse_as = |is_old: bool| {
        let mut engine = Engine::new();
        engine.set_rego_v0(is_old);
        // An error ends the evaluation. Where OPA would go on, our built-in functions give no error.
        engine.set_strict_builtin_errors(true);
        engine.add_policy(FILE.to_owned(), text.to_owned()).map(|_| engine).map_err(squeeze)
    };
    // In the older syntax `isCompliant if { false }` is two rules, and the first is true.
    let is_misread = |engine: &Engine| {
        ["if", "contains"]
            .into_iter()
            .any(|word| engine.has_declared_rule_rooted_at(FILE, word).unwrap_or(false))
    };
    match parse_as(true) {
        Ok(engine) if is_misread(&engine) => parse_as(false),
        Ok(engine) => Ok(engine),
        Err(cause) => parse_as(false).map_err(|_| cause),
    }
}

/// regorus quotes the values that it failed on, so only the line and the kind of error are kept.
fn describe(said: &str, text: &str, unsupported: Option<&str>) -> String {
    let cause = match unsupported {
        Some(name) => format!(
            "{name} cannot give OPA's answer for these arguments; check them first, or use another function"
        ),
        None if said.contains("multiple") || said.contains("conflict") => {
            "a rule or function gives more than one value; make its definitions exclude each other".to_owned()
        }
        None => "an expression cannot be evaluated; check its variables and functions".to_owned(),
    };
    let position = said.split_once(&format!("--> {FILE}:")).and_then(|(_, rest)| rest.split_once(':'));
    match position.and_then(|(line, _)| line.parse::<usize>().ok()) {
        Some(line) if line <= text.lines().count() => format!("on line {line}, {cause}"),
        _ => cause,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ruling(body: &str) -> Result<Ruling, String> {
        run(&format!("package sigstore\n{body}"), Some(r#"{"n": 1}"#))
    }

    #[test]
    fn both_syntaxes_pass_and_fail() {
        for form in [
            "isCompliant { input.n == N }",
            "default isCompliant = false\nisCompliant { input.n == N }",
            "isCompliant if { input.n == N }",
            "isCompliant if input.n == N",
            "isCompliant := true if { input.n == N }",
            "import rego.v1\nisCompliant if { input.n == N }",
            "import future.keywords.if\nisCompliant if { input.n == N }",
            "isCompliant[r] { r := {\"result\": input.n == N} }",
            "isCompliant contains r if { r := {\"result\": input.n == N} }",
        ] {
            assert_eq!(ruling(&form.replace('N', "1")), Ok(Ruling::Pass), "{form}");
            assert_eq!(ruling(&form.replace('N', "2")), Ok(Ruling::Fail(String::new())), "{form}");
        }
    }

    #[test]
    fn a_response_gives_its_own_words() {
        assert_eq!(
            ruling(r#"isCompliant[r] { r := {"result": false, "error": "too old"} }"#),
            Ok(Ruling::Fail("too old".into()))
        );
        assert_eq!(
            ruling(r#"isCompliant[r] { r := {"result": true, "warning": "hm"} }"#),
            Ok(Ruling::Fail("hm".into()))
        );
    }

    #[test]
    fn the_network_and_a_missing_rule_are_refused() {
        assert!(ruling("isCompliant { http.send({}) }").unwrap_err().contains("http.send is not available"));
        assert_eq!(ruling(r#"isCompliant { "http.send(" != "" }"#), Ok(Ruling::Pass));
        assert!(ruling("allow { true }").unwrap_err().contains("isCompliant"));
    }
}
