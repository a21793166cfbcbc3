//! Rego, as cosign asks it: `data.sigstore.isCompliant`.

use countersign_policy::Ruling;
use regorus::Engine;
use regorus::unstable::{BUILTINS, Lexer, Source, TokenKind};
use serde::Deserialize;
use serde_json::Value;

use crate::squeeze;

const FILE: &str = "rule";
const PACKAGE: &str = "data.sigstore";
const RULE: &str = "isCompliant";
const FORBIDDEN: [&str; 3] = ["http.send", "net.lookup_ip_addr", "opa.runtime"];
/// What else may stand before a parenthesis.
const NOT_FUNCTIONS: [&str; 6] = ["data", "if", "in", "not", "print", "set"];

/// One element of `isCompliant` where that is a set.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Response {
    result: bool,
    error: String,
    warning: String,
}

pub(crate) fn run(text: &str, input: Option<&str>) -> Result<Ruling, String> {
    let mut engine = load(text)?;
    let Some(input) = input else { return Ok(Ruling::Pass) };
    engine.set_input_json(input).map_err(squeeze)?;
    let answer = engine.eval_rule(format!("{PACKAGE}.{RULE}")).map_err(squeeze)?;
    Ok(match serde_json::to_value(answer).map_err(squeeze)? {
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

/// Reads the older syntax, which cosign takes, or else the newer one.
fn load(text: &str) -> Result<Engine, String> {
    let parse = |is_old: bool| {
        let mut engine = Engine::new();
        engine.set_rego_v0(is_old);
        // As in OPA, a built-in function that fails leaves its rule undefined.
        engine.set_strict_builtin_errors(false);
        engine.add_policy(FILE.to_owned(), text.to_owned()).map(|package| (engine, package)).map_err(squeeze)
    };
    // In the older syntax `isCompliant if { false }` is two rules, and the first is true.
    let is_misread = |engine: &Engine| {
        ["if", "contains"]
            .into_iter()
            .any(|word| engine.has_declared_rule_rooted_at(FILE, word).unwrap_or(false))
    };
    let (mut engine, package) = match parse(true) {
        Ok((engine, _)) if is_misread(&engine) => parse(false)?,
        Ok(loaded) => loaded,
        Err(cause) => parse(false).map_err(|_| cause)?,
    };
    if package != PACKAGE || !engine.has_declared_rule_rooted_at(FILE, RULE).unwrap_or(false) {
        return Err(format!("it must have `package sigstore` and a rule named {RULE}"));
    }
    check_calls(text, &engine)?;
    engine.compile_with_entrypoint(&format!("{PACKAGE}.{RULE}").into()).map_err(squeeze)?;
    Ok(engine)
}

/// The evaluator would miss a function that it lacks until some input reached the call.
fn check_calls(text: &str, engine: &Engine) -> Result<(), String> {
    let source = Source::from_contents(FILE.to_owned(), text.to_owned()).map_err(squeeze)?;
    let (mut lexer, mut path, mut end) = (Lexer::new(&source), String::new(), 0);
    loop {
        let token = lexer.next_token().map_err(squeeze)?;
        if std::mem::replace(&mut end, token.1.end) != token.1.start {
            path.clear();
        }
        match (token.0, token.1.text()) {
            (TokenKind::Eof, _) => return Ok(()),
            (TokenKind::Ident, part) | (TokenKind::Symbol, part @ ".") => path.push_str(part),
            (TokenKind::Symbol, "(") if !path.is_empty() && !is_callable(&path, engine) => {
                return Err(format!("the function {path} is not available; remove the call"));
            }
            _ => path.clear(),
        }
    }
}

fn is_callable(path: &str, engine: &Engine) -> bool {
    let root = path.split('.').next().unwrap_or_default();
    let is_known = BUILTINS.contains_key(path)
        || NOT_FUNCTIONS.contains(&root)
        || engine.has_declared_rule_rooted_at(FILE, root).unwrap_or(false);
    is_known && !FORBIDDEN.contains(&path)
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
