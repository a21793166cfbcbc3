//! A planner previews every change, makes none, and can neither fetch an address nor read a secret by it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;

fn plan(fleet: &Fleet, documents: &[Value]) -> Output {
    fleet.apply_with(&["--config", "planner", "--dry-run"], documents)
}

#[test]
fn every_dry_run_is_the_admins_and_nothing_changes() {
    let fleet = Fleet::start(&[signed("warn")]);
    fleet.apply(&[settings(json!({}))]);
    let image = fleet.unsigned("web");
    Reporter::join(&fleet, "prod")
        .sync(vec![item("shop", "web", "checkout", &[&image.tagged()])], Vec::new());
    fleet.await_failing(&["prod/web"]);
    fleet.add_token("planner", "--role planner");
    std::fs::write(fleet.service.home().join("enforce.json"), signed("enforce").to_string()).unwrap();
    let record = || ["audit", "get -o yaml", "cluster list -o yaml"].map(|command| fleet.cli(command));
    let before = record();

    for command in [
        "apply -f enforce.json",
        "delete policy signed",
        "rollback 1",
        "promote signed",
        "demote signed",
        &format!("revoke --digest {}", image.digest),
        "cluster label prod tier=1",
    ] {
        let [as_admin, as_planner] =
            ["", " --config planner"].map(|flag| fleet.try_cli(&format!("{command} --dry-run{flag}")));
        assert_eq!((as_planner.code, as_planner.stdout), (as_admin.code, as_admin.stdout), "{command}");
        assert_exit(&fleet.try_cli(&format!("{command} --config planner")), 2, "add --dry-run");
    }
    assert_contains(&plan(&fleet, &[signed("enforce")]).stdout, "Deployment/web");
    assert_eq!(record()[..2], before[..2]);
    assert!(!record()[2].contains("tier"));
}

#[test]
fn a_dry_run_fetches_no_new_address_and_tells_nothing_of_a_secret() {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&calls);
    let outside = StandIn::start("http", move |_| {
        counter.fetch_add(1, Ordering::SeqCst);
        StatusCode::NOT_FOUND.into_response()
    });
    let login = |password: &str| secret("login", json!({"password": password}));
    let flag = format!("--insecure-registry={}", outside.address);
    let fleet = Fleet::start_with(&[&flag], &[signed("warn"), login("hunter2")]);
    let image = fleet.signed("web").tagged();
    Reporter::join(&fleet, "prod").sync(vec![item("shop", "web", "checkout", &[&image])], Vec::new());
    fleet.await_scan_of(1);
    fleet.add_token("planner", "--role planner");

    let source = json!([{"oci": format!("{}/signatures", outside.address)}]);
    let elsewhere = with(signed("enforce"), "/spec/authorities/0/source", source);
    let mirror = json!({"host": fleet.proxy.address, "mirrors": [outside.address]});
    let reads_env =
        json!({"type": "cel", "includeSpec": true, "data": "spec.containers[0].env[0].value < 'm'"});
    for documents in [
        vec![elsewhere.clone()],
        vec![signed("enforce"), ours("Registry", "mirrored", mirror)],
        vec![with(signed("enforce"), "/spec/policy", reads_env)],
    ] {
        assert_exit(&plan(&fleet, &documents), 1, "only an admin's dry run");
    }
    assert_eq!(calls.load(Ordering::SeqCst), 0);
    fleet.apply_with(&["--dry-run"], &[elsewhere]);
    assert_ne!(calls.load(Ordering::SeqCst), 0, "an admin's dry run does call it");

    let [right, wrong] = ["hunter2", "guess"].map(|password| plan(&fleet, &[login(password)]));
    assert_eq!((right.code, right.stdout, right.stderr), (wrong.code, wrong.stdout, wrong.stderr));
}
