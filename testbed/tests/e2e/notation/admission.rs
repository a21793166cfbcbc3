//! Notation is one more kind of authority: admission, the cache, outages, `revoke` and `discover` work for it.

use super::*;

const LEAF_SUBJECT: &str = "x509.subject: C=US, ST=WA, O=Acme, CN=leaf";

#[test]
fn a_signed_image_is_admitted_once_for_the_fleet_and_restarts_without_the_service_until_its_signature_ends() {
    let root = spec("root", CA).self_signed();
    let leaf = spec("leaf", LEAF).issued_by(&root);
    let mut fleet = Fleet::start(&[notation_policy(trusting(&root))]);
    let (mut first, second) = (fleet.join("first"), fleet.join("second"));
    let image = fleet.notarised("web", &leaf);

    let pod = first.run(&image.tagged()).admitted();
    assert_eq!(image_of(&pod), image.pinned());
    assert_contains(&results_of(&pod).to_string(), LEAF_SUBJECT);
    fleet.proxy.take_requests();
    second.run(&image.pinned()).admitted();
    fleet.assert_no_requests();
    assert_contains(
        &first.run(&fleet.signed("by-cosign").tagged()).denied("no signature", "signed"),
        "notation sign",
    );

    let end = Timestamp::now() + SignedDuration::from_secs(20);
    let brief = fleet.notarised_as("brief", &leaf, |draft| draft.with_critical(EXPIRY, json!(end)));
    first.run(&brief.tagged()).warned(&format!("signature ends {end:.0}"), "signed");
    fleet.service.stop(SIGKILL).unwrap();
    first.shim.stop(SIGTERM).unwrap();
    first.shim.resume().unwrap();
    eventually("the remembered pass to end", || first.run(&brief.tagged()).denial().is_some());
    assert!(Timestamp::now().as_second() >= end.as_second());
    assert_eq!(image_of(&first.run(&image.tagged()).admitted()), image.pinned());

    fleet.service.resume().unwrap();
    assert_exit(&fleet.try_cli(&format!("explain {}", brief.pinned())), 1, "expired signature");
}

#[test]
fn one_policy_takes_either_kind_and_a_certificate_or_a_subject_is_revoked() {
    let root = spec("root", CA).self_signed();
    let intermediate = spec("intermediate", CA).issued_by(&root);
    let signers = [
        spec("leaf", LEAF).issued_by(&root),
        Spec { subject: "/C=US/ST=WA/O=Acme/OU=a/OU=b/CN=ci".to_owned(), ..spec("ci", LEAF) }
            .issued_by(&root),
        spec("deep", LEAF).issued_by(&intermediate),
    ];
    let from_secret = with(trusting(&root), "/notation/trustStore", json!({"secretRef": {"name": "roots"}}));
    let either = with(signed("enforce"), "/spec/authorities", json!([key(&RELEASE), from_secret]));
    let fleet = Fleet::start(&[secret("roots", json!({"ca.crt": root.pem()})), either]);
    let mut images = Vec::from_iter(signers.iter().map(|signer| fleet.notarised("app", signer)));
    images.push(fleet.signed("app"));
    let explain = |image: &Image| fleet.try_cli(&format!("explain {}", image.pinned()));
    let passing = || Vec::from_iter(images.iter().map(|image| explain(image).is_ok()));

    assert_eq!(passing(), [true; 4]);
    assert_exit(&explain(&fleet.unsigned("app")), 1, "with cosign sign or notation sign");
    fleet.cli(&format!("revoke --certificate {}", signers[0].path("cert.pem")));
    assert_eq!(passing(), [false, true, true, true]);
    fleet.cli("revoke --subject CN=ci,OU=b,OU=a,O=Acme,S=WA,C=US");
    assert_eq!(passing(), [false, false, true, true]);
    fleet.cli(&format!("revoke --certificate {}", intermediate.path("cert.pem")));
    assert_eq!(passing(), [false, false, false, true]);
    assert_exit(&explain(&images[2]), 1, "revoked");

    // An exception does not lift a revocation, also once the signature has lapsed.
    let lapsed =
        |signer| fleet.notarised_as("app", signer, |draft| draft.with_critical(EXPIRY, json!(in_hours(-1))));
    fleet.apply(&[exception_to("signed", "app", json!({"images": ["**/app"]}))]);
    let unrevoked = spec("other", LEAF).issued_by(&root);
    assert_eq!([&signers[0], &unrevoked].map(|signer| explain(&lapsed(signer)).is_ok()), [false, true]);

    fleet.add_token("planner", "--role planner");
    let new_root = [notation_policy(trusting(&spec("other", CA).self_signed()))];
    assert_exit(
        &fleet.apply_with(&["--dry-run", "--config", "planner"], &new_root),
        0,
        "addresses to ask about revocation",
    );
}

#[test]
fn discover_names_the_signers_of_known_stores_and_a_team_hears_of_an_end() {
    let root = spec("root", CA).self_signed();
    let (leaf, forger) = (spec("leaf", LEAF).issued_by(&root), spec("leaf", LEAF).self_signed());
    let receiver = Receiver::start(true);
    let channel =
        receiver.channel("shop", json!({"format": "json", "teams": ["shop"], "topics": ["expiring"]}));
    let fleet =
        Fleet::start(&[&[policy("signed", "warn", "**/covered", trusting(&root))], &channel[..]].concat());
    let ending =
        fleet.notarised_as("covered", &leaf, |draft| draft.with_critical(EXPIRY, json!(in_hours(48))));
    let images = [ending, fleet.notarised("known", &leaf), fleet.notarised("forged", &forger)];
    let workloads = images.iter().map(|image| crate::web::deployed("shop", &image.repository, &[image]));
    Reporter::join(&fleet, "prod").sync(workloads.collect(), Vec::new());
    fleet.await_scan_of(3);

    fleet.cli("discover --wait");
    let signers_of = |image: &Image| {
        let listed = fleet.json("images");
        let listed = listed
            .as_array()
            .unwrap()
            .iter()
            .find(|listed| listed["image"].as_str().unwrap().ends_with(image.digest.hex()));
        json!(Vec::from_iter(
            listed.unwrap()["signers"]
                .as_array()
                .unwrap()
                .iter()
                .map(|signer| [&signer["kind"], &signer["name"]])
        ))
    };
    assert_eq!(
        images.each_ref().map(signers_of),
        [LEAF_SUBJECT, LEAF_SUBJECT, "unknown"].map(|name| json!([["notation", name]]))
    );
    let suggested = fleet.cli("suggest");
    fleet.service.cli(&["apply", "-f", "-"], &suggested).unwrap().ok().unwrap();
    assert_exit(&fleet.try_cli(&format!("explain {}", images[1].pinned())), 0, LEAF_SUBJECT);

    // Notices of time are looked for as a service starts, and then only now and again.
    let _replica = fleet.another_replica();
    receiver.await_topics(&["expiring"]);
    assert_contains(&receiver.about("expiring").to_string(), "Sign it again before then");
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    let root = spec("root", CA).self_signed();
    let (store, leaf) = (Store::start(), spec("leaf", LEAF).issued_by(&root));
    let profile = "arn:aws:signer:eu-west-1:123456789012:/signing-profiles/Release";
    for (pointer, value, said) in [
        (
            "/attestations",
            json!([{"name": "a", "predicateType": "custom"}]),
            "attestations: this is for cosign's",
        ),
        ("/source", json!([{"tagPrefix": "a"}]), "remove tagPrefix"),
        ("/notation/identities", json!([profile]), "signingAuthorityStore: AWS Signer is"),
        ("/notation/identities", json!([profile.replace("eu-west-1", "a.test/")]), "write the ARN as"),
        ("/notation/identities", json!(["x509.subject: O=Acme"]), "add C"),
        ("/notation/trustStore", json!({"data": leaf.pem()}), "give this certificate's root"),
        ("/notation/verifyTimestamp", json!("always"), "needs a timestampStore"),
    ] {
        let output = store.run_check(
            &[notation_policy(with(trusting(&root), pointer, value))],
            &["127.0.0.1:1/app"],
            &[],
        );
        assert!(!output.is_ok());
        assert_contains(&output.stderr, said);
    }
}
