//! Reading documents: what is accepted, and the exact words for what is not.
#![cfg(test)]

use countersign_decision::NoMatch;
use countersign_policy::{Batch, Document, PolicySet, SourceFile, Workloads};
use countersign_workload::Labels;

const POLICY: &str = "\
apiVersion: policy.sigstore.dev/v1beta1
kind: ClusterImagePolicy
metadata:
  name: signed
spec:
  mode: warn
  images:
    - glob: ghcr.io/acme/**
  authorities:
    - key:
        data: |
          -----BEGIN PUBLIC KEY-----
          MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEvsCogZHyvCGQHV2GUJi/64o+6MFT
          vRRmejr1WS/+4KDkCgJ6Q8Z9M9UuVgi88MHFy6LJOw5X+re/FXGOJzYnzg==
          -----END PUBLIC KEY-----
";

fn file(name: &str, content: impl Into<Vec<u8>>) -> SourceFile {
    SourceFile { name: name.into(), content: content.into() }
}

fn read(text: &str) -> Batch {
    Batch::read(&[file("p.yaml", text)])
}

fn problems(text: &str) -> Vec<String> {
    read(text).problems.iter().map(ToString::to_string).collect()
}

fn settings(name: &str, spec: &str) -> String {
    format!(
        "apiVersion: countersign.dev/v1\nkind: ClusterSettings\nmetadata: {{name: {name}}}\nspec: {spec}\n---\n"
    )
}

#[test]
fn one_mistake_gives_one_error_with_file_line_field_and_fix() {
    for (from, to, expected) in [
        (
            "authorities:",
            "authorites:",
            r#"9: error: spec.authorites: unknown field; did you mean "authorities"?"#,
        ),
        ("mode: warn", "mode: Warn", r#"6: error: spec.mode: unknown value "Warn"; did you mean "warn"?"#),
        (
            "mode: warn",
            "mode: audit",
            r#"6: error: spec.mode: unknown value "audit"; use one of: enforce, warn"#,
        ),
        (
            "mode: warn",
            "mode: 1",
            "6: error: spec.mode: expected text, found a number; put the value in quotes",
        ),
        ("- glob:", "glob:", "7: error: spec.images: expected a list, found a mapping"),
        ("- glob: ghcr.io/acme/**", "[]", "7: error: spec.images: the list is empty; add at least one entry"),
        ("  name: signed", "  labels: {}", "3: error: metadata.name: this field is required; add it"),
        ("- key:", "- kye:", r#"10: error: spec.authorities[0].kye: unknown field; did you mean "key"?"#),
        (
            "ImagePolicy",
            "ImagePolcy",
            r#"2: error: kind: unknown value "ClusterImagePolcy"; did you mean "ClusterImagePolicy"?"#,
        ),
        (
            "PUBLIC KEY",
            "ENCRYPTED SIGSTORE PRIVATE KEY",
            "11: error: spec.authorities[0].key.data: this is a private key; give the public one, such as cosign.pub",
        ),
        (
            "MFkw",
            "MFlw",
            "11: error: spec.authorities[0].key.data: the key is damaged, or is not ECDSA P-256, P-384 or P-521, RSA or Ed25519",
        ),
        (
            "- key:",
            "- static: {action: pass}\n      key:",
            "10: error: spec.authorities[0]: keep only one of spec.authorities[0].key, spec.authorities[0].keyless, spec.authorities[0].notation, spec.authorities[0].static",
        ),
    ] {
        let text = POLICY.replace(from, to);
        assert_eq!(problems(&text), [format!("p.yaml:{expected}")]);
        assert!(read(&text).documents.is_empty());
    }
}

#[test]
fn every_problem_of_a_file_is_reported_at_once() {
    let text = POLICY.replace("warn", "wran").replace("acme/**", "[").replace("signed", "Signed");
    let lines: Vec<u64> = read(&text).problems.iter().map(|problem| problem.line).collect();
    assert_eq!(lines, [4, 6, 8]);
}

#[test]
fn broken_yaml_names_its_line() {
    for (text, line) in [
        (POLICY.replace("  images:", "  images: ]"), 7),
        (POLICY.replace("  images:", "  mode: enforce\n  images:"), 7),
    ] {
        let batch = read(&text);
        assert!(!batch.is_valid());
        assert_eq!(batch.problems[0].line, line, "{}", batch.problems[0]);
    }
    assert_eq!(
        problems("# nothing\n---\n"),
        ["p.yaml: error: no documents found; give a file with a policy in it"]
    );
}

#[test]
fn a_glob_with_a_tag_is_accepted_with_a_warning() {
    let batch = read(&POLICY.replace("acme/**", "acme/app:v*"));
    assert!(batch.is_valid());
    assert!(
        batch.problems[0]
            .to_string()
            .starts_with("p.yaml:8: warning: spec.images[0].glob: this glob names a tag")
    );
}

#[test]
fn the_way_a_file_is_saved_or_exported_changes_nothing() {
    let clean = read(POLICY).documents.remove(0);
    let mut exported = clean.body().clone();
    exported["status"] = serde_json::json!({"conditions": []});
    exported["metadata"]["resourceVersion"] = "42".into();
    exported["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"] = "{}".into();
    let with_mark = format!("\u{feff}{POLICY}");
    for content in [
        POLICY.replace('\n', "\r\n").into_bytes(),
        with_mark.clone().into_bytes(),
        with_mark.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        with_mark.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        POLICY.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        POLICY.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        format!("---\n# empty\n---\n{POLICY}---\n{POLICY}---\n").into_bytes(),
        POLICY.replace("mode: warn", "<<: &shared {mode: warn}").into_bytes(),
        serde_json::json!({"apiVersion": "v1", "kind": "List", "items": [exported]}).to_string().into_bytes(),
    ] {
        let batch = Batch::read(&[file("p.yaml", content)]);
        assert_eq!(batch.problems, []);
        assert_eq!(batch.documents.iter().map(Document::body).collect::<Vec<_>>(), [clean.body()]);
    }
    assert_eq!(Document::from_body(clean.body()).unwrap().body(), clean.body());
}

#[test]
fn two_documents_with_one_name_cannot_be_applied_together() {
    let files = [file("a.yaml", POLICY), file("b.yaml", POLICY.replace("warn", "enforce"))];
    assert_eq!(
        Batch::read(&files).problems[0].to_string(),
        "b.yaml:1: error: metadata.name: ClusterImagePolicy/signed is also defined at a.yaml:1; rename one"
    );
    assert!(Batch::lint(&files).is_valid());
}

#[test]
fn an_alias_bomb_and_deep_nesting_are_refused() {
    let levels = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(",")));
    let bomb: String = std::iter::once("a0: &a0 [x]\n".to_owned()).chain(levels).collect();
    for text in [bomb, "[".repeat(100_000)] {
        assert!(problems(&text)[0].contains("not valid YAML or JSON"));
    }
}

#[test]
fn settings_go_by_priority_then_by_the_longer_selector() {
    let text = settings("default", "{noMatch: warn}")
        + &settings("prod", "{clusterSelector: {matchLabels: {env: prod}}, noMatch: deny}")
        + &settings(
            "edge",
            "{priority: 1, clusterSelector: {matchExpressions: [{key: edge, operator: Exists}]}}",
        );
    let set = PolicySet::new(&read(&text).documents).unwrap();
    let chosen = |labels: &[(&str, &str)]| {
        set.settings(&labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect())
            .clone()
    };
    assert_eq!(chosen(&[]).no_match, NoMatch::Warn);
    assert_eq!(chosen(&[("env", "prod")]).no_match, NoMatch::Deny);
    assert_eq!(chosen(&[("env", "prod"), ("edge", "")]).name, "edge");

    let defaults = PolicySet::default().settings(&Labels::new()).clone();
    assert_eq!(
        (defaults.workloads, defaults.no_match, defaults.annotate_results),
        (Workloads::Check, NoMatch::Allow, true)
    );
    assert_eq!(defaults.namespaces.excluded, ["kube-system", "openshift-*"]);
}

#[test]
fn settings_that_an_api_server_would_refuse_are_refused_first() {
    for (spec, field) in [
        ("{excludeNamespaces: [\"a') || true\"]}", "spec.excludeNamespaces[0]"),
        ("{namespaceSelector: {matchLabels: {'a b': c}}}", "spec.namespaceSelector.matchLabels"),
        (
            "{namespaceSelector: {matchExpressions: [{key: a, operator: In}]}}",
            "spec.namespaceSelector.matchExpressions[0].values",
        ),
        ("{annotateResults: 'false'}", "spec.annotateResults"),
    ] {
        let batch = read(&settings("default", spec));
        assert!(!batch.is_valid(), "{spec}");
        assert_eq!(batch.problems[0].field, field);
    }
}
