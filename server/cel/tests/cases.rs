//! Our outcome for each line of `cases.txt` is the one that kube-apiserver gave.

use countersign_cel::{Program, Scope};
use serde_json::Value;

fn outcome(expression: &str, object: &Value) -> String {
    let Ok(program) = Program::compile(expression, &["object"], &[]) else { return "refused".into() };
    Scope::new(&[("object", object)], &[])
        .evaluate(&program)
        .map_or("error".into(), |value| value.to_string())
}

#[test]
fn outcomes_are_the_api_servers() {
    let object = serde_json::from_str(include_str!("object.json")).unwrap();
    let cases = include_str!("cases.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let wrong: Vec<_> = cases
        .filter_map(|line| {
            let (expected, expression) = line.split_once('\t').unwrap();
            let found = outcome(expression, &object);
            (found != expected).then(|| format!("{expression}: {found}, not {expected}"))
        })
        .collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
