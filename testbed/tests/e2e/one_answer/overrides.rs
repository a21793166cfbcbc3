//! Break glass, `noMatch` and revocations hold the same for every kind of policy and every fault.

use crate::support::*;

#[test]
fn break_glass_on_a_deployment_admits_its_pods_under_cel_policies_alone() {
    let no_pods = with(requiring("false"), "/matchConstraints", matching("", "pods"));
    let fleet = Fleet::start(&[]);
    let cluster = fleet.join_with_controllers("prod");
    fleet.apply(&cel_policy("no-pods", no_pods, json!({})));
    await_answer(&cluster, &pod("app"), "denied request");
    let answer = cluster.create(&breaking_glass(workload("Deployment", "urgent", "app")));
    assert_contains(&answer.0.stderr, "this workload's Pods are admitted");
    eventually("its Pod", || !cluster.pods_of("urgent").is_empty());
}

#[test]
fn a_policy_that_is_off_and_names_a_digest_covers_only_that_digest() {
    let mut fleet = Fleet::start(&[]);
    let named = fleet.unsigned("app");
    let glob = format!("{}/app@{}", named.host, named.digest);
    fleet.apply(&[
        policy("one", "enforce", &glob, always("fail")),
        ours("Rollout", "one", json!({"stages": [{"mode": "off"}]})),
        settings(json!({"noMatch": "deny"})),
    ]);
    let cluster = fleet.join("prod");
    let admitted = cluster.run(&named.tagged()).admitted();
    assert!(image_of(&admitted).ends_with(&named.digest.to_string()), "{admitted}");
    let moved = fleet.unsigned("app");
    cluster.run(&moved.tagged()).denied("no policy covers this image", "");

    fleet.service.stop(SIGKILL).unwrap();
    cluster.run(&format!("{}/app:other", named.host)).denied("Countersign unreachable", "");
    cluster.run(&named.pinned()).admitted();
}
