//! What cosign, policy-controller and kubectl accept is read as they read it.

use rcgen::PublicKeyData as _;

use crate::support::*;

fn check(documents: &[Value], manifest: &str) -> Output {
    let folder = scratch_dir("files").unwrap();
    std::fs::write(folder.path().join("manifest.yaml"), manifest).unwrap();
    let mut command = countersign(folder.path()).unwrap();
    run(command.args(["check", "-f", "-", "--resource", "manifest.yaml"]), &json!(documents).to_string())
        .unwrap()
}

#[test]
#[cfg_attr(not(has_shared_data), ignore = "../shared/data is absent")]
fn the_reported_files_are_accepted() {
    let folder = scratch_dir("files").unwrap();
    for name in ["rego-old-builtins.yaml", "subject-regexp.yaml"] {
        let file = shared_data(&format!("cases/{name}"));
        run(countersign(folder.path()).unwrap().args(["lint", "-f"]).arg(file), "").unwrap().ok().unwrap();
    }
    let manifest = std::fs::read_to_string(shared_data("cases/duplicate-label.yaml")).unwrap();
    let manifests = format!("{manifest}---\n{}", pod("app"));
    assert_exit(&check(&[policy("open", "enforce", "**", always("pass"))], &manifests), 0, "allow");
}

#[test]
fn a_rego_rule_may_call_the_older_functions_or_have_its_own_of_those_names() {
    let older = r#"isCompliant { name := input.spec.containers[0].name; any([false, re_match("^app$", name)]); all([true]) }"#;
    let own =
        "any(name) { name == \"app\" }\nall := true\nisCompliant { any(input.spec.containers[0].name); all }";
    for rule in [older, own] {
        let rule = json!({"type": "rego", "includeSpec": true, "data": format!("package sigstore\n{rule}")});
        let documents = [with(policy("ruled", "enforce", "**", always("pass")), "/spec/policy", rule)];
        assert_exit(&check(&documents, &pod("app").to_string()), 0, "allow");
        let other = with(pod("app"), "/spec/containers/0/name", "debug".into());
        assert_exit(&check(&documents, &other.to_string()), 1, "rule not met");
    }
}

#[test]
fn an_identitys_pattern_is_read_as_by_go() {
    let store = Store::start();
    let signed_as =
        |subject| store.signed_by(&SIGSTORE.ca.issue(Leaf { subject, ..Leaf::default() }), Legacy, "app");
    let image = signed_as("https://git.example/acme/web-1.x/build");
    for (pattern, reason) in [
        (r"^https://git\.example/acme/[\w-.]+/", "pass"),
        (r"^\Qhttps://git.example/acme/\E", "pass"),
        (r"^https://git\.example/{acme}/", "wrong-identity"),
        // To Go this is a class with two ampersands, and not an intersection that is empty.
        (r"^https://git\.example/[a&&b]cme/", "pass"),
        // Only the `regex` crate reads this, and a stored policy may have it.
        (r"^(?x) https://git\.example/acme/", "pass"),
    ] {
        let identities = json!([{"issuer": ISSUER, "subjectRegExp": pattern}]);
        let documents = [
            SIGSTORE.document(),
            policy("ci", "enforce", "**", with(keyless(), "/keyless/identities", identities)),
        ];
        assert_eq!(store.reason(&documents, &image), reason, "{pattern}");
    }
}

#[test]
fn an_rsa_key_may_be_in_pkcs1() {
    let store = Store::start();
    let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
    let image = store.signed_by(&Signer::import(&pair.serialize_pem()).unwrap(), Legacy, "app");
    let pkcs1 = pem::encode(&pem::Pem::new("RSA PUBLIC KEY", pair.der_bytes()));
    assert_eq!(
        store.reason(&[policy("rsa", "enforce", "**", json!({"key": {"data": pkcs1}}))], &image),
        "pass"
    );
}

#[test]
fn the_last_of_a_repeated_key_counts_in_a_manifest_and_is_an_error_in_a_policy() {
    let selected =
        json!([{"resource": "pods", "version": "v1", "selector": {"matchLabels": {"tier": "web"}}}]);
    let documents = [with(policy("banned", "enforce", "**", always("fail")), "/spec/match", selected)];
    let manifest = |first: &str, last: &str| {
        format!(
            "apiVersion: v1\nkind: Pod\nmetadata:\n  name: app\n  labels:\n    tier: {first}\n    tier: {last}\nspec:\n  containers: [{{name: app, image: app}}]\n"
        )
    };
    assert_exit(&check(&documents, &manifest("cache", "web")), 1, "not allowed");
    assert_exit(&check(&documents, &manifest("web", "cache")), 0, "allow");

    let repeated = documents[0].to_string().replacen("\"mode\":", "\"mode\":\"warn\",\"mode\":", 1);
    let folder = scratch_dir("files").unwrap();
    assert_exit(
        &run(countersign(folder.path()).unwrap().args(["lint", "-f", "-"]), &repeated).unwrap(),
        1,
        "duplicate",
    );
}
