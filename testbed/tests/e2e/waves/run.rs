//! Plans that run to their end on real clusters.

use super::*;

#[test]
fn three_waves_on_two_clusters_need_one_approval_and_wait_for_a_signature() {
    let [platform, team] = [true, true].map(Receiver::start);
    let channel = |teams: Value| with(json!({"format": "json", "topics": ["rollouts"]}), "/teams", teams);
    let channels = [
        platform.channel("platform", json!({"format": "json", "topics": ["rollouts"]})),
        team.channel("team", channel(json!(["checkout"]))),
    ];
    let fleet = Fleet::start_with(
        &["--scan-every=2s", "--keep-failure-for=1s"],
        &[channels.concat(), vec![signed("warn")]].concat(),
    );
    let _second = fleet.another_replica();
    let [staging, prod] = ["staging", "prod"].map(|name| join(&fleet, name, &[]));
    install_crd(prod.cluster(), "wgpolicyk8s.io", "v1alpha2", "PolicyReport");
    prod.kubectl(&format!("label namespace {} team=checkout", prod.namespace)).admitted();
    let (web, late, old) = (fleet.signed("web"), fleet.unsigned("late"), fleet.unsigned("old"));
    staging.create(&workload("Deployment", "web", &web.tagged())).admitted();
    prod.create(&workload("Deployment", "late", &late.tagged())).warned("no signature", "signed");
    prod.cluster()
        .kubectl(&["create", "deployment", "old", "--image", &old.tagged()], "")
        .unwrap()
        .ok()
        .unwrap();
    fleet.await_failing(&["prod/late", "prod/old"]);

    let of_checkout = json!({"matchLabels": {"team": "checkout"}});
    fleet
        .try_apply(&[plan(
            "signed",
            json!([
                {"name": "staging", "clusterSelector": in_env("staging"), "soak": "2s"},
                {"name": "checkout", "clusterSelector": in_env("prod"), "namespaceSelector": of_checkout},
                {"name": "rest", "grandfather": "30d", "approval": true},
            ]),
        )])
        .ok()
        .unwrap();
    await_states(&fleet, &["done", "waiting", "pending"]);
    let holdup = format!("prod/{}/Deployment/late", prod.namespace);
    await_status(&fleet, &holdup);
    assert_eq!(
        fleet.sql("SELECT workloads FROM reporting.waves WHERE position = 2"),
        format!("{{\"{holdup} (checkout)\"}}")
    );
    let stranger = fleet.unsigned("stranger").tagged();
    staging.dry_run(&pod(&stranger)).denied("no signature", "signed");

    let date = "at the earliest, by the wave checkout.";
    assert_contains(prod.dry_run(&pod(&stranger)).warnings()[0], date);
    eventually("the finding's date", || fleet.cli("findings --team checkout -o json").contains(date));
    eventually("the report's date", || prod.get("policyreports").to_string().contains(date));
    for receiver in [&team, &platform] {
        await_told(
            receiver,
            &format!("holds up the wave checkout. It begins once that is mended. See {holdup}"),
        );
    }
    await_told(&platform, "by the wave rest; what runs by then gets 30d more");
    assert!(!json!(team.taken()).to_string().contains("Deployment/old"));

    RELEASE.sign(&late, Legacy).unwrap();
    await_states(&fleet, &["done", "done", "waiting"]);
    await_status(&fleet, "countersign rollout approve signed --wave rest");
    let restart = |image: &str| {
        prod.cluster().kubectl(&["run", "new", "--image", image, "--dry-run=server"], "").unwrap()
    };
    assert!(restart(&stranger).is_ok());
    fleet.cli("rollout approve signed");
    await_states(&fleet, &["done", "done", "done"]);
    assert!(!restart(&stranger).is_ok());
    assert_exit(
        &prod.cluster().kubectl(&["rollout", "restart", "deployment/old"], "").unwrap(),
        0,
        "exception ends",
    );

    let [start, begin, finish] =
        ["start", "begin", "finish"].map(|step| format!("(service) rollout {step} signed"));
    let approval = "admin rollout approve signed --wave rest".to_owned();
    let mut steps = steps(&fleet);
    // The two clusters of the last wave may begin one after the other.
    if steps[7] == begin {
        steps.remove(7);
    }
    assert_eq!(
        steps,
        [&start, &begin, &finish, &begin, &finish, &approval, &begin, &finish].map(String::as_str)
    );
    fleet.cli("cluster add new --label env=prod --out new.yaml");
    assert_exit(&fleet.try_cli(&format!("explain {stranger} --cluster new")), 1, "no signature");
}

#[test]
fn cel_policies_go_by_waves_in_both_deliveries() {
    let small = |name: &str| {
        cel_policy(
            name,
            requiring(&format!("object.spec.{name} < 10")),
            json!({"validationActions": ["Warn"]}),
        )
    };
    let fleet = Fleet::start_with(&["--scan-every=2s"], &[small("central"), small("native")].concat());
    let cluster = fleet.join_with_widgets(&[]);
    let waves = json!([{"name": "all", "approval": true, "grandfather": "1d"}]);
    cluster.reach(fleet.apply(&[
        plan("central", waves.clone()),
        with(plan("native", waves), "/spec/delivery", json!("native")),
    ]));
    let too_large = |field: &str| {
        widget("new", with(json!({"central": 1, "native": 1}), &format!("/{field}"), json!(11)))
    };
    eventually("the native policy", || fleet.cli("get vap").contains("installed"));
    for policy in ["central", "native"] {
        await_answer(&cluster, &too_large(policy), "at the earliest, by the wave all");
    }
    assert!(cluster.create(&widget("old", json!({"central": 11, "native": 11}))).0.is_ok());

    for policy in ["central", "native"] {
        fleet.cli(&format!("rollout approve {policy}"));
    }
    await_states(&fleet, &["done", "done"]);
    for policy in ["central", "native"] {
        await_answer(&cluster, &too_large(policy), "denied request");
    }
    assert!(cluster.kubectl("label widget old touched=yes").0.is_ok());
}
