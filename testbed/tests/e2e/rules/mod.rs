//! Rules fail closed, and their messages keep the input's values out.

mod admission;
mod cue;
mod rego_differential;

use crate::support::*;

const SCAN: &str = "https://example.test/scan/v1";
/// A value of the input that no message may show.
const SECRET: &str = "hunter2-marker";

/// A policy whose rule reads the object's `spec`.
fn over_spec(name: &str, language: &str, text: &str) -> Value {
    let rule = json!({"type": language, "data": text, "includeSpec": true});
    with(policy(name, "enforce", "**", always("pass")), "/spec/policy", rule)
}

/// A policy whose CUE rule reads a [`SCAN`] attestation.
fn over_scan(name: &str, text: &str) -> Value {
    let wanted = json!([{"name": "scan", "predicateType": SCAN, "policy": {"type": "cue", "data": text}}]);
    policy(name, "enforce", "**", with(key(&RELEASE), "/attestations", wanted))
}

fn scanned(store: &Store, predicate: &Value) -> Image {
    let image = store.unsigned("app");
    RELEASE.attest(&image, Legacy, SCAN, predicate).unwrap();
    image
}

fn pod_with_secret(image: &Image) -> Value {
    with(pod(&image.pinned()), "/spec/containers/0/env", json!([{"name": "PASSWORD", "value": SECRET}]))
}

/// What `check --resource` says of a Pod under one policy: its reason and message, or "pass".
fn check_pod(store: &Store, policy: Value, pod: &Value) -> String {
    let folder = scratch_dir("rules").unwrap();
    let file = folder.path().join("pod.json");
    std::fs::write(&file, pod.to_string()).unwrap();
    let output = store.run_check(&[policy], &["-o", "json", "--resource", file.to_str().unwrap()], &[]);
    let finding = first_finding(&output);
    format!("{} {}", reason_of(&finding), finding["message"].as_str().unwrap_or_default())
}

#[test]
fn an_evaluators_error_shows_no_value_of_the_input() {
    let store = Store::start();
    let pod = pod_with_secret(&store.unsigned("app"));
    for (language, text, said) in [
        ("rego", "f(x) = y { y := [x, 1][_] }\nisCompliant { f(VALUE) }", "more than one value"),
        ("rego", "o[1] = VALUE\no[1] = 2\nisCompliant { o[1] }", "more than one value"),
        ("rego", "isCompliant { VALUE + 1 }", "rule-failed"),
        ("rego", "isCompliant { not sprintf(\"%#v\", [VALUE]) }", "line 2, sprintf cannot give OPA's answer"),
        ("cel", "{'a': true}[VALUE]", "no such key"),
        ("cel", "ip(VALUE).family() == 4", "not an IP address"),
        ("cel", "'a'.matches(VALUE + '(')", "error parsing regexp"),
        ("cel", "now.getHours(VALUE) > 0", "unknown time zone"),
    ] {
        let text = text.replace("VALUE", "input.spec.containers[0].env[0].value");
        let text = if language == "rego" { format!("package sigstore\n{text}") } else { text };
        let answer = check_pod(&store, over_spec("ruled", language, &text), &pod);
        assert!(answer.contains(said) && !answer.contains(SECRET), "{text}: {answer}");
    }
}
