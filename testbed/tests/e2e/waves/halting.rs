//! What halts a rollout, and what does not.

use super::*;

fn two_waves() -> Value {
    plan(
        "signed",
        json!([{"name": "first", "clusterSelector": in_env("prod"), "soak": "1h", "grandfather": "4s"}, {"name": "rest"}]),
    )
}

#[test]
fn a_denial_of_what_ran_before_halts_and_a_new_image_or_an_ended_exception_does_not() {
    let platform = Receiver::start(true);
    let channel = platform.channel("platform", json!({"format": "json", "topics": ["rollouts"]}));
    let options = ["--keep-failure-for=1s", "--refresh-figures-after=100ms"];
    let fleet = Fleet::start_with(&options, &[channel.to_vec(), vec![signed("warn")]].concat());
    let prod = fleet.join_scanned("prod");
    let (web, old) = (fleet.signed("web"), fleet.unsigned("old"));
    prod.create(&workload("Deployment", "web", &web.tagged())).admitted();
    prod.create(&workload("Deployment", "old", &old.tagged())).warned("no signature", "signed");
    prod.set_running("web", &web);
    prod.set_running("old", &old);
    fleet.await_failing(&["prod/old"]);
    fleet.apply(&[two_waves()]);
    await_states(&fleet, &["soaking", "waiting"]);

    let stranger = fleet.unsigned("stranger").tagged();
    prod.create(&workload("Deployment", "new", &stranger)).denied("no signature", "signed");
    prod.kubectl(&format!("set image deployment/web app={stranger}")).denied("no signature", "signed");
    eventually("the exception to end", || fleet.json("exceptions")[0]["status"] == "expired");
    prod.kubectl("scale deployment/old --replicas=2").admitted();
    let await_judged = |workload: &str, denials: usize| {
        let count = format!(
            "SELECT count(*) >= {denials} FROM events WHERE result = 'deny' AND workload_name = '{workload}'"
        );
        eventually("a denial", || fleet.sql(&count) == "t");
        eventually("it to be looked at", || fleet.sql("SELECT count(*) FROM wave_denials") == "0");
    };
    await_judged("old", 1);
    assert_eq!(states(&fleet), ["soaking", "waiting"]);

    fleet.registry.delete_tag("web", &web.attachment_tag(".sig")).unwrap();
    fleet.cli("rescan --wait");
    prod.kubectl("scale deployment/web --replicas=2").admitted();
    await_states(&fleet, &["soaking", "halted"]);
    await_status(&fleet, "which it ran when its wave began");
    await_told(&platform, "It has halted: prod/");
    eventually("the gauge", || {
        fleet.metric("rollout_waves", &[("policy", "signed"), ("state", "halted")]) == 1
    });
    prod.dry_run(&pod(&stranger)).denied("no signature", "signed");

    fleet.cli("rollout resume signed");
    let denials: usize = fleet
        .sql("SELECT count(*) FROM events WHERE result = 'deny' AND workload_name = 'web'")
        .parse()
        .unwrap();
    prod.kubectl("scale deployment/web --replicas=3").admitted();
    await_judged("web", denials + 1);
    assert_eq!(states(&fleet), ["soaking", "waiting"]);

    assert_contains(&fleet.try_cli("demote signed").stderr, "this pauses the waves");
    prod.reach(fleet.apply(&[two_waves()]));
    await_answer(&prod, &pod(&stranger), "Warning: no signature");
    assert_eq!(states(&fleet), ["soaking", "paused"]);
}

#[test]
fn a_cluster_that_does_not_enforce_what_it_was_given_halts_it() {
    let fleet = Fleet::start(&[signed("warn"), two_waves()]);
    let mut prod = join(&fleet, "prod", &[]);
    await_states(&fleet, &["soaking", "waiting"]);
    prod.shim.webhook_address = Some(free_address().unwrap());
    prod.shim.stop(SIGKILL).unwrap();
    let _shim = prod.shim.spawn().unwrap();
    await_states(&fleet, &["soaking", "halted"]);
    await_status(&fleet, "the cluster prod does not enforce, since its API server cannot call its shim");
}
