//! Gives the same Rego rules to the OPA inside cosign and to our evaluator.

use super::*;

const CASES: &str = "testbed/tests/e2e/rules/rego_cases.txt";
/// `d` hides a value's type from OPA's compiler, as reading it from the input would.
const HELPERS: &str = r#"import future.keywords
d(x) := x
odd := [null, true, 2, 1.5, "a", [], ["a"], [1], {"a": 1}, {"a"}, {1}]
"#;

struct Opa {
    image: Image,
    _store: Store,
}

impl Opa {
    fn start() -> Self {
        let store = Store::start();
        Self { image: scanned(&store, &json!({})), _store: store }
    }

    fn verify(&self, rules: &str) -> Output {
        let folder = scratch_dir("opa").unwrap();
        let file = folder.path().join("rule.rego");
        std::fs::write(&file, format!("package signature\n{HELPERS}{rules}")).unwrap();
        let policy = format!("--policy={}", file.display());
        let arguments =
            ["verify-attestation", "--key=cosign.pub", "--insecure-ignore-tlog", "--type", SCAN, &policy];
        RELEASE.verify(&arguments, &self.image, Legacy, &SIGSTORE.trusted_root()).unwrap()
    }

    /// Returns each term's value as Rego text. cosign quotes an `allow` that is not true.
    fn values(&self, rules: &str, terms: &[String]) -> Vec<String> {
        let written: Vec<_> =
            terms.iter().map(|term| format!("hex.encode(sprintf(\"%v\", [{term}]))")).collect();
        let allow =
            format!("allow := concat(\"\", [\"<<\", concat(\",\", [{}]), \">>\"])", written.join(",\n"));
        let said = self.verify(&format!("{rules}\n{allow}")).stderr;
        let (quoted, _) = said.split_once("<<").and_then(|(_, rest)| rest.split_once(">>")).expect(&said);
        let values: Vec<_> =
            quoted.split(',').map(|value| String::from_utf8(hex::decode(value).unwrap()).unwrap()).collect();
        assert_eq!(values.len(), terms.len(), "{said}");
        values
    }
}

/// Whether the rule passes, or its error. This asks the child process that evaluates every rule.
fn ours(rules: &str) -> Result<bool, String> {
    ask_worker(rules, Some("{}"))
}

/// With no input the rule is only checked, as it is for `apply` and `lint`.
fn ask_worker(rules: &str, input: Option<&str>) -> Result<bool, String> {
    let task = json!({"Rego": {"text": format!("package sigstore\n{HELPERS}{rules}"), "input": input}});
    let mut worker = countersign(&std::env::temp_dir()).unwrap();
    let answer = parse(&run(worker.arg("rule-worker"), &task.to_string()).unwrap().stdout);
    answer.get("Ok").map(|ruling| ruling == "Pass").ok_or_else(|| answer["Err"].to_string())
}

#[derive(Clone, Copy, PartialEq)]
enum Expected {
    AsInOpa,
    Unsupported,
    /// The two readings of a negation differ, so the rule fails here even where it passes in OPA.
    Fails,
}

impl Expected {
    fn split(line: &str) -> (&str, Self) {
        match line.split_at_checked(2) {
            Some(("! ", expression)) => (expression, Self::Unsupported),
            Some(("~ ", expression)) => (expression, Self::Fails),
            _ => (line, Self::AsInOpa),
        }
    }
}

/// One rule passes if the expression has this value. The other passes if its `deny` rule vanishes.
fn in_both_polarities(expression: &str, values: &str) -> [String; 2] {
    let holds = format!("[v | v := {expression}] == d({values})");
    [format!("NAME {{ {holds} }}"), format!("deny_NAME[1] {{ {holds} }}\nNAME {{ count(deny_NAME) == 0 }}")]
}

#[test]
fn no_rule_passes_here_that_fails_in_opa() {
    let opa = Opa::start();
    let file = std::fs::read_to_string(tools::repository_root().join(CASES)).unwrap();
    let lines = file.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let cases: Vec<_> = lines.map(Expected::split).collect();
    let terms: Vec<_> = cases.iter().map(|(expression, _)| format!("[v | v := {expression}]")).collect();

    let mut rules = Vec::new();
    for ((expression, expected), values) in cases.iter().zip(opa.values("", &terms)) {
        // Some of these values cannot be written in Rego, and the rule must be an error whatever it expects.
        let values = if *expected == Expected::Unsupported { "[]" } else { &values };
        rules.extend(in_both_polarities(expression, values).map(|rule| (rule, *expected)));
    }
    let named: Vec<_> =
        rules.iter().enumerate().map(|(n, (rule, _))| rule.replace("NAME", &format!("r{n}"))).collect();
    let verdicts: Vec<_> = (0..rules.len()).map(|n| format!("count([1 | r{n}]) > 0")).collect();
    let verdicts = opa.values(&named.join("\n"), &verdicts);

    let mut wrong = Vec::new();
    for ((rule, expected), theirs) in rules.iter().zip(verdicts) {
        let answer = ours(&rule.replace("NAME", "isCompliant"));
        let is_right = match (expected, &answer) {
            (Expected::AsInOpa, Ok(passes)) => passes.to_string() == theirs,
            (Expected::Fails, Ok(passes)) => !passes,
            (Expected::Unsupported, Err(error)) => error.contains("cannot give OPA's answer"),
            _ => false,
        };
        if !is_right {
            wrong.push(format!("{rule}\n    OPA: {theirs}, ours: {answer:?}"));
        }
    }
    assert!(rules.len() >= 100);
    assert!(wrong.is_empty(), "{} of {} rules differ:\n{}", wrong.len(), rules.len(), wrong.join("\n"));
}

#[test]
fn a_negation_of_something_undefined_is_read_as_in_opa() {
    let opa = Opa::start();
    for (rules, passes) in [
        ("NAME { not count(input.absent) > 0 }", false),
        ("NAME if not count(input.absent) > 0", false),
        ("NAME if not lower(d(\"A\")) == \"b\"", true),
        ("name := input.absent\nNAME { not startswith(name, \"a\") }", false),
        ("name := input.absent\nNAME { not name == \"a\" }", true),
        ("f(x) := 1 if not x.a > 0\nelse := 2\nNAME { f({\"a\": 1}) == 2; f({\"a\": 0}) == 1 }", true),
        ("NAME { xs := [false]; xs[i] == false; not xs[i] }", true),
        ("f(i) { not odd[i] }\nNAME { f(99); every j in [99] { not odd[j] } }", true),
        ("NAME { not count([x | x := odd[_]]) == 0 }", true),
        ("r := 5\nf(r) { startswith(r, \"a\") }\nNAME { f(\"a\"); r := \"a\"; upper(r) }", true),
        ("NAME { every x in [d({})] { not x.a > 0 } }", false),
        ("NAME {\n x := d(1)\n not startswith( # why\n lower(\n\"A\"), \"b\")\n not x > 1\n}", true),
    ] {
        let theirs = opa.verify(&rules.replace("NAME", "allow"));
        assert!(!theirs.stderr.contains("rego_"), "{rules}: {theirs:?}");
        assert_eq!(theirs.is_ok(), passes, "{rules}: {theirs:?}");
        assert_eq!(ours(&rules.replace("NAME", "isCompliant")), Ok(passes), "{rules}");
    }
}

#[test]
fn a_failure_is_never_lost_on_its_way_to_the_verdict() {
    let opa = Opa::start();
    for rules in [
        // OPA has a value for the call, and we have none.
        "NAME { not CALL }",
        "NAME { count([x | x := CALL]) == 0 }",
        "NAME { count({k: x | x := CALL; k := 1}) == 0 }",
        "f(_) { CALL }\nf(x) { x == 2 }\nNAME { not f(1) }",
        "f(_) := CALL\nf(_) := 1\nNAME { f(1) == 1 }",
        "f(_) := 1 { CALL } else := 2\nNAME { f(1) == 2 }",
        "default bad := false\nbad { every x in [1] { x == 1; CALL } }\nNAME { not bad }",
        "bad { input.x }\nNAME { not bad with input.x as CALL }",
        "text := CALL\nNAME { lower(\"A\") == \"a\" with lower as text }",
        // OPA refuses to compile or to finish these.
        "NAME { not startswith(1, \"a\") }",
        "NAME { x := count([]); not upper(x) }",
        "NAME { not concat(\",\", [1]) }",
        "NAME { not \"a\" + 1 }",
        "xs := [{\"a\": true}, {}]\nNAME { not d(xs)[0].b; not xs[_].a }",
        "NAME { not input.xs[_].name == \"a\" }",
        "NAME { not startswith(input.xs[_].name, \"a\") }",
        "NAME { some i; not input.xs[i] }",
        "NAME { count([i | odd[i]]) > 0; count([1 | not input.xs[i]]) < 9 }",
        "r := 5\ndeny[1] { startswith(r, \"a\") }\nNAME { count(deny) == 0 }",
        "r := 5\nf(_) := r\nbad { upper(f(1)) }\nNAME { not bad }",
        "bad { some x in \"a\"; x }\nNAME { not bad }",
        "NAME { not count([]) == \"a\" }",
        "g(_) := x { x := [1, 2][_] }\nf(x) { g(x) == 3 }\nf(_) { true }\nNAME { f(1); g(1) }",
    ] {
        let rules = rules.replace("CALL", "sprintf(\"%#v\", [1])");
        let theirs = opa.verify(&rules.replace("NAME", "allow"));
        assert!(!theirs.is_ok() && !theirs.stderr.contains("rego_parse_error"), "{rules}: {theirs:?}");
        assert!(ours(&rules.replace("NAME", "isCompliant")).is_err(), "{rules}");
    }
}

#[test]
fn a_deny_rule_that_negates_an_absent_field_fires_although_it_does_not_in_opa() {
    let opa = Opa::start();
    for negation in
        ["not input.user.id > 0", r#"not input.team in {"a"}"#, r#"not startswith(input.name, "a")"#]
    {
        let rules = format!("deny[1] {{ {negation} }}\nNAME {{ count(deny) == 0 }}");
        assert!(opa.verify(&rules.replace("NAME", "allow")).is_ok(), "{rules}");
        assert_eq!(ours(&rules.replace("NAME", "isCompliant")), Ok(false), "{rules}");
    }
}

#[test]
fn a_mistake_in_an_unused_rule_is_refused_only_in_a_new_policy() {
    for (unused, said) in [
        (r#"why[m] { m := sprintf("%d", count(input.xs)) }"#, "argument 2 of sprintf has the wrong type"),
        ("why[1] { not input.xs[_].a }", "`not` cannot iterate over [_]; use `every`"),
    ] {
        let rules = format!("{unused}\nisCompliant {{ true }}");
        assert_eq!(ours(&rules), Ok(true), "{rules}");
        assert_contains(&ask_worker(&rules, None).unwrap_err(), said);
        for reference in ["why", "data.sigstore.why", "d(why)"] {
            let rules = format!("{unused}\nn := count({reference})\nisCompliant {{ n >= 0 }}");
            assert_contains(&ours(&rules).unwrap_err(), said);
        }
    }
}
