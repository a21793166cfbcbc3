//! Attestations, and rules in Rego, CUE and CEL.

use crate::support::*;

const REVIEW: &str = "https://example.test/review/v1";
const RULES: [(&str, &str); 3] = [
    ("rego", "package sigstore\nisCompliant if { input.predicate.approvals >= 2 }"),
    ("cue", "predicate: approvals: >=2"),
    ("cel", "predicate.approvals >= 2"),
];

fn reviewed(rule: Value) -> Value {
    policy(
        "reviewed",
        "enforce",
        "**",
        with(
            key(&RELEASE),
            "/attestations",
            json!([{"name": "review", "predicateType": REVIEW, "policy": rule}]),
        ),
    )
}

fn ruled(rule: Value) -> Value {
    with(signed("enforce"), "/spec/policy", rule)
}

fn attested(store: &Store, format: Format, predicate: Value) -> Image {
    let image = store.unsigned("app");
    RELEASE.attest(&image, format, REVIEW, &predicate).unwrap();
    image
}

#[test]
fn a_rule_in_each_language_passes_and_fails_through_an_api_server() {
    let fleet = Fleet::start(&[]);
    let cluster = fleet.join("prod");
    for format in Format::BOTH {
        let [good, bad] = [2, 1].map(|approvals| attested(&fleet, format, json!({"approvals": approvals})));
        for (language, text) in RULES {
            cluster.reach(fleet.apply(&[reviewed(json!({"type": language, "data": text}))]));
            let pod = cluster.run(&good.pinned()).admitted();
            let found = &results_of(&pod)[0]["policyResults"]["reviewed"]["authorityMatches"]["release"]["attestations"];
            assert_eq!(found["review"][0]["predicateType"], REVIEW);
            cluster.run(&bad.pinned()).denied("rule not met", "reviewed");
        }
        cluster.run(&fleet.signed_by(&RELEASE, format, "app").pinned()).denied("no attestation", "reviewed");
    }
}

#[test]
fn cosign_reads_rego_and_cue_rules_as_we_do() {
    let store = Store::start();
    let folder = scratch_dir("rules").unwrap();
    for predicate in [json!({"approvals": 2}), json!({"approvals": 1}), json!({"unrelated": true})] {
        let image = attested(&store, Legacy, predicate.clone());
        for (language, text) in
            [("rego", "package sigstore\nisCompliant { input.predicate.approvals >= 2 }"), RULES[1]]
        {
            // On its command line cosign asks for another rule than in policy-controller.
            let file = folder.path().join(format!("rule.{language}"));
            std::fs::write(
                &file,
                text.replace("sigstore", "signature").replace("isCompliant", "default allow = false\nallow"),
            )
            .unwrap();
            let arguments = [
                "verify-attestation",
                "--key=cosign.pub",
                "--insecure-ignore-tlog",
                "--type",
                REVIEW,
                "--policy",
                file.to_str().unwrap(),
            ];
            let theirs = RELEASE.verify(&arguments, &image, Legacy, &SIGSTORE.trusted_root()).unwrap();
            let ours = store.reason(&[reviewed(json!({"type": language, "data": text}))], &image);
            if language == "cue" && predicate.get("approvals").is_none() {
                // cosign takes an absent field for no conflict, and we require it.
                assert_eq!((ours.as_str(), theirs.is_ok()), ("rule-failed", true));
                continue;
            }
            assert_eq!(ours == "pass", theirs.is_ok(), "{language} {predicate}: {ours}, {}", theirs.stderr);
        }
    }
}

#[test]
fn every_listed_attestation_is_required_and_must_be_signed() {
    let store = Store::start();
    let wanted =
        json!([{"name": "review", "predicateType": REVIEW}, {"name": "note", "predicateType": "custom"}]);
    let documents = [policy("p", "enforce", "**", with(key(&RELEASE), "/attestations", wanted))];
    let image = attested(&store, Legacy, json!({}));
    assert_contains(
        store.finding(&documents, &image)["message"].as_str().unwrap(),
        &format!("only {REVIEW}"),
    );
    RELEASE.attest(&image, Bundle, "custom", &json!({})).unwrap();
    assert_eq!(store.reason(&documents, &image), "pass");

    store.edit_attachments(&image, |attached| {
        if attached.format == Bundle {
            attached.content = unbase64(&attached.envelope().unwrap()["payload"]);
        }
    });
    assert_ne!(store.reason(&documents, &image), "pass");
    assert_eq!(store.reason(&[signed("enforce")], &attested(&store, Legacy, json!({}))), "attestation-only");
}

#[test]
fn a_rule_comes_from_a_config_map_or_from_a_url_with_its_checksum() {
    let store = Store::start();
    let (image, (language, text)) = (attested(&store, Legacy, json!({"approvals": 1})), RULES[0]);
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "rules"}, "data": {"review": text}});
    let by_reference =
        reviewed(json!({"type": language, "configMapRef": {"name": "rules", "key": "review"}}));
    assert_eq!(store.reason(&[map, by_reference], &image), "rule-failed");

    let server = StandIn::start("http", move |_| text.into_response());
    let remote = |of: &str| {
        [reviewed(
            json!({"type": language, "remote": {"url": server.url, "sha256sum": hex::encode(sha256(of))}}),
        )]
    };
    assert_eq!(store.reason(&remote(text), &image), "rule-failed");
    assert_eq!(store.reason(&remote("another rule"), &image), "trust-unavailable");
}

#[test]
fn a_rule_is_bounded_and_reads_nothing_but_its_input() {
    let store = Store::start();
    let image = store.signed("app");
    let endless = "package sigstore\nisCompliant { r := numbers.range(1, 9000); r[_] + r[_] + r[_] < 0 }";
    assert_eq!(store.reason(&[ruled(json!({"type": "rego", "data": endless}))], &image), "rule-error");
    let embedding = "@extern(embed)\npackage p\nleak: _ @embed(file=\"../../etc/passwd\", type=text)";
    assert_eq!(store.reason(&[ruled(json!({"type": "cue", "data": embedding}))], &image), "rule-failed");
}

#[test]
fn apply_refuses_a_rule_that_cannot_run() {
    let mut fleet = Fleet::start(&[]);
    for language in ["rego", "cue", "cel"] {
        assert_exit(
            &fleet.try_apply(&[ruled(json!({"type": language, "data": "a: {{"}))]),
            1,
            "spec.policy.data: the",
        );
    }
    for (language, text, said) in [
        ("rego", "package sigstore\nisCompliant { crypto.md5(1) }", "crypto.md5"),
        ("cue", "a: time.Unix(1, 1)", "time"),
    ] {
        assert_exit(&fleet.try_apply(&[ruled(json!({"type": language, "data": text}))]), 1, said);
    }
    fleet.service.restart_with(&[], &[("PATH", "")]).unwrap();
    assert_exit(&fleet.try_apply(&[ruled(json!({"type": "cue", "data": "a: 1"}))]), 1, "install CUE");
}

#[test]
fn a_rule_that_reads_the_object_is_evaluated_for_each_object() {
    let rule = "metadata.labels.tier == 'web' && typemeta.kind == 'Pod' && spec.containers[0].name == 'app' \
                && config['linux/amd64'].os == 'linux' && 'release' in authorityMatches";
    let fleet = Fleet::start(&[ruled(json!({
        "type": "cel", "data": rule, "includeObjectMeta": true, "includeTypeMeta": true, "includeSpec": true, "fetchConfigFile": true,
    }))]);
    let cluster = fleet.join("prod");
    let image = fleet.signed("app");
    let labelled = |tier: &str| with(pod(&image.tagged()), "/metadata/labels", json!({"tier": tier}));
    let stored = cluster.create(&labelled("web")).admitted();
    cluster.create(&labelled("db")).denied("rule not met", "signed");
    cluster.kubectl_with("label --overwrite -f - tier=db", &stored).denied("rule not met", "signed");
    assert_eq!(fleet.metric("verifications_total", &[]), 1);

    cluster.reach(fleet.apply(&[ruled(
        json!({"type": "cel", "data": "metadata.name.startsWith('web-')", "includeObjectMeta": true}),
    )]));
    cluster.create(&with(pod(&image.tagged()), "/metadata", json!({"generateName": "web-"}))).admitted();
}

#[test]
fn match_selects_by_resource_and_labels_and_a_label_cannot_be_added_later() {
    let selector =
        json!([{"version": "v1", "resource": "pods", "selector": {"matchLabels": {"exposed": "yes"}}}]);
    let fleet = Fleet::start(&[with(
        with(signed("enforce"), "/spec/match", selector),
        "/apiVersion",
        "policy.sigstore.dev/v1alpha1".into(),
    )]);
    let cluster = fleet.join("prod");
    let image = fleet.unsigned("app").tagged();
    let exposed = |object| with(object, "/metadata/labels", json!({"exposed": "yes"}));
    cluster.create(&exposed(workload("Deployment", "app", &image))).admitted();
    cluster.create(&exposed(pod(&image))).denied("no signature", "signed");
    let stored = cluster.run(&image).admitted();
    // The Pod still runs what the tag pointed to.
    fleet.signed("app");
    cluster.kubectl_with("label -f - exposed=yes", &stored).denied("not pinned to a digest", "signed");
}

#[test]
fn neither_a_fault_nor_a_crowd_of_other_attestations_hides_the_right_one() {
    let store = Store::start();
    let image = attested(&store, Legacy, json!({"approvals": 1}));
    RELEASE.attest(&image, Bundle, REVIEW, &json!({"approvals": 2})).unwrap();
    store.proxy.intercept(|request| {
        request.path.contains("/referrers/").then(|| StatusCode::BAD_GATEWAY.into_response())
    });
    assert_eq!(
        store.reason(&[reviewed(json!({"type": "cel", "data": RULES[2].1}))], &image),
        "registry-unreachable"
    );

    let image = attested(&store, Legacy, json!({}));
    RELEASE.attest(&image, Legacy, "custom", &json!({})).unwrap();
    let listed = store.registry.manifest("app", &image.attachment_tag(".att")).unwrap()["layers"].take();
    let layers = [vec![listed[0].clone()], vec![listed[1].clone(); 150]].concat();
    store.proxy.intercept(move |request| {
        request.path.ends_with(".att").then(|| axum::Json(json!({"layers": layers})).into_response())
    });
    assert_eq!(store.reason(&[reviewed(Value::Null)], &image), "pass");
}

#[test]
fn the_config_files_of_an_index_share_one_limit() {
    let store = Store::start();
    let content = "{}".to_owned() + &" ".repeat((2 << 20) - 1);
    let config = store
        .registry
        .put_blob("app", "application/vnd.oci.image.config.v1+json", content.as_bytes())
        .unwrap();
    let manifest = json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json", "config": config, "layers": []});
    let platform = store.registry.put_manifest("app", None, &manifest).unwrap();
    let rule = json!({"type": "cel", "data": "size(config) > 0", "fetchConfigFile": true});
    let documents = [with(policy("ruled", "enforce", "**", always("pass")), "/spec/policy", rule)];
    let image = store.unsigned("app");
    for (platforms, code, said) in [(7, 0, "ruled"), (8, 2, "over 2097152 bytes")] {
        let index = json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": vec![&platform; platforms]});
        store.registry.put_manifest("app", Some("v1"), &index).unwrap();
        assert_exit(&store.run_check(&documents, &[&image.tagged()], &[]), code, said);
    }
}
