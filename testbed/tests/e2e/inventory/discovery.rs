//! `discover` and `suggest`, on the first day.

use super::*;

const API: &str = "https://ci.test/acme/api/release.yaml@refs/heads/main";
const WORKER_1: &str = "https://ci.test/acme/worker/release.yaml@refs/tags/v1.0.0";
const WORKER_2: &str = "https://ci.test/acme/worker/release.yaml@refs/tags/v2.0.0";

/// Applies what `suggest` prints, and holds each policy's figures against what it predicted.
fn apply_suggestions(fleet: &Fleet, workloads: usize) -> Value {
    let suggested = fleet.json("suggest");
    let applied = fleet.service.cli(&["apply", "-f", "-"], &fleet.cli("suggest")).unwrap();
    assert_eq!((applied.code, applied.stderr.as_str()), (Some(0), ""));
    fleet.await_scan_of(workloads);
    let adoption = fleet.json("adoption --by policy");
    for policy in list(&suggested["policies"]) {
        let row =
            list(&adoption).iter().find(|row| row["name"] == policy["document"]["metadata"]["name"]).unwrap();
        for state in ["passing", "failing", "unknown"] {
            assert_eq!(row[state], policy[state], "{state} in {policy:#}");
        }
    }
    suggested
}

/// Each policy as `GLOBS PASSING/FAILING`, and each of the rest as `REPOSITORY REASON`, without the registry.
fn outline(fleet: &Fleet, suggested: &Value) -> Vec<String> {
    let policy = |policy: &Value| {
        let globs = texts(&policy["document"]["spec"]["images"], "glob").join(",");
        format!("{globs} {}/{}", policy["passing"], policy["failing"])
    };
    let left = |left: &Value| {
        format!("{} {}", left["repository"].as_str().unwrap(), left["reason"].as_str().unwrap())
    };
    let lines =
        list(&suggested["policies"]).iter().map(policy).chain(list(&suggested["rest"]).iter().map(left));
    lines.map(|line| line.replace(&format!("{}/", fleet.proxy.address), "")).collect()
}

#[test]
fn discover_suggest_and_apply_lead_to_the_states_that_were_predicted() {
    let fleet = Fleet::start(&[SIGSTORE.document()]);
    let web = signed_as(&fleet, SUBJECT, Legacy, "shop/web");
    let cart = signed_as(&fleet, SUBJECT, Bundle, "shop/cart");
    let old_cart = fleet.proxy.front(fleet.registry.push("shop/cart", "old").unwrap());
    let api = signed_as(&fleet, API, Bundle, "acme/api");
    let worker = signed_as(&fleet, WORKER_1, Legacy, "acme/worker");
    let (by_key, by_other_key) = (fleet.signed("keyed/one"), fleet.signed_by(&STRANGER, Bundle, "keyed/two"));
    let unsigned = fleet.unsigned("acme/legacy");
    RELEASE.attest(&web, Legacy, "spdxjson", &json!({})).unwrap();
    let workloads: [&[&Image]; 9] = [
        &[&web],
        &[&web, &api],
        &[&cart],
        &[&old_cart, &web],
        &[&api, &unsigned],
        &[&worker],
        &[&by_key],
        &[&by_other_key],
        &[&unsigned],
    ];
    fleet.proxy.take_requests();
    let _prod = report(&fleet, "prod", &workloads);

    assert_eq!(texts(&fleet.json("images"), "state"), ["uncovered"; 8]);
    assert_eq!(texts(&fleet.json("suggest")["rest"], "reason"), ["not-looked-up"; 7]);
    fleet.assert_no_requests();

    assert_exit(&fleet.try_cli("discover --wait"), 0, "8/8");
    let images = fleet.json("images");
    assert_eq!(texts(&images, "state"), ["uncovered"; 8], "what it finds makes nothing pass");
    assert_eq!(signers_of(&entry_for(&images, &cart)), [format!("keyless {SUBJECT}")]);
    assert_eq!(entry_for(&images, &api)["signers"][0]["issuer"], ISSUER);
    assert_eq!(entry_for(&images, &web)["attestations"], json!(["https://spdx.dev/Document"]));
    assert_eq!(signers_of(&entry_for(&images, &by_other_key)), ["key unknown"]);
    assert_eq!(signers_of(&entry_for(&images, &unsigned)), [""; 0]);

    let printed = fleet.cli("suggest");
    for said in
        ["check each signer before you trust it", "# Would pass 3 workloads, and warn of 1.", "unknown key"]
    {
        assert_contains(&printed, said);
    }
    let suggested = apply_suggestions(&fleet, workloads.len());
    let expected = [
        "acme/api 2/0",
        "acme/worker 1/0",
        "shop/** 3/1",
        "acme/legacy unsigned",
        "shop/cart unsigned",
        "keyed/one unknown-key",
        "keyed/two unknown-key",
    ];
    assert_eq!(outline(&fleet, &suggested), expected);

    // The next release passes, and no other workflow does.
    let explain = |subject| {
        fleet.try_cli(&format!("explain {}", signed_as(&fleet, subject, Legacy, "acme/worker").pinned()))
    };
    assert_exit(&explain(WORKER_2), 0, "allow");
    assert_exit(&explain("https://ci.test/acme/worker/releaseXyaml@refs/tags/v1.0.0"), 0, "wrong signer");

    // A key is known once some policy has it.
    let both = json!([key(&RELEASE), with(key(&STRANGER), "/name", "vendor".into())]);
    fleet.apply(&[with(policy("keys", "warn", "elsewhere.test/**", json!({})), "/spec/authorities", both)]);
    fleet.cli("discover --wait");
    assert_eq!(signers_of(&entry_for(&fleet.json("images"), &by_other_key)), ["key vendor"]);
    let suggested = apply_suggestions(&fleet, workloads.len());
    assert_eq!(outline(&fleet, &suggested), ["keyed/one 1/0", "keyed/two 1/0", "acme/legacy unsigned"]);
}

#[test]
fn a_certificate_that_no_applied_root_vouches_for_names_nobody() {
    let fleet =
        Fleet::start(&[SIGSTORE.document(), policy("ci", "warn", "127.0.0.1:*/covered-*", keyless())]);
    let forger = ELSEWHERE.ca.issue(Leaf::default());
    let forge = |format, repository| {
        let image = fleet.signed_by(&forger, format, repository);
        ELSEWHERE.notarise(&fleet, &image, &forger, Proofs::logged());
        image
    };
    let genuine = signed_as(&fleet, SUBJECT, Legacy, "genuine");
    let copy = fleet.with_copied_signature(&genuine, ".sig");
    let forged = [forge(Legacy, "legacy"), forge(Bundle, "bundle"), forge(Legacy, "covered-app")];
    let _prod = report(&fleet, "prod", &[&[&genuine, &copy], &[&forged[0], &forged[1]], &[&forged[2]]]);
    fleet.cli("discover --wait");

    // A preview verifies by a root that is never applied.
    let their_root = with(ELSEWHERE.document(), "/metadata/name", "theirs".into());
    let authority = with(keyless(), "/keyless/trustRootRef", "theirs".into());
    let tried = fleet.apply_with(&["--dry-run"], &[their_root, policy("tried", "enforce", "**", authority)]);
    assert!(!tried.stdout.contains("app-1"), "the forged images pass under their own root: {tried:?}");

    let images = fleet.json("images");
    for image in &forged {
        let entry = entry_for(&images, image);
        assert_eq!(signers_of(&entry), ["keyless unknown"]);
        assert!(!entry.to_string().contains("ci.test") && !entry.to_string().contains(ISSUER), "{entry:#}");
    }
    assert_eq!(signers_of(&entry_for(&images, &copy)), [""; 0]);
    assert_eq!(texts(&fleet.json("images --signer CI.test"), "image"), [id_of(&genuine)]);
    let expected =
        ["genuine 0/1", "genuine unsigned", "bundle unknown-certificate", "legacy unknown-certificate"];
    assert_eq!(outline(&fleet, &fleet.json("suggest")), expected);

    // Nor does a root that is trusted no longer.
    fleet.cli("delete policy ci");
    fleet.cli("delete trustroot private");
    assert_eq!(signers_of(&entry_for(&fleet.json("images"), &genuine)), ["keyless unknown"]);
}

#[test]
fn a_fault_is_not_unsigned_and_only_what_is_asked_for_is_looked_up() {
    let fleet = Fleet::start(&[policy("signed", "warn", "127.0.0.1:*/covered", key(&RELEASE))]);
    let [covered, wanted, other] = ["covered", "wanted", "other"].map(|name| fleet.signed(name));
    let _prod = report(&fleet, "prod", &[&[&covered], &[&wanted], &[&other]]);
    fleet.fail_with(503);
    assert_exit(&fleet.try_cli("discover --wait 127.0.0.1:*/wanted"), 0, "1 image could not be looked up");
    assert_eq!(texts(&fleet.json("suggest")["rest"], "reason"), ["not-looked-up"; 2]);

    fleet.recover();
    fleet.proxy.take_requests();
    fleet.cli("discover --wait 127.0.0.1:*/wanted");
    assert!(!format!("{:?}", fleet.proxy.take_requests()).contains("other"));
    assert_eq!(signers_of(&entry_for(&fleet.json("images"), &wanted)), ["key release"]);
    assert_contains(&fleet.cli("discover --wait"), "2 images");
    assert!(!format!("{:?}", fleet.proxy.take_requests()).contains("covered"));
    assert_exit(&fleet.try_cli("discover a?b"), 1, "is not allowed in a glob");

    std::fs::write(fleet.service.home().join("leaked.pub"), &RELEASE.public_key).unwrap();
    fleet.cli("revoke --key leaked.pub");
    assert_eq!(outline(&fleet, &fleet.json("suggest")), ["other revoked", "wanted revoked"]);

    fleet.cli("token add reader --role viewer --out reader.yaml");
    assert_exit(&fleet.try_cli("discover --config reader.yaml"), 2, "use an admin's");
    for command in
        ["images", "images --on today", "images --by signer", "suggest", "audit", "exceptions --past"]
    {
        fleet.cli(&format!("{command} --config reader.yaml"));
    }
}

#[test]
fn a_shared_workflow_is_trusted_only_for_the_repository_that_has_called_it() {
    const SHARED: &str = "https://ci.test/everyone/builder/build.yaml@refs/tags/v2";
    let fleet = Fleet::start(&[SIGSTORE.document()]);
    let signer = SIGSTORE.ca.issue(Leaf { subject: SHARED, runner: Some("hosted"), ..Leaf::default() });
    let ours = fleet.signed_by(&signer, Bundle, "app");
    SIGSTORE.notarise(&fleet, &ours, &signer, Proofs::logged());
    let _prod = report(&fleet, "prod", &[&[&ours]]);
    fleet.cli("discover --wait");
    assert_eq!(outline(&fleet, &apply_suggestions(&fleet, 1)), ["app 1/0"]);

    let anyones = signed_as(&fleet, SHARED, Bundle, "app");
    assert_exit(&fleet.try_cli(&format!("explain {}", anyones.pinned())), 0, "rule not met");
}

#[test]
fn discover_takes_away_no_signer_of_an_attestation() {
    let authority =
        with(key(&RELEASE), "/attestations", json!([{"name": "sbom", "predicateType": "spdxjson"}]));
    let fleet = Fleet::start(&[policy("attested", "warn", "127.0.0.1:*/**", authority)]);
    let image = fleet.unsigned("app");
    RELEASE.attest(&image, Legacy, "spdxjson", &json!({})).unwrap();
    let _prod = report(&fleet, "prod", &[&[&image]]);
    fleet.cli("discover --wait **");
    assert_eq!(texts(&fleet.json("images --signer release"), "image"), [id_of(&image)]);
}
