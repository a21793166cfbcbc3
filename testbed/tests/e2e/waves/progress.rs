//! Progress is the service's, and the plan is Git's.

use super::*;

#[test]
fn applying_the_plan_again_changes_nothing_and_an_edit_is_previewed() {
    let mut fleet = Fleet::start(&[]);
    let _prod = join(&fleet, "prod", &[]);
    let mut other = Reporter::join(&fleet, "other");
    other.sync(vec![item("shop", "web", "checkout", &[&fleet.unsigned("web").tagged()])], Vec::new());
    let first = json!({"name": "first", "clusterSelector": in_env("prod")});
    let dated = json!({"name": "rest", "notBefore": "2099-03-01", "approval": true});
    let from_git = |fleet: &Fleet, waves: Value| {
        fleet.apply_with(&["--owner", "git", "--prune"], &[signed("warn"), plan("signed", waves)])
    };
    from_git(&fleet, json!([first, dated])).ok().unwrap();
    await_states(&fleet, &["done", "waiting"]);
    assert_eq!(fleet.json("rollout status")[1]["until"], "2099-03-01T00:00:00Z");
    eventually("the date", || {
        fleet.cli("findings -o json").contains("Denied from 2099-03-01 at the earliest")
    });

    fleet.cli("rollout approve signed");
    let history = fleet.cli("history");
    fleet.cli("rollout approve signed");
    from_git(&fleet, json!([first, dated])).ok().unwrap();
    let forged = ours(
        "RolloutProgress",
        "signed",
        json!({"started": "2020-01-01T00:00:00Z", "waves": {"rest": {"done": "2020-01-01T00:00:00Z"}}}),
    );
    assert_exit(&fleet.try_apply(&[forged]), 0, "only the service writes this");
    fleet.service.stop(SIGKILL).unwrap();
    fleet.service.resume().unwrap();
    assert_eq!(
        (states(&fleet), fleet.cli("history")),
        (vec!["done".to_owned(), "waiting".to_owned()], history)
    );

    let widened = json!([{"name": "first"}, dated]);
    assert_exit(&from_git(&fleet, widened), 1, "Deployment/web");
    assert_exit(&from_git(&fleet, json!([dated])), 0, "this ends enforcement of signed in the cluster prod");
    from_git(&fleet, json!([with(first, "/approval", json!(true)), dated])).ok().unwrap();
    assert_eq!(states(&fleet), ["waiting", "pending"]);
    fleet.cli("delete rollout signed");
    assert_eq!((fleet.json("get progress"), fleet.json("rollout status")), (json!([]), json!([])));
    eventually("the view to be empty", || fleet.sql("SELECT count(*) FROM reporting.waves") == "0");
}

#[test]
fn a_silent_cluster_holds_back_only_the_next_wave_and_a_stage_is_left_alone() {
    let fleet = Fleet::start_with(&["--refresh-figures-after=100ms"], &[signed("warn")]);
    let prod = join(&fleet, "prod", &[]);
    fleet.cli("cluster add silent --label env=prod --out silent.yaml");
    prod.create(&workload("Deployment", "old", &fleet.unsigned("old").tagged()))
        .warned("no signature", "signed");
    fleet.await_failing(&["prod/old"]);
    let held_back = json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": prod.namespace}}, "mode": "warn"});
    let waves = json!([{"name": "prod", "clusterSelector": in_env("prod")}, {"name": "typo", "clusterSelector": in_env("prdo")}]);
    let planned = fleet.apply(&[with(plan("signed", waves), "/spec/stages", json!([held_back]))]);
    await_states(&fleet, &["running", "pending"]);
    await_status(&fleet, "the cluster silent is stale");
    assert_contains(&fleet.cli("rollout status"), "1 of 2");
    eventually("the gauge", || fleet.metric("rollout_late_seconds", &[("policy", "signed")]) > 0);

    fleet.cli("rollout pause signed");
    fleet.cli("cluster remove silent");
    assert_eq!(states(&fleet), ["paused", "pending"]);
    fleet.cli("rollout resume signed");
    await_states(&fleet, &["done", "waiting"]);
    await_status(&fleet, "a cluster that it selects");
    let warning = prod.dry_run(&pod(&fleet.unsigned("new").tagged()));
    assert!(warning.0.is_ok() && !warning.warnings()[0].contains("Denied from"));

    assert_exit(&fleet.try_cli(&format!("rollback {planned}")), 0, "this ends enforcement");
    assert_eq!(states(&fleet), ["paused", "pending"]);
}

#[test]
fn a_wave_that_is_put_first_still_soaks_and_a_demotion_holds_one_up() {
    let [first, last] = ["first", "last"].map(|name| json!({"name": name, "clusterSelector": in_env(name)}));
    let fleet = Fleet::start(&[signed("warn"), plan("signed", json!([first, last]))]);
    let _first = join(&fleet, "first", &[]);
    await_states(&fleet, &["done", "waiting"]);
    let canary = json!({"name": "canary", "clusterSelector": in_env("first"), "soak": "7d"});
    fleet.apply(&[plan("signed", json!([canary, first, last]))]);
    await_states(&fleet, &["soaking", "done", "waiting"]);
    await_status(&fleet, "the soak of the wave before it");

    fleet.cli("demote signed");
    fleet.cli("cluster add last --label env=last --out last.yaml");
    fleet.apply(&[plan("signed", json!([first, last]))]);
    fleet.cli("rollout resume signed");
    await_status(&fleet, "keeps the policy at warn; end it with");
    assert_eq!(
        (states(&fleet), &fleet.json("rollout status")[0]["enforcing"]),
        (vec!["done".to_owned(), "waiting".to_owned()], &json!(0))
    );
}

#[test]
fn mistakes_in_a_plan_are_named() {
    let fleet = Fleet::start(&[signed("enforce")]);
    for (waves, said) in [
        (json!([{"soak": "3d"}]), "spec.waves[0].name"),
        (json!([{"name": "a"}, {"name": "a"}]), "another wave is named a"),
        (json!([{"name": "a", "soak": 3}]), "with its unit"),
        (json!([{"name": "a", "soak": "-3d"}]), "with its unit"),
        (json!([{"name": "a", "grandfather": "0s"}]), "would spare nothing"),
        (json!([{"name": "a", "notBefore": "March"}]), "write a date"),
        (json!([{"name": "a", "aproval": true}]), "did you mean \"approval\""),
    ] {
        assert_exit(&fleet.try_apply(&[plan("signed", waves)]), 1, said);
    }
    assert_exit(&fleet.try_cli("rollout pause signed"), 1, "has no waves");
    assert_exit(&fleet.try_apply(&[plan("signed", json!([{"name": "a"}]))]), 0, "enforces by its own mode");
    assert_exit(&fleet.try_cli("rollout approve signed"), 1, "needs an approval");
}
