//! Other projects' test data: Sigstore's conformance vectors and policy-controller's policy files.

use std::path::{Path, PathBuf};

use crate::support::*;

const IDENTITY: &str = "https://github.com/sigstore-conformance/extremely-dangerous-public-oidc-beacon/.github/workflows/extremely-dangerous-oidc-beacon.yml@refs/heads/main";

fn entries(folder: &Path) -> Vec<PathBuf> {
    let found: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!found.is_empty());
    found
}

fn lint(file: &Path) -> Output {
    run(
        countersign(&std::env::temp_dir())
            .unwrap()
            .env("PATH", &*PATH_WITH_CUE)
            .args(["lint", "-f"])
            .arg(file),
        "",
    )
    .unwrap()
}

#[test]
#[cfg_attr(not(has_shared_data), ignore = "../shared/data is absent")]
fn every_conformance_vector_gives_its_result_by_file_and_by_digest() {
    let suite = shared_data("sigstore-conformance");
    let mut wrong = Vec::new();
    for vector in entries(&suite).into_iter().filter(|path| path.is_dir()) {
        let given = |name: &str| Some(vector.join(name)).filter(|path| path.exists());
        let text = |name, default: &str| {
            given(name)
                .map_or(default.to_owned(), |path| std::fs::read_to_string(path).unwrap().trim().to_owned())
        };
        let file = given("artifact").unwrap_or(suite.join("a.txt"));
        let digest = format!("sha256:{}", hex::encode(sha256(std::fs::read(&file).unwrap())));
        for artifact in [file, digest.into()] {
            let mut command = countersign(&vector).unwrap();
            command.args(["verify-bundle", "--bundle", "bundle.sigstore.json"]);
            match given("key.pub") {
                Some(_) => command.args(["--key", "key.pub"]),
                None => command.args(["--certificate-identity", &text("identity", IDENTITY)]).args([
                    "--certificate-oidc-issuer",
                    &text("issuer", "https://token.actions.githubusercontent.com"),
                ]),
            };
            command.args(given("trusted_root.json").map(|_| "--trusted-root=trusted_root.json"));
            let output = run(command.arg(artifact), "").unwrap();
            let expected: &[i32] = if vector.to_str().unwrap().ends_with("_fail") { &[1, 2] } else { &[0] };
            if !expected.contains(&output.code.unwrap()) {
                wrong.push((vector.clone(), output));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
#[cfg_attr(not(has_shared_data), ignore = "../shared/data is absent")]
fn lint_accepts_what_policy_controller_accepts() {
    let valid = shared_data("policy-controller/valid");
    let files = entries(&valid).into_iter().chain([shared_data("examples/warn-keyless.yaml")]);
    let refused: Vec<_> = files.map(|file| lint(&file)).filter(|output| !output.is_ok()).collect();
    assert!(refused.is_empty(), "{refused:#?}");
}

#[test]
#[cfg_attr(not(has_shared_data), ignore = "../shared/data is absent")]
fn lint_refuses_what_policy_controller_refuses_and_names_the_field() {
    let invalid = shared_data("policy-controller/invalid");
    let mut wrong = Vec::new();
    for file in entries(&invalid) {
        let (output, text) = (lint(&file), std::fs::read_to_string(&file).unwrap());
        // With no identities a policy may warn, and so these two are refused only if they enforce.
        let may_pass = file.to_str().unwrap().ends_with("missing-identity.yaml");
        let comments = text.lines().filter_map(|line| line.strip_prefix("# ERROR:"));
        let mut fields =
            comments.flat_map(|comment| comment.split([' ', ',', ':'])).filter(|word| word.contains('.'));
        let said = output.stderr.to_lowercase();
        if !(output.code == Some(1) || may_pass) || !fields.all(|field| said.contains(&field.to_lowercase()))
        {
            wrong.push((file, output));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
