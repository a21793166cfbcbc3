//! Fulcio's claims and a signature's own annotations reach rules, `explain` and `images`.

use super::*;

const RULE: &str = "authorityMatches.ci.signatures.exists(s,
    s.sourceRepositoryOwnerURI == 'https://ci.test/acme' && s.runnerEnvironment == 'hosted'
    && 'env' in s.annotations && s.annotations.env == 'prod')";

#[test]
fn a_rule_explain_and_images_have_the_claims_and_annotations() {
    let rule = json!({"type": "cel", "data": RULE});
    let policy = with(policy("ci", "enforce", "127.0.0.1:*/**", keyless()), "/spec/policy", rule);
    let fleet = Fleet::start(&[SIGSTORE.document(), policy]);
    let sign = |format, runner, annotation| {
        let signer = SIGSTORE.ca.issue(Leaf { runner: Some(runner), ..Leaf::default() });
        let image = fleet.unsigned(&format!("app-{:x}", rand::random::<u32>()));
        signer.sign_annotated(&image, format, annotation).unwrap();
        SIGSTORE.notarise(&fleet, &image, &signer, Proofs::logged());
        image
    };
    let explain = |image: &Image| fleet.try_cli(&format!("explain {}", image.pinned()));
    let mut passing = Vec::new();
    for format in Format::BOTH {
        let image = sign(format, "hosted", "env=prod");
        assert_exit(&explain(&image), 0, "sourceRepositoryRef: refs/heads/main");
        assert_exit(&explain(&image), 0, "annotation env: prod");
        assert_exit(&explain(&sign(format, "self-hosted", "env=prod")), 1, "fails its CEL rule");
        assert_exit(&explain(&sign(format, "hosted", "env=test")), 1, "fails its CEL rule");
        passing.push(image);
    }

    let _prod = report(&fleet, "prod", &[&[&passing[0], &passing[1]]]);
    for image in &passing {
        let signer = entry_for(&fleet.json("images"), image)["signers"][0].take();
        let claims = json!({
            "buildSignerURI": SUBJECT, "runnerEnvironment": "hosted", "sourceRepositoryURI": "https://ci.test/acme/app",
            "sourceRepositoryRef": "refs/heads/main", "sourceRepositoryOwnerURI": "https://ci.test/acme",
        });
        assert_eq!((&signer["claims"], &signer["annotations"]), (&claims, &json!({"env": "prod"})));
    }
}

#[test]
fn a_later_signature_with_the_wanted_annotation_is_found() {
    let rule = json!({"type": "cel", "data": "authorityMatches.release.signatures.exists(s, 'approved' in s.annotations)"});
    let fleet =
        Fleet::start_with(&["--keep-failure-for=0s"], &[with(signed("enforce"), "/spec/policy", rule)]);
    let image = fleet.signed("app");
    let explain = || fleet.try_cli(&format!("explain {}", image.pinned()));
    assert_exit(&explain(), 1, "fails its CEL rule");
    RELEASE.sign_annotated(&image, Legacy, "approved=yes").unwrap();
    assert_exit(&explain(), 0, "annotation approved: yes");
}
