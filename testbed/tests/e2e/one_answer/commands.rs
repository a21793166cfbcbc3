//! `check`, `apply --dry-run`, `revoke` and `explain` say what admission would.

use crate::support::*;

/// A policy that wants signatures only in one resource, and there only where the label `app` has this value.
fn for_app(mode: &str, group: &str, resource: &str, app: &str) -> Value {
    let entry = json!({"group": group, "version": "v1", "resource": resource, "selector": {"matchLabels": {"app": app}}});
    with(policy("labelled", mode, "127.0.0.1:*/**", key(&RELEASE)), "/spec/match", json!([entry]))
}

#[test]
fn check_judges_the_replica_set_and_the_pods_that_a_deployment_will_make() {
    let store = Store::start();
    let unsigned = store.unsigned("unsigned");
    let folder = scratch_dir("check").unwrap();
    let check = |policy: Value, image: &Image| {
        let file = folder.path().join("web.json");
        std::fs::write(&file, workload("Deployment", "web", &image.pinned()).to_string()).unwrap();
        store.run_check(&[policy], &["-o", "json", "--resource", file.to_str().unwrap()], &[])
    };

    for (group, resource) in [("", "pods"), ("apps", "replicasets")] {
        let denied = check(for_app("enforce", group, resource, "web"), &unsigned);
        assert_exit(&denied, 1, "Deployment/web");
        assert_eq!(reason_of(&first_finding(&denied)), "no-signature");
        assert_eq!(parse(&denied.stdout).as_array().unwrap().len(), 1, "the image is listed once");
    }
    assert_exit(&check(for_app("enforce", "", "pods", "web"), &store.signed("signed")), 0, "allow");
    assert_exit(&check(for_app("enforce", "", "pods", "other"), &unsigned), 0, "allow");
}

#[test]
fn a_dry_run_of_the_first_policy_that_selects_by_labels_says_that_it_cannot_know_yet() {
    let fleet = Fleet::start(&[signed("warn")]);
    let cluster = fleet.join_scanned("prod");
    let web = workload("Deployment", "web", &fleet.unsigned("web").pinned());
    cluster.create(&web).warned("no signature", "signed");
    fleet.await_failing(&["prod/web"]);
    let preview = || {
        let policy = for_app("enforce", "", "pods", "web").to_string();
        fleet.service.cli(&["apply", "--dry-run", "-f", "-"], &policy).unwrap()
    };

    assert_exit(&preview(), 1, "the labels of 1 workload are not collected yet");

    fleet.apply(&[for_app("warn", "", "pods", "web")]);
    eventually("the labels to be collected", || preview().stdout.contains("would change for 1 workload"));
    let informed = preview();
    assert!(!informed.stderr.contains("more may be affected"), "{informed:?}");
}

#[test]
fn revoke_lists_what_it_hits_itself_and_not_what_an_earlier_revocation_did() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let cluster = fleet.join_scanned("prod");
    let image = fleet.signed("web");
    cluster.create(&workload("Deployment", "web", &image.pinned())).admitted();
    std::fs::write(fleet.service.home().join("leaked.pub"), &RELEASE.public_key).unwrap();
    std::fs::write(fleet.service.home().join("unused.pub"), &STRANGER.public_key).unwrap();
    let hits = |what: &str| Vec::from_iter(names(&fleet.json(&format!("revoke {what}"))["affected"]));
    eventually("the workload to be listed", || hits("--key leaked.pub --dry-run") == ["prod/web"]);
    assert_eq!(hits("--key leaked.pub"), ["prod/web"]);

    assert_eq!(hits("--key unused.pub"), Vec::<String>::new());

    assert_eq!(hits("--key leaked.pub"), ["prod/web"], "the same revocation hits the same workloads");
    assert_eq!(hits(&format!("--digest {}", image.digest)), ["prod/web"], "a workload can be hit twice");
}

#[test]
fn explain_names_an_exception_and_takes_its_workload_and_refuses_a_mistyped_namespace() {
    let fleet = Fleet::start(&[signed("warn")]);
    let cluster = fleet.join_scanned("prod");
    let namespace = &cluster.namespace;
    let image = fleet.unsigned("legacy").pinned();
    cluster.create(&workload("Deployment", "legacy", &image)).warned("no signature", "signed");
    fleet.await_failing(&["prod/legacy"]);
    let scope = json!({"namespaces": [namespace], "workload": {"kind": "Deployment", "name": "legacy"}});
    fleet.apply(&[signed("enforce"), exception_to("signed", "old-app", scope)]);
    let explain = |place: &str| fleet.try_cli(&format!("explain {image} --cluster prod --namespace {place}"));

    let by_itself = explain(namespace);
    assert_exit(&by_itself, 1, "the exception old-app");
    assert_exit(&by_itself, 1, "--workload Deployment/legacy");
    assert_exit(&explain(&format!("{namespace} --workload deployment/legacy")), 0, "excepted by old-app");
    assert_exit(&explain(&format!("{namespace} --workload Deployment/other")), 1, "deny: no signature");

    eventually("the whole inventory", || explain("mistyped").stderr.contains("no such namespace"));
    assert_exit(&explain("mistyped"), 1, "the cluster prod has no such namespace as \"mistyped\"");
    assert_exit(&explain("default"), 1, "deny: no signature");
}
