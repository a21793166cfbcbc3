//! The corners of admitting a Pod.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::response::IntoResponse as _;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_support::pki::Identity;

use crate::support::*;

#[test]
fn every_image_of_a_pod_is_pinned_and_judged() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let cluster = fleet.join("prod");
    let (good, bad) = (fleet.signed("good"), fleet.unsigned("bad"));
    let pod_with = |init: &Image, volume: &Image| {
        let mut pod = pod(&good.tagged());
        pod["spec"]["initContainers"] = json!([{"name": "init", "image": init.tagged()}]);
        pod["spec"]["volumes"] = json!([{"name": "model", "image": {"reference": volume.tagged()}}]);
        pod
    };
    cluster.create(&pod_with(&bad, &good)).denied("no signature", "signed");
    cluster.create(&pod_with(&good, &bad)).denied("no signature", "signed");
    let pod = cluster.create(&pod_with(&good, &good)).admitted();
    assert_eq!(pod["spec"]["initContainers"][0]["image"], good.pinned());
    assert_eq!(pod["spec"]["volumes"][0]["image"]["reference"], good.pinned());
    assert_eq!(results_of(&pod).as_array().unwrap().len(), 3);
}

#[test]
fn under_warn_a_tag_that_cannot_be_resolved_is_admitted_unpinned() {
    let fleet = Fleet::start(&[signed("warn")]);
    let cluster = fleet.join("prod");
    let image = fleet.signed("app");
    cluster.run(&image.tagged().replace(":v1", ":v2")).warned("image not found", "signed");
    fleet.fail_with(503);
    let answer = cluster.run(&image.tagged());
    assert_contains(answer.warnings()[0], "answered 503 Service Unavailable");
    assert_eq!(image_of(&answer.warned("registry unreachable", "signed")), image.tagged());
}

#[test]
fn an_image_that_needs_no_evidence_causes_no_registry_request() {
    let fleet = Fleet::start(&[policy("trusted", "enforce", "127.0.0.1:*/trusted", always("pass"))]);
    let cluster = fleet.join("prod");
    fleet.fail_with(503);
    for image in [fleet.unsigned("trusted"), fleet.unsigned("uncovered")] {
        assert_eq!(image_of(&cluster.run(&image.tagged()).admitted()), image.tagged());
    }
    fleet.assert_no_requests();
}

#[test]
fn with_a_tag_and_a_digest_the_digest_alone_is_verified() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let cluster = fleet.join("prod");
    let (unsigned, signed) = (fleet.unsigned("app"), fleet.signed("app"));
    cluster.run(&unsigned.pinned()).denied("no signature", "signed");
    fleet.unsigned("app");
    assert_eq!(image_of(&cluster.run(&signed.pinned()).admitted()), signed.pinned());
    assert!(!fleet.proxy.take_requests().iter().any(|request| request.path.ends_with("/v1")));
}

#[test]
fn what_is_pinned_is_what_was_verified_when_a_tag_moves() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let cluster = fleet.join("prod");
    let signed = fleet.signed("app");
    fleet.unsigned("app");
    // The tag points to the signed image for the first request only.
    let (first, digest) = (AtomicBool::new(true), signed.digest.to_string());
    fleet.proxy.intercept(move |request| {
        let is_first = request.path.ends_with("/v1") && first.swap(false, Ordering::SeqCst);
        is_first.then(|| [("docker-content-digest", digest.clone())].into_response())
    });
    assert_eq!(image_of(&cluster.run(&signed.tagged()).admitted()), signed.pinned());
    cluster.run(&signed.tagged()).denied("no signature", "signed");
}

#[test]
fn what_a_registry_serves_must_hash_to_its_digest() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let cluster = fleet.join("prod");
    for (format, kind) in [(Bundle, "/manifests/sha256:"), (Legacy, "/blobs/")] {
        let image = fleet.signed_by(&RELEASE, format, "app");
        fleet.proxy.intercept(move |request| request.path.contains(kind).then(|| "{}".into_response()));
        assert_contains(
            &cluster.run(&image.pinned()).denied("bad reply from registry", "signed"),
            "has another digest",
        );
    }
    let image = fleet.signed("app");
    fleet
        .proxy
        .intercept(|request| request.path.contains("/blobs/").then(|| "<html>".repeat(500).into_response()));
    cluster.run(&image.pinned()).denied("bad reply from registry", "signed");
}

#[test]
fn kubectl_debug_is_judged_by_its_own_image() {
    let fleet = Fleet::start(&[]);
    let cluster = fleet.join("prod");
    let (good, bad) = (fleet.signed("good"), fleet.unsigned("bad"));
    let before = cluster.kubectl(&format!("run old --image {} -o json", bad.tagged())).admitted();
    fleet.apply(&[signed("enforce")]);
    let debug =
        |image: &Image| cluster.kubectl(&format!("debug old --profile=general --image {}", image.tagged()));
    debug(&bad).denied("no signature", "signed");
    debug(&good).admitted();
    debug(&good).admitted();
    let after = cluster.get("pod/old");
    assert_eq!(after["spec"]["ephemeralContainers"][1]["image"], good.pinned());
    assert_eq!((image_of(&after), results_of(&after)), (image_of(&before), results_of(&before)));
}

#[test]
fn changing_one_image_of_a_pod_judges_that_one() {
    let fleet = Fleet::start(&[signed("warn")]);
    let cluster = fleet.join("prod");
    let (good, bad, next) = (fleet.signed("good"), fleet.unsigned("bad"), fleet.signed("next"));
    let mut manifest = pod(&good.tagged());
    manifest["spec"]["containers"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "old", "image": bad.tagged()}));
    let before = cluster.create(&manifest).warned("no signature", "signed");
    fleet.apply(&[signed("enforce")]);
    let set_image = |image: &Image| {
        cluster.kubectl_with(&format!("set image -o json -f - app={}", image.tagged()), &manifest)
    };
    set_image(&bad).denied("no signature", "signed");
    let after = set_image(&next).admitted();
    assert_eq!(results_of(&after)[0]["image"], next.pinned());
    assert_eq!(results_of(&after)[1], results_of(&before)[1]);
}

#[test]
fn a_warn_policy_and_an_enforcing_one_are_each_named_rightly() {
    let fleet = Fleet::start(&[signed("enforce"), policy("next-key", "warn", "**", key(&STRANGER))]);
    let cluster = fleet.join("prod");
    let answer = cluster.run(&fleet.unsigned("app").tagged());
    assert!(!answer.denied("no signature", "signed").contains("next-key"));
    assert_eq!(answer.warnings().len(), 1);
    assert_contains(answer.warnings()[0], "(policy next-key)");
}

#[test]
fn many_warnings_are_summarised_and_none_is_cut() {
    let fleet = Fleet::start(&[policy("banned", "warn", "**", always("fail"))]);
    let cluster = fleet.join("prod");
    let mut manifest = pod("unused");
    manifest["spec"]["containers"] =
        (0..100).map(|n| json!({"name": format!("c{n}"), "image": format!("image-{n}")})).collect();
    let answer = cluster.create(&manifest);
    let warnings = answer.warnings();
    let (summary, shown) = warnings.split_last().unwrap();
    assert!(shown.iter().all(|warning| warning.ends_with("Use another image.")));
    assert!(summary.starts_with(&format!("{} more findings", 100 - shown.len())), "{summary}");
}

#[test]
fn images_that_a_later_webhook_adds_or_replaces_are_pinned_and_judged() {
    let fleet = Fleet::start(&[signed("enforce"), settings(json!({"noMatch": "deny"}))]);
    let cluster = fleet.join("prod");
    let (good, bad) = (fleet.signed("good"), fleet.unsigned("bad"));
    start_injector(&cluster);
    let injected = |main: &str, sidecar: &Image| {
        let mut manifest = pod(main);
        manifest["metadata"]["annotations"]["inject"] = sidecar.tagged().into();
        cluster.dry_run(&manifest)
    };
    eventually("the injector to be called", || injected(&good.tagged(), &bad).denial().is_some());
    for main in [&good.tagged(), "auto"] {
        injected(main, &bad).denied("no signature", "signed");
        let pod = injected(main, &good).admitted();
        let containers = pod["spec"]["containers"].as_array().unwrap();
        assert!(containers.iter().all(|container| container["image"] == good.pinned()), "{pod}");
        assert_eq!(results_of(&pod).as_array().unwrap().len(), containers.len());
    }
}

/// A webhook that runs after ours. It puts the image in the annotation `inject` in place of `auto`,
/// or else adds it as a sidecar.
fn start_injector(cluster: &Member) {
    let inject = |axum::Json(review): axum::Json<Value>| async move {
        let pod = &review["request"]["object"];
        let image = &pod["metadata"]["annotations"]["inject"];
        let patch = match image_of(pod) {
            "auto" => json!([{"op": "replace", "path": "/spec/containers/0/image", "value": image}]),
            _ => {
                json!([{"op": "add", "path": "/spec/containers/-", "value": {"name": "sidecar", "image": image}}])
            }
        };
        axum::Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": {
            "uid": review["request"]["uid"], "allowed": true,
            "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string()),
        }}))
    };
    let (ca, address) = (Identity::new_ca("injector").unwrap(), free_address().unwrap());
    let Identity { certificate, key } =
        ca.issue(vec!["127.0.0.1".into()], Duration::from_secs(3600)).unwrap();
    http::runtime().unwrap().spawn(async move {
        let tls =
            axum_server::tls_rustls::RustlsConfig::from_pem(certificate.into(), key.into()).await.unwrap();
        axum_server::bind_rustls(address, tls)
            .serve(axum::Router::new().fallback(inject).into_make_service())
            .await
    });
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": "zz-injector"},
        "webhooks": [{
            "name": "injector.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "clientConfig": {"url": format!("https://{address}/"), "caBundle": BASE64_STANDARD.encode(ca.certificate)},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": cluster.namespace}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
        }],
    });
    cluster.create(&configuration).0.ok().unwrap();
}
