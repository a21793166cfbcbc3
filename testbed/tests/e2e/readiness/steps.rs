//! `promote` and `demote` for a part of a cluster, and for a time.

use super::*;

#[test]
fn a_team_is_promoted_by_its_namespaces_and_a_demotion_outlives_apply_and_ends_by_itself() {
    let banned = policy("banned", "warn", "**", always("fail"));
    let fleet = Fleet::start(std::slice::from_ref(&banned));
    let image = fleet.unsigned("app").tagged();
    let mut cluster = join_reporting(&fleet);
    for team in ["finance", "search"] {
        cluster.cluster().allow_pods_in(team).unwrap();
        cluster.kubectl(&format!("label namespace {team} team={team}")).admitted();
    }
    // A workload's own label says only whose figures it counts in.
    cluster.namespace = "search".into();
    let posing =
        with(workload("Deployment", "posing", &image), "/metadata/labels", json!({"team": "finance"}));
    cluster.create(&posing).warned("not allowed", "banned");
    fleet.await_failing(&["prod/posing"]);
    let denies_in = |namespace: &str| {
        let arguments = ["run", "probe", "--image=app", "--dry-run=server", "--namespace", namespace];
        !cluster.cluster().kubectl(&arguments, "").unwrap().is_ok()
    };
    let await_denials =
        |expected: [bool; 2]| eventually("the modes", || ["finance", "search"].map(denies_in) == expected);

    assert_exit(&fleet.try_cli("promote banned --team serach --dry-run"), 0, "check the spelling");
    assert_exit(&fleet.try_cli("promote banned --namespaces team=search"), 1, "1 workload would be denied");
    fleet.cli("promote banned --team finance");
    await_denials([true, false]);
    assert_contains(&fleet.cli("promote banned --team search --grandfather 30d"), "grandfathered-posing");
    await_denials([true, true]);

    let git = [banned, fleet.json("get rollout banned")];
    let demoted = fleet.try_cli("demote banned --namespace search --for 1h");
    assert_exit(
        &demoted,
        0,
        "ends enforcement of banned for some namespaces, kinds or images in the cluster prod",
    );
    fleet.apply_with(&["--owner=git", "--prune"], &git).ok().unwrap();
    await_denials([true, false]);
    assert_eq!(fleet.json("get rollout banned"), git[1]);
    cluster.create(&workload("Deployment", "hotfix", &image)).warned("not allowed", "banned");
    eventually("readiness", || {
        fleet.json("readiness")[0]["reasons"] == json!(["1 workload would be denied on restart"])
    });

    fleet.cli("demote banned --namespace search --for 2s");
    eventually("its end", || fleet.json("history")[0]["action"] == "end of demote");
    await_denials([true, true]);

    // With no time given, it holds until it is promoted again.
    fleet.cli("demote banned --team finance");
    await_denials([false, true]);
    assert_contains(&fleet.cli("promote banned --team finance"), "deleted");
    await_denials([true, true]);
}
