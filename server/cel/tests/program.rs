//! What compiling refuses, what `may_read` sees, and how variables behave.

use countersign_cel::{EvalError, Program, Scope};
use serde_json::json;

#[test]
fn a_refusal_has_a_position() {
    for (source, expected) in [
        ("true &&\n  nobody", "2:3: undeclared reference to 'nobody'"),
        ("'éé' == nobody", "1:9: undeclared reference to 'nobody'"),
        ("object.frob()", "1:12: undeclared reference to 'frob'"),
        ("size()", "1:5: found no matching overload for 'size' with 0 argument(s)"),
        ("variables.b", "1:10: undefined variable 'b'"),
        ("1 +\n)", "2:1: Syntax error"),
    ] {
        let error = Program::compile(source, &["object"], &["a"]).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{source}: {error}");
    }
}

#[test]
fn may_read_follows_the_tree() {
    for (source, at_all, field) in [
        ("request.userInfo.username", true, true),
        ("request['userInfo']", true, true),
        ("request.?userInfo", true, true),
        ("has(request.userInfo)", true, true),
        ("request", true, true),
        ("[request].all(r, r.name == '')", true, true),
        ("request['user' + 'Info']", true, true),
        ("request[request.name]", true, true),
        ("request.all(request, true)", true, true),
        ("[1].all(request, .request.userInfo == 1)", true, true),
        ("request.name + request['operation']", true, false),
        ("has(request.name) && request[?'name'].hasValue()", true, false),
        ("request != null && null == request", true, false),
        ("request.options.userInfo", true, false),
        ("'request.userInfo'", false, false),
        ("[1].all(request, request.userInfo)", false, false),
    ] {
        let program = Program::compile(source, &["request"], &[]).unwrap();
        let found = (program.may_read("request", None), program.may_read("request", Some("userInfo")));
        assert_eq!(found, (at_all, field), "{source}");
    }
}

#[test]
fn the_authorizer_compiles_but_has_no_answer() {
    for source in [
        "authorizer.path('/').check('get').allowed()",
        "authorizer.requestResource.check('get').errored()",
        "authorizer.serviceAccount('a', 'b').group('').resource('pods').subresource('log').check('get').error()",
        "authorizer.group('').resource('pods').namespace('a').name('b').check('get').reason()",
        "authorizer.requestResource.fieldSelector('a=b').labelSelector('a=b').check('list').allowed()",
    ] {
        let program = Program::compile(source, &["authorizer"], &[]).unwrap();
        assert!(program.may_read("authorizer", None));
        assert!(matches!(Scope::new(&[], &[]).evaluate(&program), Err(EvalError::Failed(_))));
    }
}

#[test]
fn variables_are_evaluated_once_and_only_when_used() {
    let names = ["broken", "costly", "circular"];
    let compile = |source| Program::compile(source, &["object"], &names).unwrap();
    let sources = ["object.all(x, x == 0) && 1 / 0 == 1", "object.map(x, x).size()", "variables.circular"];
    let variables: Vec<_> = names.iter().map(|name| name.to_string()).zip(sources.map(compile)).collect();
    let object = json!(vec![0; 5000]);
    let values = [("object", &object)];
    let evaluate = |source| Scope::new(&values, &variables).evaluate(&compile(source));

    assert_eq!(evaluate("true || variables.broken"), Ok(json!(true)));
    // Either would be over the budget if it were evaluated on every turn.
    assert_eq!(evaluate("object.all(x, variables.costly == 5000)"), Ok(json!(true)));
    assert_eq!(
        evaluate("object.all(x, variables.broken)"),
        Err(EvalError::Failed("division by zero".into()))
    );
    assert_eq!(evaluate("has(variables.costly) && variables.?costly.hasValue()"), Ok(json!(true)));
    assert!(evaluate("variables.circular").is_err());
}

#[test]
fn whole_numbers_are_int_and_results_are_json() {
    let object = json!([2.0, 2.5]);
    let program = Program::compile("{'a': [object[0] + 1, object[1], null, 'b']}", &["object"], &[]).unwrap();
    assert_eq!(
        Scope::new(&[("object", &object)], &[]).evaluate(&program),
        Ok(json!({"a": [3, 2.5, null, "b"]}))
    );
}

#[test]
fn a_program_can_be_shared_between_threads() {
    fn shared<T: Send + Sync>() {}
    shared::<Program>();
}
