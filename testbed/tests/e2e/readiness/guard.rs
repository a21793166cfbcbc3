//! `apply`, `rollback`, `delete` and `cluster label` refuse to deny what runs.

use super::*;

const REFUSED: &str = "1 workload would be denied on restart";

/// One signed workload and one that is not, under `signed` in warn.
fn fleet_with_workloads() -> Fleet {
    let fleet = Fleet::start(&[signed("warn")]);
    let workloads = vec![running("web", &fleet.signed("web")), running("legacy", &fleet.unsigned("legacy"))];
    Reporter::join(&fleet, "prod").sync(workloads, Vec::new());
    fleet.await_failing(&["prod/legacy"]);
    fleet
}

fn revision(fleet: &Fleet) -> Value {
    fleet.json("history")[0]["revision"].take()
}

#[test]
fn each_command_refuses_with_the_list_and_force_goes_on() {
    let fleet = fleet_with_workloads();
    let assert_refused = |command: &str| {
        let before = (revision(&fleet), fleet.json("cluster list"));
        for flags in ["", " --dry-run"] {
            let refused = fleet.try_cli(&format!("{command}{flags}"));
            assert_exit(&refused, 1, REFUSED);
            assert_contains(&refused.stdout, "Deployment/legacy");
        }
        let preview = fleet.json(&format!("{command} --dry-run"));
        assert_eq!(
            (&preview["refused"], names(&preview["wouldBeDenied"])),
            (&json!(true), ["prod/legacy".to_owned()].into())
        );
        assert_exit(&fleet.try_cli(&format!("{command} --dry-run --force")), 0, REFUSED);
        assert_eq!((revision(&fleet), fleet.json("cluster list")), before);
        assert_exit(&fleet.try_cli(&format!("{command} --force")), 0, "1 workload will now be denied");
    };
    let ends = "this ends enforcement of signed in the cluster prod";

    std::fs::write(fleet.service.home().join("enforce.json"), signed("enforce").to_string()).unwrap();
    assert_refused("apply -f enforce.json");
    assert_exit(&fleet.try_cli("rollback 1"), 0, ends);
    assert_refused("rollback 2");

    fleet.try_apply(&[exception_to("signed", "legacy", json!({"namespaces": ["shop"]}))]).ok().unwrap();
    assert_refused("delete exception legacy");

    let stage = json!({"clusterSelector": {"matchLabels": {"env": "test"}}, "mode": "warn"});
    fleet.try_apply(&[ours("Rollout", "signed", json!({"stages": [stage]}))]).ok().unwrap();
    assert_exit(&fleet.try_cli("cluster label prod env=test"), 0, ends);
    assert_refused("cluster label prod env-");
    assert_exit(&fleet.try_cli("delete cip signed"), 0, ends);
}

#[test]
fn what_cannot_deny_asks_no_registry_and_a_preview_that_cannot_finish_refuses() {
    let fleet = fleet_with_workloads();
    fleet.apply(&[exception_to("signed", "legacy", json!({"images": ["**/legacy"]})), signed("enforce")]);
    fleet.await_scan_of(2);
    // With the scan held back, only a preview would ask the registry.
    let hold_scan = || {
        fleet.sql("UPDATE workloads SET leased_until = now() + interval '29 seconds'; UPDATE image_results SET due = now() + interval '30 minutes'")
    };
    fleet.fail_with(503);
    let two_keys = with(
        signed("enforce"),
        "/spec/authorities",
        json!([key(&RELEASE), {"key": {"data": STRANGER.public_key}}]),
    );
    for harmless in [
        signed("enforce"),
        policy("new", "warn", "**", always("fail")),
        exception_to("signed", "legacy", json!({"images": ["**/legacy", "**/other"]})),
        two_keys,
    ] {
        hold_scan();
        fleet.proxy.take_requests();
        fleet.try_apply(&[harmless]).ok().unwrap();
        fleet.assert_no_requests();
    }
    assert_exit(&fleet.try_apply(&[signed("enforce")]), 1, "the images of 1 workload could not be checked");
    fleet.recover();

    fleet.sql("UPDATE inventories SET whole_at = now() - interval '1 hour'");
    let refused = fleet.try_cli("delete exception legacy");
    assert_exit(&refused, 1, REFUSED);
    assert_exit(&refused, 1, "stale, and so judged as last reported: the cluster prod");
}

#[test]
fn a_revocation_goes_through_even_beside_a_change_that_is_refused() {
    let fleet = fleet_with_workloads();
    let digest = fleet.sql("SELECT digest FROM images WHERE repository LIKE '%/web'");
    let revocation = ours("Revocation", "leak", json!({"digest": digest}));
    let batch = [revocation, signed("enforce")];
    // What the Revocation denies is listed, and only the rest is in the way.
    let tried = parse(&fleet.apply_with(&["--dry-run", "-o=json"], &batch).stdout);
    assert_eq!(names(&tried["wouldBeDenied"]).len(), 2);
    assert_contains(tried["blockers"][0].as_str().unwrap(), "1 workload");
    assert_eq!(fleet.json("get revocations"), json!([]));

    let refused = fleet.try_apply(&batch);
    assert_exit(&refused, 1, REFUSED);
    assert_exit(&refused, 1, "Revocation/leak took effect first");
    assert_eq!(fleet.json("get revocation leak")["spec"]["digest"], digest);
    assert_eq!(fleet.json("get cip signed")["spec"]["mode"], "warn");
    fleet.cli("delete revocation leak");
    fleet.try_apply(&batch[..1]).ok().unwrap();
}

#[test]
fn a_cel_policy_is_tried_on_the_objects_that_exist_before_it_is_applied() {
    let fleet = Fleet::start(&[]);
    let mut cluster = join_reporting(&fleet);
    cluster.kubectl("create deployment bad-one --image=app").admitted();
    let refused = fleet.try_apply(&no_deployment("bad", "Deny"));
    assert_exit(&refused, 1, REFUSED);
    assert_contains(&refused.stdout, "Deployment/bad-one");
    assert_eq!((fleet.json("get"), fleet.json("findings")), (json!([]), json!([])));
    assert_eq!(fleet.sql("SELECT count(*) FROM previews"), "0");

    // The shim may be connected to another replica than the command.
    let other = fleet.another_replica();
    let apply =
        |documents: [Value; 2]| other.cli(&["apply", "-f", "-"], &json!(documents).to_string()).unwrap();
    apply(no_deployment("worse", "Deny")).ok().unwrap();
    assert_exit(&apply(no_deployment("bad", "Deny")), 1, REFUSED);
    assert_exit(
        &apply(no_deployment("bad", "Warn")),
        0,
        "this ends enforcement of named in the cluster prod",
    );
    fleet.await_failing(&["prod/bad-one"]);

    // `promote` does not go by a scan from before this one was made.
    assert!(cluster.kubectl("create deployment bad-two --image=app").0.is_ok());
    assert_exit(&fleet.try_cli("promote named"), 1, "2 workloads would be denied on restart");
    assert_eq!(fleet.json("readiness")[0]["reasons"], json!(["2 workloads would be denied on restart"]));

    cluster.shim.stop(SIGKILL).unwrap();
    fleet.sql("UPDATE inventories SET whole_at = now() - interval '1 hour'");
    assert_exit(&apply(no_deployment("bad", "Deny")), 1, "2 workloads would be denied on restart");
}

#[test]
fn neither_a_demotion_nor_a_policy_that_is_not_scanned_hides_a_new_denial() {
    let fleet = fleet_with_workloads();
    let rule = json!({"type": "cel", "includeSpec": true, "data": "true"});
    let unscanned = with(policy("unscanned", "enforce", "**", always("pass")), "/spec/policy", rule);
    let unscanned = with(unscanned, "/spec/background", false.into());
    assert_exit(
        &fleet.try_apply(std::slice::from_ref(&unscanned)),
        1,
        "what unscanned reads is not collected",
    );
    fleet.apply(&[unscanned]);
    assert_exit(&fleet.try_apply(&[signed("enforce")]), 1, REFUSED);

    fleet.cli("demote signed --for 4h");
    assert_exit(
        &fleet.try_apply(&[signed("enforce")]),
        1,
        &format!("once every `demote --for` has ended, {REFUSED}"),
    );

    let rule = json!({"type": "cel", "includeObjectMeta": true, "data": "true"});
    let reader = with(policy("reader", "enforce", "ghcr.io/**", always("pass")), "/spec/policy", rule);
    assert_exit(&fleet.try_apply(&[reader]), 1, "what reader reads is not collected");
}

#[test]
fn the_cache_does_not_hide_that_new_settings_for_a_registry_are_wrong() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let image = fleet.signed("web");
    Reporter::join(&fleet, "prod")
        .sync(vec![item("shop", "web", "checkout", &[&image.pinned()])], Vec::new());
    fleet.await_scan_of(1);
    let registry =
        |rate: u32| ours("Registry", "local", json!({"host": image.host, "requestsPerSecond": rate}));
    fleet.try_apply(&[registry(100)]).ok().unwrap();
    // To the service, this is what a wrong login looks like.
    fleet.fail_with(401);
    assert_exit(&fleet.try_apply(&[registry(200)]), 1, REFUSED);
}
