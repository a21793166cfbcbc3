//! The ways in which real registries depart from the reference one.

use std::sync::{Arc, Mutex};

use reqwest::Method;

use crate::support::*;

const SPDX: &str = "https://spdx.dev/Document";

fn with_sbom(rule: Value) -> [Value; 1] {
    let mut required = json!({"name": "sbom", "predicateType": SPDX});
    if !rule.is_null() {
        required["policy"] = rule;
    }
    [policy("sbom", "enforce", "**", with(key(&RELEASE), "/attestations", json!([required])))]
}

fn cue(rule: &str) -> Value {
    json!({"type": "cue", "data": rule})
}

#[test]
fn a_403_for_a_tag_that_does_not_exist_is_no_refusal() {
    let store = Store::start();
    let (attested, unsigned) = (store.unsigned("attested"), store.unsigned("unsigned"));
    RELEASE.attest(&attested, Legacy, SPDX, &json!({"spdxVersion": "SPDX-2.3"})).unwrap();
    // As GCR and Artifactory do.
    let attestations = attested.attachment_tag(".att");
    store.proxy.intercept(move |request| {
        let is_attachment = request.path.contains("/sha256-") || request.path.contains("/referrers/");
        (is_attachment && !request.path.ends_with(&attestations))
            .then(|| StatusCode::FORBIDDEN.into_response())
    });
    assert_eq!(store.reason(&with_sbom(cue(r#"predicate: spdxVersion: "SPDX-2.3""#)), &attested), "pass");
    assert_eq!(store.reason(&[signed("enforce")], &unsigned), "no-signature");

    store.fail_with(403);
    assert_eq!(store.reason(&[signed("enforce")], &unsigned), "registry-denied");
}

#[test]
fn no_other_refusal_is_taken_for_a_missing_signature() {
    let forbidding = StandIn::start("http", |_| StatusCode::FORBIDDEN.into_response());
    let options = [&format!("--insecure-registry={}", forbidding.address), "--keep-failure-for=0s"];
    let fleet = Fleet::start_with(&options, &[signed("enforce")]);
    let explain = format!("explain {}", fleet.unsigned("app").tagged());
    for status in [StatusCode::TEMPORARY_REDIRECT, StatusCode::UNAUTHORIZED] {
        let url = forbidding.url.clone();
        fleet.proxy.intercept(move |request| {
            request
                .path
                .contains("/referrers/")
                .then(|| (status, [("location", url.clone())]).into_response())
        });
        assert_exit(&fleet.try_cli(&explain), 2, "answered 40");
    }
}

#[test]
fn a_rule_sees_the_attestations_among_referrers_and_needs_no_referrers_api() {
    let store = Store::start();
    let rule = cue(r#"predicate: spdxVersion: "SPDX-2.3""#);
    let [policy] = with_sbom(rule);
    let legacy = [with(policy, "/spec/authorities/0/signatureFormat", "legacy".into())];
    let image = store.unsigned("app");
    RELEASE.attest(&image, Legacy, SPDX, &json!({"spdxVersion": "SPDX-2.2"})).unwrap();
    RELEASE.attest(&image, Legacy, SPDX, &json!({"spdxVersion": "SPDX-2.3"})).unwrap();
    store.proxy.intercept(|request| {
        request.path.contains("/referrers/").then(|| StatusCode::BAD_GATEWAY.into_response())
    });
    assert_eq!(store.reason(&legacy, &image), "pass");

    store.proxy.intercept(|_| None);
    let tag = image.attachment_tag(".att");
    let mut tagged = store.registry.manifest("app", &tag).unwrap();
    let newer = tagged["layers"].as_array_mut().unwrap().pop().unwrap();
    store.registry.put_manifest("app", Some(&tag), &tagged).unwrap();
    assert_eq!(store.reason(&legacy, &image), "rule-failed");
    let referrer =
        store.registry.put_manifest("app", None, &with(tagged, "/layers", json!([newer]))).unwrap();
    let index = json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": [referrer]});
    store.registry.put_manifest("app", Some(&image.attachment_tag("")), &index).unwrap();
    assert_eq!(store.reason(&legacy, &image), "pass");
}

#[test]
fn a_signature_that_cosign_stored_as_a_referrer_passes() {
    let store = Store::start();
    let image = store.unsigned("app");
    RELEASE.sign_as_referrer(&image).unwrap();
    assert!(store.registry.manifest("app", &image.attachment_tag(".sig")).is_err());
    // A stranger's signature in the usual place does not hide it.
    STRANGER.sign(&image, Legacy).unwrap();
    let in_format = |format: &str| {
        [policy("signed", "enforce", "**", with(key(&RELEASE), "/signatureFormat", format.into()))]
    };
    for referrers_api in [false, true] {
        store.proxy.behave(Behaviour { referrers_api, ..Behaviour::default() });
        assert_eq!(store.reason(&[signed("enforce")], &image), "pass", "{referrers_api}");
        assert_eq!(store.reason(&in_format("legacy"), &image), "pass", "{referrers_api}");
        assert_eq!(store.reason(&in_format("bundle"), &image), "no-signature", "{referrers_api}");
    }
}

#[test]
fn a_429_from_where_the_referrers_api_redirects_holds_back_only_that_endpoint() {
    let busy =
        StandIn::start("http", |_| (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "120")]).into_response());
    let fleet = Fleet::start_with(&[&format!("--insecure-registry={}", busy.address)], &[signed("enforce")]);
    let images = [Bundle, Legacy, Bundle]
        .map(|format| fleet.signed_by(&RELEASE, format, &format!("app-{}", rand::random::<u32>())));
    let url = busy.url.clone();
    fleet.proxy.intercept(move |request| {
        let redirect = || (StatusCode::TEMPORARY_REDIRECT, [("location", url.clone())]).into_response();
        request.path.contains("/referrers/").then(redirect)
    });
    for image in &images {
        assert_exit(&fleet.try_cli(&format!("explain {}", image.tagged())), 0, "allow");
    }
    let asked = fleet.proxy.take_requests();
    assert_eq!(asked.iter().filter(|request| request.path.contains("/referrers/")).count(), 1);
    // What the API would have listed is not known, so nothing is called unsigned.
    assert_exit(&fleet.try_cli(&format!("explain {}", fleet.unsigned("unsigned").tagged())), 2, "429");
}

#[test]
fn a_rotated_docker_config_is_read_when_the_old_password_gets_403() {
    let folder = scratch_dir("docker").unwrap();
    let file = folder.path().join("config.json");
    std::fs::write(&file, "{}").unwrap();
    let fleet = Fleet::start_with(&[&format!("--docker-config={}", file.display())], &[signed("enforce")]);
    let valid = Arc::new(Mutex::new(String::new()));
    let wanted = Arc::clone(&valid);
    // As ECR does.
    fleet.proxy.intercept(move |request| match &request.authorization {
        None => {
            Some((StatusCode::UNAUTHORIZED, [("www-authenticate", "Basic realm=\"ecr\"")]).into_response())
        }
        Some(given) => (*given != *wanted.lock().unwrap()).then(|| StatusCode::FORBIDDEN.into_response()),
    });
    for password in ["first", "second"] {
        let image = fleet.signed("app");
        let login = base64(format!("AWS:{password}"));
        std::fs::write(&file, json!({"auths": {image.host.to_string(): {"auth": login}}}).to_string())
            .unwrap();
        *valid.lock().unwrap() = format!("Basic {login}");
        assert_exit(&fleet.try_cli(&format!("explain {}", image.pinned())), 0, "allow");
    }
}

#[test]
fn an_unsigned_images_manifest_is_read_once_however_often_it_is_judged() {
    let fleet = Fleet::start_with(&["--keep-failure-for=0s"], &[signed("enforce")]);
    let image = fleet.proxy.front(fleet.registry.push_multi_arch("app", "v1").unwrap());
    for _ in 0..3 {
        assert_exit(&fleet.try_cli(&format!("explain {}", image.tagged())), 1, "no signature");
    }
    assert_eq!(fleet.metric("verifications_total", &[]), 3);
    // Docker Hub counts these as pulls.
    let is_pull = |request: &&Seen| {
        request.method == Method::GET
            && (request.path.ends_with("/v1") || request.path.contains("/manifests/sha256:"))
    };
    assert_eq!(fleet.proxy.take_requests().iter().filter(is_pull).count(), 1);
}

/// Few and long values, since a debug build is slow to read many.
fn sbom(megabytes: usize) -> Value {
    let packages: Value =
        (0..megabytes * 100).map(|n| json!({"name": format!("p{n}"), "text": "x".repeat(10_000)})).collect();
    json!({"spdxVersion": "SPDX-2.3", "packages": packages})
}

#[test]
fn a_large_sbom_passes_a_line_of_cue() {
    let store = Store::start();
    let image = store.unsigned("app");
    RELEASE.attest(&image, Legacy, SPDX, &sbom(30)).unwrap();
    let layer = store.registry.manifest("app", &image.attachment_tag(".att")).unwrap()["layers"][0].take();
    assert!(layer["size"].as_u64().unwrap() > 32 << 20);
    assert_eq!(store.reason(&with_sbom(cue(r#"predicate: spdxVersion: "SPDX-2.3""#)), &image), "pass");
}

#[test]
fn a_rule_is_as_strict_with_an_excerpt_as_with_the_whole() {
    let store = Store::start();
    let image = store.unsigned("app");
    RELEASE.attest(&image, Bundle, SPDX, &sbom(1)).unwrap();
    for (rule, reason) in [
        ("predicate: packages: [...{name: =~\"^p\"}]", "pass"),
        ("predicate: packages: [...{name: !=\"p99\"}]", "rule-failed"),
        ("predicate: packages: [...{licence: string}]", "rule-failed"),
        ("predicate: close({spdxVersion: string})", "rule-failed"),
    ] {
        assert_eq!(store.reason(&with_sbom(cue(rule)), &image), reason, "{rule}");
    }
}

#[test]
fn an_attachment_past_the_limit_is_refused_as_too_large_and_never_read() {
    let store = Store::start();
    let image = store.unsigned("app");
    RELEASE.attest(&image, Legacy, SPDX, &json!({})).unwrap();
    let mut listed = store.registry.manifest("app", &image.attachment_tag(".att")).unwrap();
    listed["layers"][0]["size"] = ((48 << 20) + 1).into();
    store.proxy.intercept(move |request| {
        request.path.ends_with(".att").then(|| axum::Json(listed.clone()).into_response())
    });
    let finding = store.finding(&with_sbom(Value::Null), &image);
    assert_eq!(finding["reason"], "attachment-too-large");
    assert_contains(finding["message"].as_str().unwrap(), "49 MiB is over the size limit of 48 MiB");
    assert!(!store.proxy.take_requests().iter().any(|request| request.path.contains("/blobs/")));
}
