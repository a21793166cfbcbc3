//! A workload is judged as it runs and as it would restart.

use super::*;

/// Each failing finding as `NAME REASON VERDICT MODE`.
fn findings(fleet: &Fleet) -> Vec<String> {
    let line = |finding: &Value| {
        ["name", "reason", "verdict", "mode"].map(|field| finding[field].as_str().unwrap()).join(" ")
    };
    fleet.json("findings").as_array().unwrap().iter().map(line).collect()
}

#[test]
fn a_moved_tag_shows_by_itself_and_every_reader_says_what_promote_does() {
    let options = ["--scan-every=2s", "--scan-rate=1000", "--refresh-figures-after=100ms"];
    let fleet = Fleet::start_with(&options, &[signed("warn")]);
    let (web, old) = (fleet.signed("web"), fleet.unsigned("old"));
    fleet.signed("old");
    Reporter::join(&fleet, "prod").sync(vec![running("web", &web), running("old", &old)], Vec::new());
    fleet.await_failing(&["prod/old"]);
    let page = fleet.signed_in_page();
    let assert_all_say = |is_ready: bool, reasons: &[&str]| {
        let expected = json!([{"policy": "signed", "cluster": "prod", "mode": "warn", "ready": is_ready, "reasons": reasons}]);
        eventually("readiness", || fleet.json("readiness") == expected);
        assert_eq!(fleet.try_cli("promote signed --dry-run").is_ok(), is_ready);
        let labels = [("policy", "signed"), ("cluster", "prod")];
        eventually("the gauge", || fleet.metric("policy_ready", &labels) == u64::from(is_ready));
        let panel = crate::grafana::sql_panel(&fleet.database, "adoption.json", "Readiness").remove(0);
        assert_eq!(panel[3..5], [if is_ready { "ready" } else { "not ready" }, &reasons.join("; ")]);
        let dom = browse(&format!("{}/policy?name=signed", page.url), &["--dump-dom"]).unwrap();
        assert_contains(&dom, if is_ready { ">ready</span>" } else { ">not ready</span>" });
        reasons.iter().for_each(|reason| assert_contains(&dom, reason));
    };
    assert_eq!(findings(&fleet), ["old no-signature running warn"]);
    assert_all_say(true, &[]);

    fleet.unsigned("web");
    fleet.await_failing(&["prod/old", "prod/web"]);
    assert_eq!(findings(&fleet)[1], "web no-signature restart warn");
    assert_all_say(false, &["1 workload would be denied on restart"]);
    let denied = || fleet.metric("workloads_denied_on_restart", &[("cluster", "prod")]);
    assert_eq!(denied(), 0);
    fleet.cli("promote signed --force");
    eventually("the gauge of the alert", || denied() == 1);
}

#[test]
fn promote_sees_a_tag_that_has_moved_since_the_scan_and_readiness_then_agrees() {
    let fleet = Fleet::start(&[signed("warn")]);
    Reporter::join(&fleet, "prod").sync(vec![running("web", &fleet.signed("web"))], Vec::new());
    fleet.await_scan_of(1);
    assert_eq!(fleet.json("readiness")[0]["ready"], true);
    fleet.unsigned("web");
    assert_exit(&fleet.try_cli("promote signed"), 1, "1 workload would be denied on restart");
    assert_eq!(fleet.json("readiness")[0]["ready"], false);
}

#[test]
fn no_match_and_a_revoked_digest_are_findings_and_signing_is_not_asked_for_them() {
    let fleet = Fleet::start(&[]);
    let [stray, leaked, allowed, unsigned] =
        ["stray", "leaked", "allowed", "unsigned"].map(|name| fleet.unsigned(name));
    let glob = |image: &Image| format!("{}/{}", image.host, image.repository);
    let revocation =
        |name, image: &Image| ours("Revocation", name, json!({"digest": image.digest.to_string()}));
    RELEASE.sign(&leaked, Legacy).unwrap();
    fleet.apply(&[
        policy("leaked", "warn", &glob(&leaked), key(&RELEASE)),
        policy("unsigned", "warn", &glob(&unsigned), key(&RELEASE)),
        policy("allowed", "warn", &glob(&allowed), always("pass")),
        settings(json!({"noMatch": "deny"})),
        revocation("a", &leaked),
        revocation("b", &allowed),
    ]);
    let mut workloads = [&stray, &leaked, &unsigned].map(|image| running(&image.repository, image)).to_vec();
    workloads.push(item("shop", "allowed", "checkout", &[&allowed.tagged()]));
    Reporter::join(&fleet, "prod").sync(workloads, Vec::new());
    fleet.await_scan_of(4);

    // Only under enforce is a tag held against the revocations where a static authority passes it.
    let expected = [
        "allowed revoked restart warn",
        "leaked revoked both enforce",
        "stray no-matching-policy both enforce",
        "unsigned no-signature both warn",
    ];
    assert_eq!(findings(&fleet), expected);
    assert_eq!(
        fleet.sql("SELECT name FROM reporting.workloads WHERE denied_on_restart ORDER BY 1"),
        "leaked\nstray"
    );
    assert_eq!(fleet.sql("SELECT repository FROM reporting.images_to_sign"), glob(&unsigned));
    assert_eq!(fleet.json("readiness allowed")[0]["ready"], false);
    assert_exit(&fleet.try_cli("promote allowed --grandfather 30d"), 1, "a revocation is or may be involved");
}

#[test]
fn a_fault_keeps_a_known_failure_as_not_checked_since() {
    let fleet = Fleet::start(&[signed("enforce")]);
    Reporter::join(&fleet, "prod").sync(vec![running("web", &fleet.unsigned("web"))], Vec::new());
    fleet.await_failing(&["prod/web"]);
    let known = fleet.json("findings")[0].take();
    assert_eq!((&known["unchecked"], &known["deniesRestart"]), (&json!(false), &json!(true)));

    fleet.fail_with(503);
    for _ in 0..2 {
        fleet.cli("rescan --wait");
        assert_eq!(fleet.json("findings"), json!([with(known.clone(), "/unchecked", true.into())]));
    }
    assert_contains(&fleet.cli("findings"), "not since");
    assert_eq!(fleet.json("adoption")[0]["failing"], 1);

    fleet.recover();
    fleet.cli("rescan --wait");
    let checked = fleet.json("findings")[0].take();
    assert_eq!((&checked["unchecked"], &checked["since"]), (&json!(false), &known["since"]));
    assert_ne!(checked["checked"], known["checked"]);
}

#[test]
fn a_mode_that_the_shim_has_not_heard_of_and_objects_that_it_cannot_list_are_reasons() {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["limitranges"]});
    let fleet = Fleet::start(&[signed("warn")]);
    let mut cluster = join_reporting(&fleet);
    fleet.apply(&cel_documents("limits", rule.clone(), "true", "Warn"));
    let reasons = |policy: &str| fleet.json(&format!("readiness {policy}"))[0]["reasons"].to_string();
    eventually("the problem", || reasons("limits").contains("cannot list limitranges"));
    assert_exit(&fleet.try_cli("promote limits"), 1, "cannot list limitranges");
    assert_exit(
        &fleet.try_apply(&cel_documents("limits", rule, "true", "Deny")),
        1,
        "cannot list limitranges",
    );

    cluster.shim.stop(SIGKILL).unwrap();
    fleet.cli("promote signed --force");
    assert_contains(&reasons("signed"), "the mode enforce is not in force yet in prod");
    assert_eq!(fleet.sql("SELECT mode FROM reporting.readiness WHERE policy = 'signed'"), "warn");
    cluster.shim.resume().unwrap();
    let in_force =
        json!([{"policy": "signed", "cluster": "prod", "mode": "enforce", "ready": true, "reasons": []}]);
    eventually("the mode", || fleet.json("readiness signed --clusters env=prod") == in_force);
    assert_exit(&fleet.try_cli("readiness singed"), 1, "no policy is named");
}
