//! What operators, injectors and kubelets send.

use crate::support::*;

fn mirror_pod(image: &str) -> Value {
    let mirror = with(pod(image), "/metadata/annotations", json!({"kubernetes.io/config.mirror": "hash"}));
    with(mirror, "/spec/nodeName", "node".into())
}

#[test]
fn warn_changes_no_image_and_the_annotation_names_the_digest() {
    let fleet =
        Fleet::start(&[signed("warn"), policy("strict", "enforce", "127.0.0.1:*/strict", key(&RELEASE))]);
    let mut cluster = fleet.join("prod");
    let (good, bad, strict) = (fleet.signed("good"), fleet.unsigned("bad"), fleet.signed("strict"));
    let admitted = cluster.run(&good.tagged()).admitted();
    let warned = cluster.run(&bad.tagged()).warned("no signature", "signed");
    for (pod, image) in [(&admitted, &good), (&warned, &bad)] {
        assert_eq!(image_of(pod), image.tagged());
        assert_eq!(results_of(pod)[0]["image"], image.pinned());
    }
    assert_eq!(image_of(&cluster.run(&strict.tagged()).admitted()), strict.pinned());

    // A new container leaves the entries of the others as they were.
    let name = admitted["metadata"]["name"].as_str().unwrap();
    cluster.kubectl(&format!("debug {name} --profile=general --image={}", good.tagged())).admitted();
    assert_eq!(results_of(&cluster.get(&format!("pod/{name}"))), results_of(&admitted));

    cluster.reach(fleet.apply(&[settings(json!({"workloads": "pin"}))]));
    assert_eq!(image_of(&cluster.run(&good.tagged()).admitted()), good.pinned());
    cluster.reach(fleet.apply(&[settings(json!({}))]));

    // A remembered pass does not pin either.
    await_remembered(&cluster.shim, &good);
    fleet.fail_with(503);
    assert_eq!(image_of(&cluster.run(&good.tagged()).admitted()), good.tagged());
    cluster.shim.stop(SIGTERM).unwrap();
}

#[test]
fn another_replicas_validating_call_wants_no_pin_under_warn() {
    let fleet = Fleet::start(&[signed("warn")]);
    let mut cluster = fleet.join("prod");
    let image = fleet.signed("app");
    let annotated = cluster.dry_run(&pod(&image.tagged())).admitted();
    let results = annotated["metadata"]["annotations"][RESULTS].as_str().unwrap();
    let as_mutated = || with_results(pod(&image.tagged()), results);
    // A shim that has just started knows nothing of the mutating call.
    cluster.skip_mutating_webhook();
    cluster.shim.stop(SIGTERM).unwrap();
    let _other = cluster.shim.spawn().unwrap();
    eventually("the other shim", || cluster.dry_run(&pod("PROBE")).0.stderr.contains("invalid image"));

    cluster.create(&as_mutated()).admitted();
    RELEASE.sign(&fleet.unsigned("app"), Legacy).unwrap();
    cluster.create(&as_mutated()).admitted();
    let forged = with_results(pod(&image.tagged()), &results.replace("release", "other"));
    cluster.create(&forged).warned("results annotation is wrong", "");
}

#[test]
fn a_tag_is_pinned_where_an_enforcing_policy_names_another_digest() {
    let fleet = Fleet::start(&[]);
    let banned = fleet.unsigned("app");
    let image = fleet.unsigned("app");
    let glob = format!("{}/app@{}", banned.host, banned.digest);
    fleet.apply(&[policy("banned", "enforce", &glob, always("fail"))]);
    assert_eq!(image_of(&fleet.join("prod").run(&image.tagged()).admitted()), image.pinned());
}

#[test]
fn promote_names_the_workloads_whose_own_controller_makes_pods_by_tag() {
    let fleet = Fleet::start(&[signed("warn")]);
    let cluster = Member::on(Cluster::start(Controllers::Off).unwrap(), &fleet.service, "prod", &[], &[]);
    let image = fleet.signed("postgres");
    for (name, written) in [("by-tag", image.tagged()), ("by-digest", image.pinned())] {
        let owner = json!([{"apiVersion": "db.example/v1", "kind": "Database", "name": name, "uid": name, "controller": true}]);
        cluster.create(&with(pod(&written), "/metadata/ownerReferences", owner)).admitted();
    }
    cluster.create(&workload("Deployment", "web", &image.tagged())).admitted();
    eventually("the scan", || fleet.json("adoption --by fleet")[0]["passing"] == 3);

    let promoted = fleet.try_cli("promote signed");
    assert_exit(&promoted, 0, &format!("Database/by-tag in prod/{} makes its own Pods", cluster.namespace));
    assert_contains(&promoted.stderr, "a digest in its resource avoids any loop");
    assert!(
        !promoted.stderr.contains("by-digest") && !promoted.stderr.contains("web"),
        "{}",
        promoted.stderr
    );
}

#[test]
fn a_mirror_pod_is_never_changed_or_denied_and_a_tenants_is_judged_like_any_pod() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let mut cluster = fleet.join("prod");
    let (good, bad) = (fleet.signed("good"), fleet.unsigned("bad"));
    Tenant::of(&cluster).create(&mirror_pod(&bad.tagged())).denied("no signature", "signed");

    cluster.kubectl("create rolebinding nodes --clusterrole=system:node --group=system:nodes").admitted();
    let as_node = "create --as=system:node:node --as-group=system:nodes --validate=false -o json -f -";
    eventually("the node's rights", || {
        cluster.kubectl("auth can-i create pods --as=system:node:node --as-group=system:nodes").0.is_ok()
    });
    let mirror = cluster.kubectl_with(as_node, &mirror_pod(&good.tagged())).admitted();
    assert_eq!((image_of(&mirror), results_of(&mirror)), (good.tagged().as_str(), Value::Null));
    cluster.kubectl_with(as_node, &pod(&bad.tagged())).denied("no signature", "signed");
    cluster.shim.stop(SIGTERM).unwrap();
    cluster.kubectl_with(as_node, &mirror_pod(&bad.tagged())).admitted();
}

#[test]
fn a_blank_image_in_a_template_gets_a_warning_and_its_pods_are_judged() {
    let mut fleet = Fleet::start(&[signed("enforce")]);
    let cluster = fleet.join("prod");
    let blank = |name| workload("Deployment", name, " ");
    cluster.create(&blank("triggered")).warned("invalid image reference", "");
    let filled_in = format!("set image deployment/triggered app={}", fleet.unsigned("app").tagged());
    cluster.kubectl(&filled_in).denied("no signature", "signed");
    assert!(!cluster.run(" ").0.is_ok());

    fleet.service.stop(SIGKILL).unwrap();
    cluster.create(&blank("in-an-outage")).warned("invalid image reference", "");
}

#[test]
fn a_policy_does_not_cover_what_it_excludes() {
    let everything = |excluded: Value| {
        with(policy("signed", "enforce", "**", key(&RELEASE)), "/spec/excludeImages", excluded)
    };
    let mut fleet = Fleet::start(&[everything(json!(["auto", "127.0.0.1:*/*-debug"]))]);
    let cluster = fleet.join("prod");
    let debug = fleet.unsigned("tools-debug");
    let disguised = fleet.proxy.front(fleet.registry.push("app", "v1-debug").unwrap());
    cluster.create(&workload("Deployment", "gateway", "auto")).admitted();
    assert_eq!(image_of(&cluster.run(&debug.tagged()).admitted()), debug.tagged());
    fleet.assert_no_requests();
    cluster.run(&disguised.tagged()).denied("no signature", "signed");
    assert_exit(
        &fleet.try_apply(&[everything(json!(["busybox:1.36"]))]),
        1,
        "spec.excludeImages[0]: anyone who can push",
    );

    fleet.service.stop(SIGKILL).unwrap();
    cluster.create(&workload("Deployment", "in-an-outage", "auto")).admitted();
    cluster.run(&disguised.tagged()).denied("Countersign unreachable", "signed");
}
