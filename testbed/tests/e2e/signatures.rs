//! Which images pass a policy with a key.

use crate::support::*;

#[test]
fn a_signed_image_is_admitted_pinned_and_annotated_in_each_format() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let cluster = fleet.join("prod");
    for (format, referrers_api) in [(Legacy, false), (Bundle, false), (Bundle, true)] {
        fleet.proxy.behave(Behaviour { referrers_api, ..Behaviour::default() });
        let index = fleet.proxy.front(fleet.registry.push_multi_arch("multi", "v1").unwrap());
        RELEASE.sign(&index, format).unwrap();
        for image in [fleet.signed_by(&RELEASE, format, "app"), index] {
            let pod = cluster.run(&image.tagged()).admitted();
            assert_eq!(image_of(&pod), image.pinned());
            let result = &results_of(&pod)[0];
            assert_eq!((&result["image"], &result["result"]), (&json!(image.pinned()), &json!("allow")));
            let signatures = &result["policyResults"]["signed"]["authorityMatches"]["release"]["signatures"];
            assert_eq!(signatures.as_array().unwrap().len(), 1);
        }
    }
}

#[test]
fn images_without_a_valid_signature_are_warned_about_and_then_denied() {
    let fleet = Fleet::start(&[signed("warn")]);
    let cluster = fleet.join("prod");
    let attested = fleet.unsigned("attested");
    RELEASE.attest(&attested, Bundle, "custom", &json!({"scan": "clean"})).unwrap();
    let cases = [
        (fleet.unsigned("none"), "no signature"),
        (fleet.signed_by(&STRANGER, Legacy, "other-legacy"), "wrong key"),
        (fleet.signed_by(&STRANGER, Bundle, "other-bundle"), "wrong key"),
        (fleet.with_copied_signature(&fleet.signed("copy-legacy"), ".sig"), "signature of another image"),
        (
            fleet.with_copied_signature(&fleet.signed_by(&RELEASE, Bundle, "copy-bundle"), ""),
            "signature of another image",
        ),
        (attested, "attested but not signed"),
    ];
    for (image, cause) in &cases {
        let pod = cluster.run(&image.tagged()).warned(cause, "signed");
        assert_eq!(results_of(&pod)[0]["result"], "warn");
    }
    fleet.apply(&[signed("enforce")]);
    for (image, cause) in &cases {
        let message = cluster.run(&image.tagged()).denied(cause, "signed");
        assert_contains(&message, &format!("cosign sign [--key KEY] {}", image.pinned()));
    }
}

#[test]
fn a_signature_by_another_key_hides_no_valid_one() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let cluster = fleet.join("prod");
    for valid in Format::BOTH {
        let image = fleet.signed_by(&STRANGER, Legacy, "app");
        RELEASE.sign(&image, valid).unwrap();
        STRANGER.sign(&image, Bundle).unwrap();
        cluster.run(&image.tagged()).admitted();
    }
}

#[test]
fn a_private_registry_is_read_with_the_docker_config() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let cluster = fleet.join("prod");
    let config = fleet.service.home().join(".docker/config.json");
    std::fs::create_dir(config.parent().unwrap()).unwrap();
    for (bearer, repository) in [(false, "basic"), (true, "bearer")] {
        let image = fleet.signed(repository);
        fleet.proxy.behave(Behaviour { login: Some("robot:hunter2".into()), bearer, ..Behaviour::default() });
        let log_in = |password: &str| {
            let auths =
                json!({"auths": {image.host.to_string(): {"username": "robot", "password": password}}});
            std::fs::write(&config, auths.to_string()).unwrap();
        };
        log_in("wrong");
        cluster.run(&image.tagged()).denied("registry refused access", "signed");
        log_in("hunter2");
        fleet.proxy.take_requests();
        cluster.run(&image.tagged()).admitted();
        let logins =
            fleet.proxy.take_requests().into_iter().filter(|request| request.path.starts_with("/token"));
        assert_eq!(logins.count(), usize::from(bearer));
    }
    assert!(!fleet.service.process().unwrap().log().contains("hunter2"));
}

#[test]
fn no_spelling_escapes_a_glob_and_nonsense_is_never_a_pass() {
    let mut banned = policy("banned", "enforce", "docker.io/library/nginx", always("fail"));
    banned["spec"]["authorities"][0]["static"]["message"] = "Use the company's base image".into();
    let fleet = Fleet::start(&[banned]);
    let cluster = fleet.join("prod");
    let by_digest = format!("nginx:1@sha256:{}", "a".repeat(64));
    for image in
        ["nginx", "library/nginx:1", "index.docker.io/nginx", "DOCKER.IO:443/library/nginx", &by_digest]
    {
        assert_contains(&cluster.run(image).denied("not allowed", "banned"), "Use the company's base image.");
    }
    for image in ["NGINX", "nginx@sha256:abc", "https://docker.io/nginx"] {
        cluster.run(image).denied("invalid image reference", "");
    }
    cluster.run("redis").admitted();
}
