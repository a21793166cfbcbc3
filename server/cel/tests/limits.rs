//! No expression runs away with time, memory or the stack. Tests run on stacks of 2 MiB.
#![cfg(test)]

use countersign_cel::{EvalError, Program, Scope};
use serde_json::{Value, json};

fn evaluate(source: &str) -> Result<Value, EvalError> {
    let object = json!((0..5000).collect::<Vec<_>>());
    Scope::new(&[("object", &object)], &[]).evaluate(&Program::compile(source, &["object"], &[]).unwrap())
}

/// Evaluates the last of many variables, each made from the one before, which `step` calls `$`.
fn chain(first: &str, step: &str, count: usize) -> Result<Value, EvalError> {
    let mut variables = vec![("v0".to_string(), Program::compile(first, &[], &[]).unwrap())];
    for index in 0..count {
        let before = format!("v{index}");
        let program = Program::compile(&step.replace('$', &format!("variables.{before}")), &[], &[&before]);
        variables.push((format!("v{}", index + 1), program.unwrap()));
    }
    Scope::new(&[], &variables).evaluate(&variables[count].1)
}

#[test]
fn a_triple_loop_is_stopped_and_nothing_absorbs_that() {
    let source = "object.all(a, object.all(b, object.all(c, a + b + c >= 0))) || true";
    assert_eq!(evaluate(source), Err(EvalError::OverBudget));
}

#[test]
fn doubling_is_stopped() {
    assert_eq!(chain("'ab'", "$ + $", 60), Err(EvalError::OverBudget));
    assert_eq!(chain("[1]", "$ + $", 60), Err(EvalError::OverBudget));
    assert_eq!(chain("'ab'", "$.replace('', $)", 60), Err(EvalError::OverBudget));
}

#[test]
fn shared_values_are_charged_at_their_full_size() {
    let huge = format!("[1]{}", ".map(x, [x, x])".repeat(60));
    for source in [format!("{huge} == {huge}"), format!("'%s'.format([{huge}])"), huge] {
        assert_eq!(evaluate(&source), Err(EvalError::OverBudget));
    }
}

#[test]
fn long_loops_within_the_servers_limit_complete() {
    assert_eq!(evaluate("object.map(x, x * 2).filter(x, x % 4 == 0).size()"), Ok(json!(2500)));
    assert_eq!(evaluate("object.filter(a, a < 38).all(a, object.all(b, b >= 0))"), Ok(json!(true)));
}

#[test]
fn a_scope_has_a_budget_of_its_own() {
    let object = json!("a".repeat(1 << 20));
    let values = [("object", &object)];
    let scope = Scope::new(&values, &[]);
    let program = Program::compile("object + object != ''", &["object"], &[]).unwrap();
    let completed = (0..1000).take_while(|_| scope.evaluate(&program).is_ok()).count();
    assert!((100..1000).contains(&completed), "{completed}");
}

#[test]
fn deep_nesting_is_refused() {
    let nested = |open: &str, close: &str, n| format!("{}1{}", open.repeat(n), close.repeat(n));
    for (open, close) in [
        ("(", ")"),
        ("[", "]"),
        ("{1:", "}"),
        ("dyn(", ")"),
        ("", "+1"),
        ("", ".a"),
        ("true?1:", ""),
        ("(", ""),
    ] {
        assert!(Program::compile(&nested(open, close, 10_000), &[], &[]).is_err(), "{open}1{close}");
    }
    assert_eq!(evaluate(&nested("dyn(", ")", 240)), Ok(json!(1)));
    assert_eq!(evaluate(&nested("", "+1", 240)), Ok(json!(241)));
    assert_eq!(evaluate(&vec!["true"; 2000].join(" && ")), Ok(json!(true)));
}

#[test]
fn depth_through_variables_or_values_is_an_error() {
    for step in ["$ + 1", "[1].map(x, $)[0]", "[1].all(x, $)", "{1: $}", "$"] {
        assert!(matches!(chain("1", step, 500), Err(EvalError::Failed(_))), "{step}");
    }
    assert!(matches!(evaluate(&format!("[1]{}", ".map(x, [[[x]]])".repeat(100))), Err(EvalError::Failed(_))));
}

#[test]
fn deep_work_fits_the_stack_at_the_deepest_point() {
    let pattern = format!("'a'.matches('' + '{}a{}')", "(b|".repeat(20), ")*".repeat(20));
    let value = format!("[1]{}", ".map(x, [[[[[[[[[[x]]]]]]]]]])".repeat(12));
    for deepest in [pattern, format!("{value} == {value}"), format!("'%s'.format({value}) != ''")] {
        assert_eq!(chain(&deepest, "[1].all(x, $)", 185), Ok(json!(true)));
    }
}
